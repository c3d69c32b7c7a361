"""Real MapReduce jobs on a mini YARN cluster, and recordings of them.

`PYTHONPATH=tests:scripts python -m support.hadoop [NAME]...` records them anew.
"""

import gzip
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import toolbox
from support import OBSDK, ROOT, require
from support.storm import environment, require_namespaces, run_to_end, scrub_capture

NEWEST, OLDEST = "3.5.0", "3.3.6"
RECORDINGS = ROOT / "tests" / "hadoop" / "recordings"

# The arguments of examples/hadoop/CountKeys.java, and then its planted causes.
JOBS = {
    "healthy": ([], []),
    "skew": ([], ["skew", "retry"]),
    "attempts": (["-Dmapreduce.jobhistory.jhist.format=json"], ["retry", "hang"]),
    "spill": ([], ["spill"]),
    "gc": ([], ["gc"]),
    "fail": ([], ["fail"]),
    "kill": ([], ["kill"]),
    "restart": ([], ["restart"]),
    "startup": (["-Dyarn.app.mapreduce.am.command-opts=-XX:TieredStopAtLevel=1 $(sleep 20)"], []),
    "uber": (["-Dmapreduce.job.ubertask.enable=true"], []),
    "local": (["-Dmapreduce.framework.name=local"], []),
    "local_fail": (["-Dmapreduce.framework.name=local"], ["fail"]),
}
CAPTURED = ("skew", "attempts", "restart", "uber", "local", "local_fail")
SET_UP = ("gc",)
"""Captured with the settings from `obsdk setup`, into the containers' log directories."""


@dataclass(frozen=True)
class Job:
    """What one job left behind."""

    directory: Path

    def __getattr__(self, part):
        assert part in ("history", "capture", "logs")
        return self.directory / part

    @property
    def counters(self):
        """The job's counters, as its client got them from Hadoop."""
        lines = (self.directory / "counters.tsv").read_text().splitlines()
        return {name: int(value) for name, value in (line.split("\t") for line in lines)}


def recorded(name):
    return Job(RECORDINGS / name)


def run(work, names, version=NEWEST):
    """Run these jobs in turn on one cluster."""
    require("mvn", "apt-get install maven")
    require_namespaces()
    script = [f"{OBSDK} setup hadoop -o setup > setup.txt"] if set(names) & set(SET_UP) else []
    for name in names:
        options, causes = JOBS[name]
        command = ["hadoop", "jar", "job.jar", *options, f"jobs/{name}", name, *causes]
        if name in CAPTURED:
            command = [OBSDK, "run", "-o", f"jobs/{name}/capture", "--", *command]
        if name in SET_UP:
            command[3:3] = ["-conf", "setup/mapred-site-obsdk.xml"]
        script.append(f"mkdir -p jobs/{name}/logs; {shlex.join(command)} 2> jobs/{name}/logs/client.log")
    run_to_end(
        [ROOT / "examples" / "hadoop" / "cluster", work, "bash", "-c", "\n".join([*script, "true"])],
        env=_environment(version),
        timeout=400 * len(names),
    )
    return {name: _gather(work, work / "jobs" / name) for name in names}


def _environment(version):
    """Before 3.5, Hadoop's servers do not start on Java 17."""
    env = environment(HADOOP_VERSION=version)
    if version == NEWEST:
        return env
    create = [require("micromamba", "see CONTRIBUTING.md"), "create", "-q", "-y", "-c", "conda-forge", "openjdk=11"]
    made = toolbox.cached(["openjdk-11"], lambda at: subprocess.run([*create, "-p", at / "env"], check=True))
    return env | {"HADOOP_JAVA_HOME": str(made / "env" / "lib" / "jvm")}


def _gather(work, directory):
    client = (directory / "logs" / "client.log").read_text()
    assert (directory / "counters.tsv").exists(), client[-3000:]
    number = re.search(r"Running job: job_(\S+)", client)[1]
    (directory / "history").mkdir()
    for file in (work / "history").rglob(f"job_{number}*"):
        shutil.copy(file, directory / "history")
    for file in (work / "target").glob(f"**/*logDir*/application_{number}/*/*"):
        part = "logs" if file.name.startswith("syslog") else "capture" if file.suffix == ".jsonl" else None
        if part and file.stat().st_size:
            (directory / part / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, directory / part / file.parent.name)
    return Job(directory)


def record(names):
    with tempfile.TemporaryDirectory() as work:
        for name, job in run(Path(work), names).items():
            _save(name, job, work)


def _save(name, job, work):
    # Binary Avro gives each string's length, so the stand-in for the path must be just as long.
    stand_in = "/srv/jobs".ljust(len(work), "_")
    shutil.rmtree(RECORDINGS / name, ignore_errors=True)
    for file in job.directory.rglob("*"):
        relative = file.relative_to(job.directory)
        if file.is_file() and (content := _scrubbed(name, relative, file)):
            target = RECORDINGS / name / relative
            target.parent.mkdir(parents=True, exist_ok=True)
            content = content.replace(work.encode(), stand_in.encode())
            if file.suffix == ".tsv":
                target.write_bytes(content)
            else:
                Path(f"{target}.gz").write_bytes(gzip.compress(content, mtime=0))


def _scrubbed(name, relative, file):
    if any(part.startswith(".") for part in relative.parts):
        return None
    if file.suffix == ".jsonl":
        return _without_surroundings(scrub_capture(file.read_bytes()))
    if file.suffix == ".xml":
        root = ElementTree.parse(file).getroot()
        root[:] = [p for p in root if re.match(r"mapreduce\.(map|reduce|task)\.(?!.*(dir|opts))", p.findtext("name"))]
        return ElementTree.tostring(root)
    if relative.parts[0] == "logs" and name in ("attempts", "local"):
        return _without_surroundings(file.read_bytes())
    return file.read_bytes() if file.suffix in (".jhist", ".summary", ".tsv") else None


def _without_surroundings(content):
    """Without the JVM's properties, and the place of Hadoop's jars."""
    return re.sub(rb"(?s)/\*{20}.*?\*{20}/|(?<=jar:file:)\S*(?=/lib/)", b"", content)


if __name__ == "__main__":
    record(sys.argv[1:] or list(JOBS))
