"""Real Spark: 4.3 from this environment, and 3.5 from the toolbox."""

import os
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import toolbox
from support import OBSDK, require

LOCAL = "local[2]"
CLUSTER = "local-cluster[2,1,1024]"
"""Two executor JVMs of one core each."""
LIGHT_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xshare:auto"


@dataclass(frozen=True)
class Spark:
    python: Path
    home: Path

    @property
    def jars(self):
        return self.home / "jars"

    def env(self, directory):
        """The environment of a Spark that keeps its files in `directory` and listens on loopback."""
        return os.environ | {
            "PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}",
            "SPARK_HOME": str(self.home),
            "SPARK_SCALA_VERSION": next(self.jars.glob("spark-core_*")).name.split("_")[1].split("-")[0],
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "localhost",
            "SPARK_LOCAL_DIRS": str(directory),
            "SPARK_WORKER_DIR": str(directory),
            "PYSPARK_PYTHON": str(self.python),
        }

    def command(self, job, *arguments, master=LOCAL, conf=None, event_log=None, light=True, options=()):
        """A spark-submit command line. `event_log` is a directory for one plain file."""
        settings = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": 4, "spark.executor.memory": "512m"}
        if light:
            settings |= {"spark.driver.extraJavaOptions": LIGHT_JVM, "spark.executor.extraJavaOptions": LIGHT_JVM}
        if event_log:
            Path(event_log).mkdir(parents=True, exist_ok=True)
            settings |= {
                "spark.eventLog.enabled": "true",
                "spark.eventLog.dir": Path(event_log).resolve().as_uri(),
                "spark.eventLog.compress": "false",
                "spark.eventLog.rolling.enabled": "false",
            }
        flags = [part for name, value in (settings | (conf or {})).items() for part in ("--conf", f"{name}={value}")]
        return [*map(str, (self.home / "bin" / "spark-submit", "--master", master, *flags, *options, job, *arguments))]

    def submit(self, job, *arguments, directory, capture=None, run_options=(), env=None, expect=0, **options):
        """Run a job to its end in `directory`; with `capture`, under `obsdk run -o CAPTURE RUN_OPTIONS`."""
        command = self.command(job, *arguments, **options)
        if capture:
            command = [OBSDK, "run", "-o", str(capture), *run_options, "--", *command]
        Path(directory).mkdir(parents=True, exist_ok=True)
        done = subprocess.run(
            command,
            cwd=directory,
            env=self.env(directory) | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=800,
        )
        assert done.returncode == expect, f"exit {done.returncode}: {done.stderr[-6000:]}{done.stdout[-2000:]}"
        return done


def spark(version="4.3", packages=()):
    """The installation of Spark "4.3" or "3.5", or of any full PySpark version. `packages` are installed beside it."""
    require("java", "apt-get install default-jdk-headless")
    full = {"3.5": "3.5.7", "4.3": metadata.version("pyspark")}.get(version, version)
    prefix = Path(sys.prefix) if version == "4.3" and not packages else toolbox.venv(f"pyspark=={full}", *packages)
    return Spark(prefix / "bin" / "python", next(prefix.glob("lib/python*/site-packages/pyspark")))


def kafka_connector():
    """The options of spark-submit that give Spark 4.3 its Kafka source and sink."""
    connector = toolbox.maven("org.apache.spark:spark-sql-kafka-0-10_2.13:4.3.0")
    wanted = ("spark-*kafka*.jar", "kafka-clients*.jar", "commons-pool2*.jar")
    return ["--jars", ",".join(str(jar) for pattern in wanted for jar in connector.glob(pattern))]
