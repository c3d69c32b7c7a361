"""What is wrong with a Kafka application, and what was looked at."""

from collections.abc import Iterator

import obsdk
from obsdk_kafka.advice import failures, hot, lag, rebalances, requests, restores
from obsdk_kafka.advice.panels import panels

_SUBJECTS = "select attributes->>'kafka.understood', attributes->>'kafka.doubted' from span where id = ?"
_WITH_TASKS = {"connector tasks", "state restores"}


def _detect(app: obsdk.Application) -> Iterator[obsdk.Cause | obsdk.Looked]:
    if not app.has("process"):  # The brokers were asked for their offsets, or there is only a stack trace.
        if app.has("kafka_lag"):
            yield from (*lag.find(app), *hot.find(app))
            app.cannot_see.append("rebalances, restores and failures (add the logs)")
        return
    listed = app.sql(_SUBJECTS, app.ROOT) or [(None, None)]
    understood, doubted = (set((subjects or "").split(", ")) for subjects in listed[0])
    yield from rebalances.find(app, understood="rebalances" in understood)
    yield from lag.find(app)
    yield from hot.find(app)
    yield from restores.find(app, understood="state restores" in understood)
    yield from failures.find(app)
    if _WITH_TASKS & understood and not _WITH_TASKS & doubted:
        yield obsdk.Looked(failures.Died)
    yield from requests.find(app)


ANALYSIS = obsdk.Analysis(
    name="kafka",
    run=_detect,
    finds=(
        rebalances.Rebalances,
        lag.StuckMember,
        hot.HotPartition,
        restores.Restore,
        failures.Died,
        requests.RequestTime,
    ),
    after=("stream_load",),
    frameworks=("kafka",),
    panels=panels,
)
