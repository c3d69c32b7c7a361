import functools
import json
from pathlib import Path

import pytest

import obsdk
import support
from support import kafka, kafka_runs

_LIVE_RUNS = {}


class Run:
    """What a run left, now or in a recording, with what Kafka itself counted."""

    def __init__(self, directory: Path, recorded: bool):
        self.directory, self.recorded = directory, recorded
        self.facts = json.loads((directory / "facts.json").read_text())
        self.protocols = ["classic", "consumer"] if any("-consumer" in group for group in self.facts) else ["classic"]
        self.trace = functools.cache(self._trace)

    def path(self, name):
        return next(path for path in (self.directory / name, self.directory / f"{name}.gz") if path.exists())

    def _trace(self, *names):
        trace = obsdk.load([self.path(name) for name in names or ["capture"]])
        trace.analyze()
        return trace

    def load(self, *names):
        (app,) = self.trace(*names).applications
        return app

    def finding(self, kind, *names, **details):
        (found,) = [f for f in self.load(*names).findings if f.kind == kind and details.items() <= f.details.items()]
        return found


@pytest.fixture(scope="session")
def recorded():
    return functools.cache(lambda name: Run(kafka_runs.RECORDINGS / name, recorded=True))


def _run(request, scenario, recorded, tmp_path_factory):
    if request.param.startswith("recorded"):
        return recorded(f"{scenario.__name__}-{request.param[-1]}")
    if (key := (scenario, request.param)) not in _LIVE_RUNS:
        support.require("mvn", "apt-get install maven")
        directory = tmp_path_factory.mktemp("kafka")
        scenario(directory, request.param)
        _LIVE_RUNS[key] = Run(directory, recorded=False)
    return _LIVE_RUNS[key]


LIVE = [pytest.param(kafka.NEWEST, marks=pytest.mark.live), pytest.param(kafka.OLDEST, marks=pytest.mark.extended)]


@pytest.fixture(scope="session", params=["recorded-4", "recorded-3", *LIVE])
def planted(request, recorded, tmp_path_factory):
    return _run(request, kafka_runs.planted, recorded, tmp_path_factory)


@pytest.fixture(scope="session", params=["recorded-4", "recorded-3", *LIVE])
def healthy(request, recorded, tmp_path_factory):
    return _run(request, kafka_runs.healthy, recorded, tmp_path_factory)
