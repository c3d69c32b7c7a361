"""The jobs of tests/flink/jobs/Scaled.java on a real cluster that can rescale them."""

import contextlib
import time
from dataclasses import dataclass

import httpx

import support
from support import flink

SOURCES = [support.ROOT / "tests" / "flink" / "jobs" / "Scaled.java"]


@contextlib.contextmanager
def cluster(directory, version=flink.NEWEST, slots=80, **settings):
    own = {
        "jobmanager.scheduler": "adaptive",
        # There is no cooldown between rescales, under the names of Flink 1.20 and 2.
        "jobmanager.adaptive-scheduler.scaling-interval.min": "1s",
        "jobmanager.adaptive-scheduler.executing.cooldown-after-rescaling": "1s",
        "execution.checkpointing.dir": (directory / "checkpoints").as_uri(),
        "taskmanager.numberOfTaskSlots": slots,
    }
    with flink.cluster(directory, version, own | settings) as running:
        yield running


@dataclass
class Job:
    cluster: flink.Cluster
    id: str

    @property
    def source(self):
        return f"{self.cluster.url}/jobs/{self.id}"

    def get(self, path=""):
        return self.cluster.get(f"/jobs/{self.id}{path}")

    def parallelism(self):
        return {vertex["name"]: vertex["parallelism"] for vertex in self.get()["vertices"]}

    def is_running(self):
        job = self.get()
        vertices = job["vertices"] if job["state"] == "RUNNING" else []
        return bool(vertices) and all(vertex["tasks"]["RUNNING"] == vertex["parallelism"] for vertex in vertices)

    def rerun(self, parallelism):
        """By Flink's API alone. The keys are parts of vertices' names."""
        wanted = {
            vertex["id"]: next((n for part, n in parallelism.items() if part in vertex["name"]), vertex["parallelism"])
            for vertex in self.get()["vertices"]
        }
        body = {id: {"parallelism": {"lowerBound": n, "upperBound": n}} for id, n in wanted.items()}
        httpx.put(f"{self.source}/resource-requirements", json=body, timeout=300).raise_for_status()
        support.wait_for(
            lambda: [*self.parallelism().values()] == [*wanted.values()] and self.is_running(), "a rescale"
        )

    def gauges(self, name):
        """The values of the job's own gauges of this name."""
        paths = [f"/vertices/{vertex['id']}/metrics" for vertex in self.get()["vertices"]]
        ids = [(path, metric["id"]) for path in paths for metric in self.get(path) if metric["id"].endswith(f".{name}")]
        return [metric["value"] for path, id in ids for metric in self.get(f"{path}?get={id}")]

    def position(self):
        """A recent time in seconds, and the records that its sources had read by then."""

        def fresh():
            readings = [tuple(map(int, value.split(":"))) for value in self.gauges("position")]
            is_fresh = readings and min(ms for ms, _ in readings) / 1000 > asked - 2
            return is_fresh and (readings[0][0] / 1000, sum(records for _, records in readings))

        asked = time.time()
        return support.wait_for(fresh, "fresh metrics")

    def cancel(self):
        httpx.patch(self.source, timeout=300).raise_for_status()


def submit(running, jobs):
    """`jobs` gives each name its graph, its input's rate and its parallelism."""
    running.submit(SOURCES, "Scaled", *(":".join(map(str, (name, *job))) for name, job in jobs.items()))
    return named(running, jobs)


def named(running, names):
    """These jobs, once they run."""
    listed = running.get("/jobs/overview")["jobs"]
    started = {job["name"]: Job(running, job["jid"]) for job in listed if job["name"] in names}
    for job in started.values():
        support.wait_for(job.is_running, "the job to run")
    return started
