"""The manual's examples, what stands in for the files that they name, and why some cannot simply be run."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from typing import NamedTuple

from support import ROOT, missing, otlp
from support.logs import DEMO

RELEASE = "b5b2e6c"
_PATTERNS = ("README.md", "CONTRIBUTING.md", "docs/**/*.md", "examples/*/README.md")
PAGES = [page for pattern in _PATTERNS for page in sorted(ROOT.glob(pattern))]
CAPTURE = "tests/capture/golden.jsonl.gz"
PROFILED = object()

# By page, with "" for all: each file that the examples read, and the recording that takes its place.
STAND_INS = {
    "tune.md": {"logs/nightly/run-1": "tests/diagnose/recordings/join.zstd"},
    "": {"eventlog": DEMO, "capture": CAPTURE, "run0": PROFILED, "run1": PROFILED, "run2": PROFILED},
    "profile.md": {"recording.jfr": "tests/profile/data/jdk17.jfr.gz"},
    "spark.md": {"/var/log/spark/application_1713000000000_0001": DEMO},
    "scale.md": {"/tmp/orders": "tests/flink/recorded/orders.jsonl.gz"},
    "flink.md": {"/tmp/orders": "tests/flink/recorded/orders.jsonl.gz"},
    "beam.md": {"/tmp/prices": "tests/beam/recorded/python.jsonl.gz"},
    "hadoop.md": {"histories": "tests/hadoop/recordings/spill/history"},
    "tensorflow.md": {"/tmp/training": "tests/tensorflow/recordings/serial_map"},
    "storm.md": {"/tmp/storm": "tests/storm/recordings/local/capture"},
    "kafka.md": {
        "/tmp/billing": "tests/kafka/recordings/planted-4/capture",
        "capture": "tests/kafka/recordings/planted-4/capture",
        "logs/server.log": "tests/kafka/recordings/planted-4/server.log.gz",
        "billing.log": "tests/kafka/recordings/planted-4/clients.log.gz",
    },
    "sources.md": {
        "driver.log": "tests/hadoop/recordings/local/logs/client.log.gz",
        "executors": "tests/hadoop/recordings/attempts/logs/container_1798200225069_0003_01_000002",
        "app.log": "tests/hadoop/recordings/attempts/logs/container_1798200225069_0003_01_000001/syslog.gz",
    },
}
STAND_INS["text-logs.md"] = STAND_INS["sources.md"]  # The release's page.
# Other people's programs, which only feed obsdk or take its output.
PROGRAMS = {"kubectl": "zcat < capture", "yarn": "zcat < capture", "flamegraph.pl": "cat", "hdfs": "true"}
# The names that a Python example takes for granted.
PREAMBLE = {
    "": "import io, obsdk",
    "capture.md": "import logging; log = logging.getLogger('job')",
    "operators.md": "app = obsdk.load('eventlog').applications[0]; app.analyze()",
    "export.md": "start, end = 1, 2",
}

# Commands that are only parsed, by the real command line where they are obsdk's: why, and the test that does the like.
NOT_RUN = {
    r"^make ": ("sets up the checkout", ".ci/run"),
    r"^pip install ": ("changes the environment", "tests/core/test_install.py"),
    r"^obsdk (run|setup) ": ("needs a framework", "tests/capture/test_spark.py"),
    r"^obsdk doctor -- ": ("needs a cluster", "tests/capture/test_yarn.py"),
    r"^examples/[\w-]+/run ": ("needs a framework, on which each has a test", "tests/flink/test_cluster.py"),
    r"^examples/always-on/run": ("starts servers", "tests/fleet/test_alerts.py"),
    r"^obsdk .*out/timely": ("needs that example's plugin and job", "tests/online/test_timely.py"),
    r"^obsdk analyze .*(perf\.data|lttng-traces)": ("needs a kernel trace", "tests/kernel/test_recorder.py"),
    r"^obsdk profile run1 --span terasort": ("needs that job's profile", "tests/profile/test_recording.py"),
    r"^obsdk (analyze|fleet) (s3a?|http)://": ("needs a server", "tests/spark/test_real_sources.py"),
    r"^obsdk profile .*(http|statsd)://": ("needs a server", "tests/profile/test_metrics.py"),
    r"^obsdk export .*://": ("needs a server", "tests/export/test_export_command.py"),
    r"^obsdk .*kafka://[^/]*$": ("needs a broker", "tests/kafka/test_broker.py"),
    r"^obsdk .*kafka://": ("needs a broker", "tests/online/test_live_kafka.py"),
}


class Block(NamedTuple):
    language: str
    code: str
    shown: str = ""
    """The output that the page shows for it."""


_BLOCK = re.compile(r"^```(\w*)\n((?:.*\n)*?)```|(?<=\n\n)((?:    .*\n)+)", re.M)
_NO_COMMAND = re.compile(r"[{\d]|[\w.-]+(=\S*)?$|.*( -> |\u00d7)")  # Output, settings and formulas.


def blocks(page):
    """One with no language is shell, unless it plainly is no command."""
    for language, fenced, indented in _BLOCK.findall(page.read_text()):
        code = textwrap.dedent(fenced or indented)
        if language == "console":
            yield from (Block("sh", *part.split("\n", 1)) for part in re.split(r"^\$ ", code, flags=re.M)[1:])
            continue
        if language in ("sh", "bash") or not (language or _NO_COMMAND.match(code.split("\n")[0])):
            language = "sh"
        yield Block(language or "text", code)


def commands(code):
    """Each command, which may go on over lines."""
    pending = ""
    for line in code.replace("\\\n", " ").splitlines():
        pending += f"{line}\n"
        try:
            if shlex.split(pending, comments=True):
                yield pending.strip()
        except ValueError:  # A quotation is still open.
            continue
        pending = ""


def bare(command):
    """Without the variables that it sets, or its comment."""
    return re.sub(r"^(\w+=\S+ +)+|\s+#[^\"']*$", "", command)


def is_synopsis(command):
    return bool(re.match(r"obsdk [\w-]+ (SQL|SOURCE|OLD|ROOT|FRAMEWORK|\[)", command))


def is_run(command):
    return not is_synopsis(command) and not any(re.search(pattern, bare(command)) for pattern in NOT_RUN)


def examples(page, root=ROOT, is_run=is_run):
    """What is run of a page, in order: each shell command, and each Python block that is no excerpt."""
    for block in blocks(page):
        if block.language == "sh":
            yield from (block._replace(code=command) for command in commands(block.code) if is_run(command))
        elif block.language == "python" and not _is_excerpt(block.code, root):
            yield block


def _is_excerpt(code, root):
    """Whether the lines stand just so in one of the examples, which have tests of their own."""

    def flat(text):
        return "\n".join(line.strip() for line in text.splitlines() if line.strip())

    return any(flat(code) in flat(file.read_text()) for file in root.glob("examples/**/*.py"))


def faults(page, examples, directory):
    """Run a page's examples. Gives those that fail, or that do not print what the page shows."""
    absolute, found = _prepare(page, directory), []
    preamble = f"{PREAMBLE['']}\n{PREAMBLE.get(page.name, '')}\n"
    with otlp.receiver() as receiver:
        env = os.environ | {
            "PATH": os.pathsep.join([str(directory / "site"), os.path.dirname(sys.executable), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join([str(directory / "site"), str(ROOT / "tests")]),
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        }
        for language, code, shown in examples:
            for path in absolute:
                code = code.replace(path, f".{path}")
            assert not re.search(r"://(?!localhost:4318)", code), "list it in NOT_RUN"
            code = code.replace("http://localhost:4318", receiver.url)
            if language == "python":
                code = re.sub(r"\b(watch\((?!.*once=).*)\):", r"\1, once=True):", code)
                command = [sys.executable, "-c", preamble + code]
            else:
                command = ["bash", "-o", "pipefail", "-ec", code]
            options = {"cwd": directory, "env": env, "stdin": subprocess.DEVNULL, "timeout": 300}
            done = subprocess.run(command, capture_output=True, text=True, **options)
            if done.returncode or not _shows(done.stdout, shown):
                found.append(f"{page.name}: {code}\n{done.stdout}{done.stderr}")
    return found


def _shows(printed, shown):
    """Whether the shown lines were printed, in order, however they were wrapped. `...` stands for anything."""
    pieces = (re.escape(" ".join(piece.split())) for piece in re.split(r"\.\.\.|\n", shown))
    return re.search(".*?".join(filter(None, pieces)), " ".join(printed.split()))


def released(directory, *paths):
    """These paths as the last release had them, unpacked into the directory."""
    archive = subprocess.run(["git", "archive", RELEASE, *paths], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing("the release's commit", "git fetch --unshallow")
    directory.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory


def _prepare(page, directory):
    """Fill a directory for the page's examples. Gives the absolute paths, which are to be found below it instead."""
    from support.made_up_profile import MARKER

    for name in ("obsdk", "examples", "tests"):
        (directory / name).symlink_to(ROOT / name)
    stand_ins = STAND_INS[""] | STAND_INS.get(page.name, {})
    for name, recording in stand_ins.items():
        (path := directory / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        if recording is PROFILED:
            path.mkdir()
            shutil.copy(DEMO, path)
            (path / "profile").write_bytes(MARKER)
        else:
            (shutil.copytree if (ROOT / recording).is_dir() else shutil.copy)(ROOT / recording, path)
    (directory / "activity.jsonl").write_text("".join(b.code for b in blocks(page) if b.code.startswith('{"activity"')))
    (package := directory / "site" / "made_up-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: made-up\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[obsdk]\nzz_made_up = support.made_up_profile\n")
    for name, script in PROGRAMS.items():
        (directory / "site" / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / "site" / name).chmod(0o755)
    return [name for name in stand_ins if name.startswith("/")]
