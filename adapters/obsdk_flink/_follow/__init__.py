"""Follow running jobs, as each subtask's busy and backpressured time."""

from collections.abc import Iterator

import obsdk
from obsdk_flink._follow.capture import Capture
from obsdk_flink._follow.server import follow_url


def follow(source: obsdk.LiveSource) -> Iterator[obsdk.Update] | None:
    if source.url:
        return None if source.once or not source.url.startswith("http") else follow_url(source)
    return Capture(source).updates() if "flink" in source.frameworks() else None
