"""Runs the jobs of spark_advice.py as successive applications in a warm JVM, and keeps each one's event log."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

import _spark_data
import _spark_more_jobs  # noqa: F401 (It adds to JOBS.)
import toolbox
from _spark_jobs import JOBS, Run, tpch
from support import OBSDK
from support.spark import spark

_OF_THE_JVM = {"spark.driver.memory": "3g", "spark.driver.extraJavaOptions": ""}
_USUAL = {
    "spark.master": "local[2]",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.execution.pythonUDF.arrow.enabled": "false",
}
_PANDAS = ("pandas==2.3.*", "pyarrow")
_FULL, _REHEARSAL = 1, 0.1
"""Scale factors."""


class Recorder:
    def __init__(self, folder: Path) -> None:
        self._data = {scale: folder / ".data" / str(scale) for scale in (_FULL, _REHEARSAL)}
        self._jvms: dict[tuple[str, ...], ProcessPoolExecutor] = {}
        self._rehearsed: set[object] = set()
        for scale, data in self._data.items():
            _spark_data.make(data, scale)

    def job(
        self, name: str, log: Path | None, settings: dict[str, str], fixed: bool = False, cold: bool = False
    ) -> str:
        """Record a job, and give its output. Unless it is to be cold, the JVM has first run it on little data."""
        if JOBS[name].kind == "cpu_contention":  # No event log shows it.
            command = [OBSDK, "run", "-o", log, "--", sys.executable, __file__, name, self._data[_FULL], "1" * fixed]
            env = spark().env(tempfile.gettempdir()) | {"PYTHONPATH": os.pathsep.join(sys.path)}
            return subprocess.check_output(command, env=env, text=True)
        settings = JOBS[name].settings | settings
        jvm, work = self._jvm(settings, cold), partial(_work, name)
        if not cold and (jvm, name, fixed) not in self._rehearsed:
            self._rehearsed.add((jvm, name, fixed))
            jvm.submit(_run, work, name, settings, self._data[_REHEARSAL], _REHEARSAL, fixed, None).result()
        return jvm.submit(_run, work, name, settings, self._data[_FULL], _FULL, fixed, log).result()

    def query(self, number: int, log: Path | None, settings: dict[str, str]) -> str:
        work = partial(tpch, _spark_data.queries(self._data[_FULL])[number - 1])
        jvm = self._jvm(settings)
        return jvm.submit(_run, work, f"q{number:02}", settings, self._data[_FULL], _FULL, False, log).result()

    def any_job(self, name: str, work: Callable[[Run], object], log: Path, settings: dict[str, str]) -> str | None:
        """Record it on little data, in a JVM that has run it before. None if that JVM died of it."""
        jvm, data = self._jvm(settings), self._data[_REHEARSAL]
        try:
            if (jvm, name) not in self._rehearsed:
                self._rehearsed.add((jvm, name))
                quick = settings | {"spark.sql.shuffle.partitions": "4"}
                jvm.submit(_run, work, name, quick, data, _REHEARSAL, False, None).result()
            return jvm.submit(_run, work, name, settings, data, _REHEARSAL, False, log).result()
        except (ConnectionError, Py4JError):
            self._jvm(settings, new=True)
            return None

    @contextmanager
    def on_cores(self, count: int) -> Iterator[None]:
        """With fewer slots alone, the JVM's own threads and Python's workers would still have the other cores."""
        pid, cores = self._jvm({}).submit(os.getpid).result(), os.sched_getaffinity(0)
        _pin(pid, sorted(cores)[:count])
        yield
        _pin(pid, cores)

    def _jvm(self, settings: dict[str, str], new: bool = False) -> ProcessPoolExecutor:
        own = {name: settings.get(name, default) for name, default in _OF_THE_JVM.items()}
        key = tuple(own.values())
        if new and key in self._jvms:
            self._jvms.pop(key).shutdown()
        if key not in self._jvms:
            self._jvms[key] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_jvm, (own,))
        return self._jvms[key]


def _pin(pid: int, cores: Iterable[int]) -> None:
    """A process's threads, and those of its descendants."""
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)
    for child in subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False).stdout.split():
        _pin(int(child), cores)


def _start_jvm(settings: dict[str, str]) -> None:
    """Started by a session, it would keep that session's settings as the defaults of all later ones."""
    from pyspark import SparkConf, SparkContext

    sys.path.append(pandas := str(next(toolbox.venv(*_PANDAS).glob("lib/*/site-packages"))))
    os.environ |= spark().env(tempfile.gettempdir()) | {"PYTHONPATH": pandas}
    SparkContext._ensure_initialized(conf=SparkConf(loadDefaults=False).setAll(list(settings.items())))


def _work(name: str, run: Run) -> object:
    return JOBS[name].work(run)


def _run(
    work: Callable[[Run], object],
    name: str,
    settings: dict[str, str],
    data: Path,
    scale: float,
    fixed: bool,
    log: Path | None,
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        files = {
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": Path(scratch).as_uri(),
            "spark.eventLog.compress": "false",
            "spark.eventLog.rolling.enabled": "false",
            "spark.sql.warehouse.dir": scratch,
        }
        with SparkSession.builder.appName(name).config(map=_USUAL | files | settings).getOrCreate() as session:
            result, id = work(Run(session, data, scale, str(out), fixed)), session.sparkContext.applicationId
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(Path(scratch, id), log)
        return repr(_spark_data.checksum(out) if out.exists() else result)


if __name__ == "__main__":
    job, folder, is_fixed = sys.argv[1:]
    print(_run(JOBS[job].work, job, JOBS[job].settings, Path(folder), _FULL, bool(is_fixed), None))
