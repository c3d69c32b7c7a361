"""Rescaling a running job in place, through the resource requirements of Flink's adaptive scheduler."""

import time
from collections.abc import Mapping
from typing import NoReturn

import obsdk
from obsdk_flink.read import cluster
from obsdk_flink.read import responses as rest
from obsdk_flink.read.client import Server
from obsdk_flink.read.job import TERMINAL_STATES

_PATIENCE_S = 300
"""Beside three checkpoint intervals: Flink lets a cooldown pass, and waits for a checkpoint, before it restarts."""
_Requirements = dict[str, dict[str, dict[str, int]]]


class Scaler:
    settle_s = 5.0

    def __init__(self, server: Server, job: str) -> None:
        self._server, self._path = server, f"/jobs/{job}"

    def rescale(self, parallelism: Mapping[str, int], /) -> None:
        self._server.fault = None
        wanted = {id.removeprefix("stage:"): count for id, count in parallelism.items()}
        job = self._server.get(self._path, rest.JobDetails)
        if not job or job.state != "RUNNING":
            self._refuse(f"the job is {job.state}; try again once it runs" if job else "the job is gone")
        status, answer = self._server.ask("GET", f"{self._path}/resource-requirements")
        if (before := rest.decoded(answer, _Requirements)) is None:
            remedy = "only a job under `jobmanager.scheduler: adaptive` can be rescaled in place"
            self._refuse(f"Flink gives no resource requirements ({_reason(status, answer)}): {remedy}")
        interval_s = self._checkpoint_interval_s()
        self._check_slots(job, wanted)
        self._check_beam_splits(job, wanted)
        bounds = {id: before.get(id, {}).get("parallelism", {}).get("lowerBound", 1) for id in wanted}
        changed = {id: {"parallelism": {"lowerBound": min(bounds[id], n), "upperBound": n}} for id, n in wanted.items()}
        # Flink takes the requirements of all vertices at once, or none.
        status, answer = self._server.ask("PUT", f"{self._path}/resource-requirements", before | changed)
        if self._server.fault:
            self._withdraw(before, f"the request had no answer ({self._server.fault})")
        if status >= 300:
            self._refuse(f"Flink refused the new parallelism ({_reason(status, answer)})")
        patience_s = _PATIENCE_S + 3 * interval_s
        if not self._runs_with(wanted, patience_s):
            self._withdraw(before, f"the job did not run with it within {obsdk.format_seconds(patience_s)}")

    def _refuse(self, why: str) -> NoReturn:
        why = f"it stopped answering ({self._server.fault}); check the server" if self._server.fault else why
        raise obsdk.InputError(obsdk.redact(f"{self._server.name}: nothing was changed, as {why}"))

    def _withdraw(self, before: _Requirements, why: str) -> NoReturn:
        self._server.fault = None
        status, _ = self._server.ask("PUT", f"{self._path}/resource-requirements", before)
        outcome = "the earlier one is set again"
        if not 200 <= status < 300:
            outcome = f"it could not be withdrawn: check {self._path}/resource-requirements"
        raise obsdk.InputError(
            obsdk.redact(f"{self._server.name}: a new parallelism was asked for, but {why}; {outcome}")
        )

    def _checkpoint_interval_s(self) -> float:
        """A rescale restarts the job from its last checkpoint, so without one it would lose its state and its place."""
        config = self._server.get(f"{self._path}/checkpoints/config", rest.CheckpointConfig)
        if not (config and config.interval_ms):
            self._refuse("a job without checkpoints would lose its state; set execution.checkpointing.interval")
        taken = self._server.get(f"{self._path}/checkpoints", rest.Checkpoints)
        if not (taken and (taken.counts.completed or taken.counts.restored)):
            self._refuse(
                "no checkpoint has completed yet; wait for one, or if backpressure delays it, use unaligned ones"
            )
        return config.interval_ms / 1000

    def _check_slots(self, job: rest.JobDetails, wanted: Mapping[str, int]) -> None:
        """Short of slots, Flink would give the job only a part of what it is asked for."""
        settings = self._server.get("/jobmanager/config", list[rest.Setting]) or ()
        if cluster.is_elastic({setting.key: setting.value or "" for setting in settings}):
            return
        held = sum(cluster.slots((v.sharing_group, v.parallelism) for v in job.vertices).values())
        groups = cluster.slots((v.sharing_group, wanted.get(v.id, v.parallelism)) for v in job.vertices)
        room = held + sum(manager.free_slots for manager in cluster.task_managers(self._server))
        if (needed := sum(groups.values())) > room:
            remedy = f"add TaskManagers, or give --max-parallelism {room // len(groups)}"
            self._refuse(f"the plan takes {needed} slots and the cluster has {room} for this job; {remedy}")

    def _check_beam_splits(self, job: rest.JobDetails, wanted: Mapping[str, int]) -> None:
        """Beam splits a source once, for its maximum parallelism if it has one, and else for its first."""
        if not (config := self._server.get(f"{self._path}/config", rest.JobConfig)):
            return
        options, splits = config.execution_config.user_config, config.execution_config.job_parallelism
        sizes = [wanted.get(node.id, 0) for node in job.plan.nodes if not node.inputs] if job.plan else []
        is_beam = "org.apache.beam." in options.get("runner", "")
        if is_beam and options.get("maxParallelism") == "-1" and 0 < splits < (most := max(sizes, default=0)):
            self._refuse(
                f"Beam split its source for {obsdk.counted(splits, 'subtask')}, and more would get no records; run it "
                f"anew with --parallelism={most}, and with a larger --maxParallelism so that it can grow in place"
            )

    def _runs_with(self, wanted: Mapping[str, int], patience_s: float) -> bool:
        deadline = time.monotonic() + patience_s
        while time.monotonic() < deadline:
            self._server.fault = None
            if (job := self._server.get(self._path, rest.JobDetails)) and job.state in TERMINAL_STATES:
                raise obsdk.InputError(f"{self._server.name}: the job became {job.state} while it was being rescaled")
            if job and job.state == "RUNNING" and job.vertices and all(_runs(v, wanted) for v in job.vertices):
                return True
            time.sleep(1)
        return False


def _runs(vertex: rest.VertexSummary, wanted: Mapping[str, int]) -> bool:
    started = vertex.tasks.get("RUNNING", 0) + vertex.tasks.get("FINISHED", 0)
    return started == vertex.parallelism == wanted.get(vertex.id, vertex.parallelism)


def _reason(status: int, answer: bytes) -> str:
    if not ((said := rest.decoded(answer, rest.Errors)) and said.errors):
        return f"HTTP {status}"
    return (obsdk.root_cause(said.errors[-1]) or said.errors[-1]).strip()[:300]
