"""What it cost that JVMs were new, in any framework, and the manager that warms new Spark executors."""

from __future__ import annotations

import obsdk


@obsdk.hookimpl
def obsdk_analyses() -> list[obsdk.Analysis]:
    from obsdk_warmup._finding import ColdJvms, find, panels

    return [
        obsdk.Analysis(
            name="warm-up", run=find, finds=(ColdJvms,), after=("critical_path",), makes=("warm_up",), panels=panels
        )
    ]


@obsdk.hookimpl
def obsdk_record() -> obsdk.Recorder:
    from obsdk_warmup import _archive, _manager

    def prepare(run: obsdk.Run) -> None:
        _manager.prepare(run)
        _archive.offer(run)

    return obsdk.Recorder(options=_manager.OPTIONS, prepare=prepare)
