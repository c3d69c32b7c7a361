"""Real clusters in namespaces of their own, and what Spark's event logs say a capture should hold."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import obsdk
import toolbox
from support import OBSDK, ROOT, require
from support.kubernetes import SERVER, TOKEN
from support.spark import LIGHT_JVM, spark
from support.storm import LOOPBACK, require_namespaces

EXAMPLE = ROOT / "examples" / "spark-cluster"
DYNAMIC_ALLOCATION = {
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.maxExecutors": 1,
    "spark.dynamicAllocation.executorIdleTimeout": "15s",
    "spark.dynamicAllocation.shuffleTracking.timeout": "3s",
}
CLOCKS_AHEAD_S = {"worker1": 9, "worker2": -13}
_DONE = "the command ended with "


class Shell:
    """A shell beside a cluster. Commands run in `home`."""

    def __init__(self, launcher, home, env):
        require_namespaces()
        self.home = home
        self._shell = subprocess.Popen(
            [*map(str, launcher), "bash"],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.communicate()

    def sh(self, script, expect=0):
        print(f"{{ {script}\n}} < /dev/null > out 2> err; echo {_DONE}$?", file=self._shell.stdin, flush=True)
        code = int(next(line for line in self._shell.stdout if line.startswith(_DONE)).removeprefix(_DONE))
        done = subprocess.CompletedProcess(script, code, *((self.home / name).read_text() for name in ("out", "err")))
        assert code == expect, f"exit {code}: {done.stderr[-6000:]}{done.stdout[-2000:]}"
        return done

    def run(self, *command, expect=0):
        return self.sh(shlex.join(map(str, command)), expect)

    def capture(self, name, command, *options, expect=0):
        """Run the command under `obsdk run`. Gives the one application in its directory, and the command's result."""
        done = self.run(OBSDK, "run", "-o", name, *options, "--", *command, expect=expect)
        assert list((self.home / name).glob("jvm-*")), done.stderr[-6000:]
        [app] = obsdk.load(self.home / name).applications
        return app, done

    def doctor(self, command):
        checks = json.loads(self.run(OBSDK, "doctor", "--json", "--", *command).stdout)
        return {check["name"]: check for check in checks}


class Cluster(Shell):
    """Spark's. `public` is what every node can read."""

    def __init__(self, launcher, master, home, public, conf=(), env=(), version="4.3"):
        self.spark, self.master, self.public, self.conf = spark(version), master, public, dict(conf)
        self.jar = orders_jar(public, self.spark)
        # Spark 3 starts a driver on a standalone worker without the flags that Java 17 needs.
        opened = ("sun.nio.ch", "java.nio", "java.lang.invoke", "java.util") if version.startswith("3") else ()
        self.driver_jvm = LIGHT_JVM + "".join(f" --add-opens=java.base/{name}=ALL-UNNAMED" for name in opened)
        inherited = {k: v for k, v in self.spark.env(home).items() if not k.startswith(("SPARK_LOCAL", "SPARK_WORKER"))}
        super().__init__(launcher, home, inherited | dict(env))

    def command(self, mode, job, conf=(), events=None):
        """A spark-submit command. A job that is no Python file is the arguments of the example's."""
        settings = self.conf | {"spark.driver.memory": "512m", "spark.driver.extraJavaOptions": self.driver_jvm}
        if events:
            settings |= {"spark.eventLog.enabled": "true", "spark.eventLog.dir": events}
            settings |= {"spark.eventLog.compress": "false", "spark.eventLog.rolling.enabled": "false"}
        head = self.spark.command("", master=self.master, conf=settings | dict(conf), options=["--deploy-mode", mode])
        is_python = job and str(job[0]).endswith(".py")
        return [*head[:-1], *([] if job is None else job if is_python else ["--class", "Orders", self.jar, *job])]

    def set_up(self, platform):
        """The settings that `obsdk setup` writes. It leaves its files in `home`/kit."""
        self.run(OBSDK, "setup", "spark", "-o", "kit")
        return dict(line.split(" ", 1) for line in (self.home / "kit" / f"{platform}.conf").read_text().splitlines())

    def download(self, url, name):
        copy = "import fsspec, sys; system, path = fsspec.url_to_fs(sys.argv[1]); system.get(path, sys.argv[2], True)"
        self.run(sys.executable, "-c", copy, url, name)
        return self.home / name

    def new_directory(self, name):
        (self.public / name).mkdir()
        return self.public / name


def standalone(work, version="4.3", env=()):
    require("ip", "apt-get install iproute2")
    launcher = [sys.executable, EXAMPLE / "standalone.py", work]
    return Cluster(launcher, "spark://master:7077", work / "submit", work / "public", env=env, version=version)


def yarn(work):
    """With HDFS. The nodes have Spark's jars, as an installation would."""
    require("mvn", "apt-get install maven")
    conf = {"spark.yarn.jars": f"local:{spark().jars}/*", "spark.executor.instances": 1}
    conf |= {"spark.yarn.am.extraJavaOptions": LIGHT_JVM, "spark.yarn.maxAppAttempts": 1}
    conf |= {"spark.yarn.appMasterEnv.PYSPARK_PYTHON": sys.executable}
    launcher = [ROOT / "examples" / "hadoop" / "cluster", work]
    return Cluster(launcher, "yarn", work, work / "public", conf, {"WITH_HDFS": "1"})


def kubernetes(work):
    conf = {"container.image": "spark", "driver.master": SERVER, "trust.certificates": "true"}
    (work / "token").write_text(TOKEN)
    conf |= {f"authenticate.{role}.oauthTokenFile": work / "token" for role in ("submission", "driver.mounted")}
    conf = {f"spark.kubernetes.{name}": value for name, value in conf.items()} | {"spark.executor.instances": 1}
    programs = conda("kubernetes-server", "etcd")
    launcher = [*LOOPBACK, "unshare", "--mount", sys.executable, "-m", "support.kubernetes", programs, work]
    env = {"PYTHONPATH": str(ROOT / "tests")}
    cluster = Cluster(launcher, f"k8s://{SERVER}", work / "submit", work / "public", conf, env)
    cluster.jar = f"local://{cluster.jar}"
    return cluster


def conda(*packages):
    """The directory of these conda-forge packages' programs."""
    create = [require("micromamba", "see CONTRIBUTING.md"), "create", "-q", "-y", "-c", "conda-forge", *packages]
    return toolbox.cached(packages, lambda at: subprocess.run([*create, "-p", at / "env"], check=True)) / "env" / "bin"


def orders_jar(directory, installation):
    javac = ["javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", f"{installation.jars}/*"]
    subprocess.run([*javac, "-d", directory / "classes", EXAMPLE / "Orders.java"], check=True)
    archive = shutil.make_archive(directory / "orders", "zip", directory / "classes")
    return Path(archive).rename(directory / "orders.jar")


def assert_has_every_task(app, events):
    """Each task of the event log has a thread, and it is the one that the task itself read from /proc."""
    ends = events_named("TaskEnd", events)
    rows = app.sql(
        "select key::int, host, pid, os_tid from span join thread on thread.id = thread_id "
        "join process on process.id = thread.process_id where kind = 'task' and os_tid is not null"
    )
    threads = {task: f"[{host} {pid}/task/{tid}]" for task, host, pid, tid in rows}
    assert ends and threads.keys() == {end["Task Info"]["Task ID"] for end in ends}
    for info in (end["Task Info"] for end in ends):
        noted = [each["Update"] for each in info["Accumulables"] if each["Name"] == "threads"]
        assert noted in ([], [threads[info["Task ID"]]])


def events_named(ending, events):
    [log] = (path for path in events.glob("[a-z]*") if path.is_file())
    return [event for event in map(json.loads, log.read_bytes().splitlines()) if event["Event"].endswith(ending)]


def gaps(app):
    return {gap.code: gap.message for gap in app.gaps}


def planted_clocks(work):
    """The variables that put the workers' wall clocks out. worker2 also has its own boot id, as a machine would."""
    require("faketime", "apt-get install faketime")
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    (work / "boot_id").write_text("00000000-0000-0000-0000-000000000002\n")
    fake = f"env LD_PRELOAD={library} FAKETIME_DONT_FAKE_MONOTONIC=1 FAKETIME_FORCE_MONOTONIC_FIX=0 NO_FAKE_STAT=1"
    boot = """sh -c 'mount --bind boot_id /proc/sys/kernel/random/boot_id && exec "$@"' sh"""
    one, two = (f"{fake} FAKETIME={seconds:+}" for seconds in CLOCKS_AHEAD_S.values())
    return {"ON_WORKER1": one, "ON_WORKER2": f"{boot} {two}"}


def assert_clocks_are_corrected(app):
    """Each planted offset is within what the gap says of it, and the table has the same."""
    pattern = r"the clock of (\w+) is ([\d.]+) s (ahead|behind) \((?:exactly|within ([\d.]+) s)\)"
    said = {host: rest for host, *rest in re.findall(pattern, gaps(app)["clock_offset"])}
    moved = dict(app.sql("select distinct host, clock_shift_ns / 1e9 from process where clock_shift_ns is not null"))
    assert said.keys() == moved.keys() == CLOCKS_AHEAD_S.keys()
    for host, (seconds, direction, doubt) in said.items():
        offset = float(seconds) if direction == "ahead" else -float(seconds)
        assert abs(offset - CLOCKS_AHEAD_S[host]) <= float(doubt or 0) + 0.01 and abs(moved[host] + offset) < 0.001
    # A thread works on a task only between the coordinator's launch of it and its word of the end.
    assert app.sql(
        """select count(*) > 0, count(*) filter (m.start_ns < s.start_ns - 2e6 or m.start_ns > s.end_ns + 2e6)
           from measure m join span s on s.id = subject_id where m.name = 'run_queue' and s.kind = 'task'"""
    ) == [(True, 0)]
