"""Real Flink on loopback, from its makers' PyPI packages: jobs in one JVM, or on a standalone cluster."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "scripts"))
import toolbox  # noqa: E402

NEWEST, OLDEST = "2.3.0", "1.20.5"
SMALL_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xshare:auto")
_OPENS = tuple(f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "util", "util.concurrent.atomic"))

_FOLDERS = ("conf", "log", "plugins")
_SETTINGS = {
    "jobmanager.rpc.address": "127.0.0.1",
    "jobmanager.bind-host": "127.0.0.1",
    "jobmanager.memory.process.size": "900m",
    "taskmanager.host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
    "taskmanager.memory.process.size": "1500m",
    "rest.address": "127.0.0.1",
    "rest.bind-address": "127.0.0.1",
    # Small buffers fill at once, so that backpressure shows in a run of seconds.
    "taskmanager.memory.segment-size": "4kb",
    "taskmanager.network.memory.floating-buffers-per-gate": "2",
    # A busy machine must not lose its TaskManager.
    "heartbeat.timeout": "300s",
    "pekko.ask.timeout": "300s",
    "pekko.startup-timeout": "300s",
}


@dataclass(frozen=True)
class Launch:
    """A command, and the variables to add to its environment."""

    command: list[str]
    env: dict[str, str]


def home(version: str = NEWEST) -> Path:
    """A Flink distribution: bin/, conf/ and lib/."""
    packages = toolbox.venv(f"apache-flink=={version}", f"apache-flink-libraries=={version}", "--no-deps")
    return next(packages.glob("lib/python*/site-packages/pyflink"))


def jar(*sources: Path, version: str = NEWEST) -> Path:
    """These Java files, compiled against Flink."""
    libraries = f"{home(version)}/lib/*"

    def build(directory: Path) -> None:
        javac = ["javac", *(f"-J{flag}" for flag in SMALL_JVM), "-proc:none", "-nowarn"]
        subprocess.run([*javac, "-cp", libraries, "-d", directory / "classes", *sources], check=True)
        with zipfile.ZipFile(directory / "job.jar", "w") as archive:
            archive.writestr("META-INF/MANIFEST.MF", "Manifest-Version: 1.0\n")
            for file in (directory / "classes").rglob("*.class"):
                archive.write(file, file.relative_to(directory / "classes"))

    return toolbox.cached(["flink-job", version, *(source.read_text() for source in sources)], build) / "job.jar"


def configure(directory: Path, version: str = NEWEST, settings: Mapping[str, object] = {}) -> dict[str, str]:
    """Write a configuration that keeps everything in `directory`, and return the variables that point to it."""
    shutil.copytree(home(version) / "conf", directory / "conf", dirs_exist_ok=True)
    for name in (*_FOLDERS, "tmp"):
        (directory / name).mkdir(exist_ok=True)
    own = {
        "io.tmp.dirs": directory / "tmp",
        "web.tmpdir": directory / "tmp",
        "env.pid.dir": directory / "tmp",
        "env.java.opts.all": " ".join(SMALL_JVM + _OPENS),
    }
    lines = [f"{key}: {value}\n" for key, value in {**_SETTINGS, **own, **settings}.items()]
    (directory / "conf" / "config.yaml").write_text("".join(lines))
    paths = {"FLINK_HOME": home(version)} | {f"FLINK_{name.upper()}_DIR": directory / name for name in _FOLDERS}
    return {name: str(path) for name, path in paths.items()}


def configure_hosts(work: Path, version: str = NEWEST, settings: Mapping[str, object] = {}) -> dict[str, str]:
    """The same for the hosts of scripts/hosts.py, which share a distribution and keep the rest on their own disks."""
    own = dict.fromkeys(("jobmanager.rpc.address", "rest.address"), "master")
    own |= dict.fromkeys(("jobmanager.bind-host", "taskmanager.bind-host", "rest.bind-address"), "0.0.0.0")
    own |= dict.fromkeys(("io.tmp.dirs", "web.tmpdir", "env.pid.dir"), str(work / "disk"))
    env = configure(work / "public", version, {**own, **settings})
    return env | {"FLINK_LOG_DIR": str(work / "disk")}


def local_job(
    directory: Path,
    sources: Sequence[Path],
    *main: str,
    version: str = NEWEST,
    settings: Mapping[str, object] = {},
    jvm: Sequence[str] = SMALL_JVM,
) -> Launch:
    """Run a class of these Java files, with a whole cluster, in one JVM. `main` is its name and arguments."""
    env = configure(directory, version, settings)
    return Launch(_client(env, jvm, "-t", "local", "-c", main[0], str(jar(*sources, version=version)), *main[1:]), env)


def example(directory: Path, version: str = NEWEST) -> Launch:
    """Orders.java, as a user would start it."""
    job = str(jar(HERE / "Orders.java", version=version))
    command = ["bash", f"{home(version)}/bin/flink", "run", "-t", "local", "-c", "Orders", job]
    return Launch(command, configure(directory, version))


@dataclass(frozen=True)
class Cluster:
    url: str
    version: str
    env: dict[str, str]

    def get(self, path: str) -> Any:
        """The cluster's own answer to a REST request."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + path, timeout=300) as answer:
            return json.load(answer)

    def submit(self, sources: Sequence[Path], *main: str) -> None:
        """Run a class of these Java files as a client of this cluster, and wait for its `main` to return."""
        self.run("-c", main[0], str(jar(*sources, version=self.version)), *main[1:])

    def run(self, *arguments: str) -> None:
        """`flink run` with these arguments."""
        command = _client(self.env, SMALL_JVM, *arguments)
        subprocess.run(command, env=os.environ | self.env, check=True, timeout=800, stdout=sys.stderr)


@contextlib.contextmanager
def cluster(
    directory: Path, version: str = NEWEST, settings: Mapping[str, object] = {}, prefix: Sequence[str] = ()
) -> Iterator[Cluster]:
    """Run a JobManager and a TaskManager through Flink's own scripts, each under `prefix` if given."""
    rest, rpc = _free_ports(2)
    env = configure(directory, version, {"rest.port": rest, "jobmanager.rpc.port": rpc, **settings})
    running = Cluster(f"http://127.0.0.1:{rest}", version, env)
    with _daemon("jobmanager", env, prefix) as master, _daemon("taskmanager", env, prefix) as worker:
        _await(running, "/overview", "slots-total", master, worker)
        yield running


@contextlib.contextmanager
def history_server(directory: Path, archives: Path, version: str = NEWEST) -> Iterator[Cluster]:
    """Serve a directory of job archives. The block starts once the server lists a job."""
    (port,) = _free_ports(1)
    settings = {
        "historyserver.web.address": "127.0.0.1",
        "historyserver.web.port": port,
        "historyserver.web.tmpdir": directory / "tmp",
        "historyserver.archive.fs.dir": archives.as_uri(),
    }
    running = Cluster(f"http://127.0.0.1:{port}", version, configure(directory, version, settings))
    with _daemon("historyserver", running.env, ()) as server:
        _await(running, "/jobs/overview", "jobs", server)
        yield running


def _client(env: Mapping[str, str], jvm: Sequence[str], *arguments: str) -> list[str]:
    """What bin/flink runs, without the two JVMs that it starts to read the configuration."""
    logging = [
        f"-Dlog.file={env['FLINK_LOG_DIR']}/client.log",
        f"-Dlog4j.configurationFile=file:{env['FLINK_CONF_DIR']}/log4j.properties",
    ]
    main = ["-cp", f"{env['FLINK_HOME']}/lib/*", "org.apache.flink.client.cli.CliFrontend"]
    return ["java", "-Xmx1g", *jvm, *_OPENS, *logging, *main, "run", *arguments]


@contextlib.contextmanager
def _daemon(name: str, env: Mapping[str, str], prefix: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
    command = [*prefix, "bash", f"{env['FLINK_HOME']}/bin/{name}.sh", "start-foreground"]
    with open(f"{env['FLINK_LOG_DIR']}/{name}.out", "wb") as output:
        process = subprocess.Popen(
            command, env=os.environ | env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(120)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _await(server: Cluster, path: str, field: str, *processes: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline and all(process.poll() is None for process in processes):
        with contextlib.suppress(OSError, json.JSONDecodeError):  # A history server serves files as it writes them.
            if server.get(path).get(field):
                return
        time.sleep(0.3)
    output = [file.read_text()[-2000:] for file in Path(server.env["FLINK_LOG_DIR"]).glob("*.out")]
    raise RuntimeError("\n".join(["Flink did not start:", *output]))


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
