"""Real Beam, from PyPI and Maven Central, and the commands that run pipelines on it."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "scripts"))
import toolbox  # noqa: E402

VERSION = "2.77.0"
SMALL_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xshare:auto", "-Xmx1g")
_LOG4J = ("org.apache.logging.log4j:log4j-core:2.25.3", "org.apache.logging.log4j:log4j-slf4j2-impl:2.25.3")
# Flink and Spark bring their own logging. Google Cloud is not used, and its Guava clashes with Spark's.
_LEFT_OUT = ("!org.slf4j:*", "!org.apache.beam:beam-sdks-java-extensions-google-cloud-platform-core")
_RUNNERS = {
    "direct": ("direct-java", (f"org.apache.beam:beam-sdks-java-core:{VERSION}", *_LOG4J)),
    "flink": ("flink-1.20", ("!org.apache.flink:*", *_LEFT_OUT)),
    "spark": ("spark-3", _LEFT_OUT),
}


def python() -> str:
    """An interpreter that has Beam, and not obsdk."""
    return str(toolbox.venv(f"apache-beam=={VERSION}") / "bin" / "python")


def classpath(source: Path, runner: str = "direct") -> str:
    """This Java file's classes, Beam and a runner."""
    jars = {
        name: f"{toolbox.maven(f'org.apache.beam:beam-runners-{artifact}:{VERSION}', *others)}/*"
        for name, (artifact, others) in _RUNNERS.items()
        if name in ("direct", runner)
    }

    def build(directory: Path) -> None:
        javac = ["javac", *(f"-J{flag}" for flag in SMALL_JVM), "-proc:none", "-nowarn"]
        subprocess.run([*javac, "-cp", jars["direct"], "-d", directory, source], check=True)

    return f"{toolbox.cached(['beam-classes', VERSION, source.read_text()], build)}{os.pathsep}{jars[runner]}"


def flink_jar(source: Path, jar: Path) -> Path:
    """Write a jar for `flink run`, with Beam and its runner inside."""
    classes, libraries = classpath(source, "flink").split(os.pathsep)
    with zipfile.ZipFile(jar, "w") as archive:
        archive.writestr("META-INF/MANIFEST.MF", f"Manifest-Version: 1.0\nMain-Class: {source.stem}\n")
        for file in (*Path(classes).glob("*.class"), *Path(libraries).parent.glob("*.jar")):
            archive.write(file, f"lib/{file.name}" if file.suffix == ".jar" else file.name)
    return jar
