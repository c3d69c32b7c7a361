"""Topologies of tests/storm/java/Waiting.java that keep running, so that they can be rebalanced.

Storm's ports are fixed and bound on every interface, so the caller has to run under `storm.LOOPBACK`.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from typing import NamedTuple

from support import OBSDK, ROOT, cli, storm, wait_for

_SMALL_JVM = "-Xmx256m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


class Topology(NamedTuple):
    name: str
    per_s: int
    pending: int = 0
    routing: str = "shuffle"
    executors: int = 1
    tasks: int = 12
    millis: int = 40
    store_millis: int = 0

    def done(self, work):
        """The time and the number of each tuple that has passed the last bolt."""
        lines = (work / f"{self.name}.done").read_text().splitlines()[:-1]
        return [(int(millis) / 1000, int(number)) for millis, number in map(str.split, lines)]

    def rate(self, work, seconds):
        since = time.time() - seconds
        return sum(at >= since for at, _ in self.done(work)) / seconds

    def lost(self, work):
        """Of the tuples that were emitted before the last rebalance."""
        sent = int((work / f"{self.name}.sent").read_text().split()[1])
        return len(set(range(sent)) - {number for _, number in self.done(work)})


@contextlib.contextmanager
def running(work, topologies, *, daemons=False):
    """Capture them into `work`/capture, in one JVM or with `daemons` on a cluster. `work` is Storm's home meanwhile."""
    storm.build(work)
    source = ROOT / "tests" / "storm" / "java" / "Waiting.java"
    javac = ["javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", "lib-worker/*", "-d", "classes", source]
    subprocess.run(javac, cwd=work, check=True)
    subprocess.run(["jar", "--create", "--file", "topology.jar", "-C", "classes", "."], cwd=work, check=True)
    specs = [",".join(map(str, topology)) for topology in topologies]
    os.environ |= {"STORM_HOME": str(work), "STORM_CONF_DIR": str(work / "conf")}
    with contextlib.ExitStack() as stack:

        def start(*command):
            process = subprocess.Popen(command, cwd=work, stdin=subprocess.DEVNULL, start_new_session=True)
            stack.callback(process.wait)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)

        if daemons:
            _start_daemons(work, start)
            subprocess.run([*storm.JAVA, "-Dstorm.jar=topology.jar", "Waiting", "submit", *specs], cwd=work, check=True)
        else:
            as_on_a_cluster = "-Dobsdk.storm.interval.ms=5000"
            start(OBSDK, "run", "-o", "capture", "--", *storm.JAVA, as_on_a_cluster, "Waiting", "local", *specs)
        wait_for(lambda: all(topology.done(work) for topology in topologies), "the first tuples", 400)
        yield


def _start_daemons(work, start):
    cli("setup", "storm", "-o", work / "obsdk")
    shutil.copytree(work / "obsdk", work / "extlib")
    (work / "conf" / "storm.yaml").write_text(
        f"storm.local.dir: {work}/local\nstorm.log4j2.conf.dir: {work}/conf\nstorm.local.hostname: localhost\n"
        "supervisor.slots.ports: [6700]\nsupervisor.monitor.frequency.secs: 1\nnimbus.monitor.freq.secs: 1\n"
        f"worker.childopts: {_SMALL_JVM} -Dobsdk.output={work}/capture/%TOPOLOGY-ID%\n"
        f"topology.worker.logwriter.childopts: {_SMALL_JVM}\n"
    )
    java = [*storm.JAVA, f"-Dstorm.home={work}", "-Dzookeeper.admin.enableServer=false"]
    start(*java, "org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServerMain", "2181", work / "zookeeper")
    start(*java, "org.apache.storm.daemon.nimbus.Nimbus")
    start(*java, "org.apache.storm.daemon.supervisor.Supervisor")
    log = work / "logs" / "main.log"
    wait_for(
        lambda: all(s in log.read_text() for s in ("Starting nimbus server", "Accepting leadership")), "Nimbus", 400
    )
