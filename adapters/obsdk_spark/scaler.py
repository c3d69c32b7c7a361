"""Ask a running driver for more or fewer executors, through the private directory that its settings name."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import obsdk
from obsdk_spark._settings import Settings

_SILENCE_S, _POLL_S = 30, 0.2
_SHORTEST_SETTLE_S = 5.0


class Scaler:
    """An `obsdk.Scaler`. `slots` has those of each executor."""

    def __init__(self, id: str, settings: Mapping[str, Any], slots: Sequence[int], settle_s: float) -> None:
        self.settle_s = max(settle_s, _SHORTEST_SETTLE_S)
        self._id, self._settings = id, Settings({name: str(value) for name, value in settings.items()}, None)
        self._executors, self._each = len(slots), max(slots, default=1)

    def rescale(self, parallelism: Mapping[str, int]) -> None:
        """Queries share the executors, so the one that wants most decides."""
        wanted = math.ceil(max(parallelism.values()) / self._each)
        request = self._directory() / f"{os.urandom(8).hex()}.request"
        try:
            (draft := request.with_suffix(".draft")).write_text(f"{self._executors} {wanted}")
            draft.rename(request)
        except OSError as error:
            raise self._refusal(
                f"{request.parent} cannot be written ({error.strerror}). If the driver still runs, run obsdk on its "
                "host as its user, or submit the job with spark.obsdk.scale.directory on a disk that both have"
            ) from None
        if why := self._answer(request):
            raise self._refusal(why)
        self._executors = wanted

    def _directory(self) -> Path:
        settings = self._settings.values
        if self._settings.local:
            raise self._refusal("local mode has no executors; restart it with more threads in its master")
        if fault := settings.get("spark.obsdk.scale.fault"):
            raise self._refusal(fault)
        directory = Path(settings.get("spark.obsdk.scale.requests", ""))
        if not directory.name.startswith("obsdk-scale-") or "\0" in str(directory):
            raise self._refusal(
                "it was not submitted with scaling on. On Spark 3.5 or later, use `obsdk run --scaling`, or "
                "`obsdk setup spark` and spark.obsdk.scale.enabled=true"
            )
        return directory

    def _answer(self, request: Path) -> str:
        """Waits for as long as the driver shows that it lives, and withdraws a request that it never took."""
        answer, pulse, heard = request.with_suffix(".answer"), 0, time.monotonic()
        try:
            while not answer.exists():
                if (latest := request.parent.stat().st_mtime_ns) != pulse:
                    pulse, heard = latest, time.monotonic()
                elif time.monotonic() - heard > _SILENCE_S:
                    request.unlink()
                    return f"its driver has not answered for {_SILENCE_S} s; check that it still runs"
                time.sleep(_POLL_S)
            return answer.read_text(errors="replace")
        except OSError:
            raise obsdk.InputError(f"{self._id}: its driver stopped during the rescale; see its log") from None
        finally:
            request.unlink(missing_ok=True)
            answer.unlink(missing_ok=True)

    def _refusal(self, why: str) -> obsdk.InputError:
        return obsdk.InputError(obsdk.printable(obsdk.redact(f"{self._id} was not rescaled: {why}")))
