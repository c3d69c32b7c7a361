"""The example's consumers against a real broker, on Logback and inside a real Quarkus application."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import obsdk
import support
import toolbox
from support import kafka

pytestmark = [pytest.mark.live, pytest.mark.extended]
BILLING = support.ROOT / "examples" / "kafka" / "Billing.java"
QUARKUS = Path(__file__).with_name("quarkus")


def logback():
    classes = kafka.compiled(BILLING).split(os.pathsep)[0]
    jars = toolbox.maven("ch.qos.logback:logback-classic:1.5.18", f"org.apache.kafka:kafka-clients:{kafka.NEWEST}")
    return ["-cp", f"{classes}{os.pathsep}{jars}/*", "Billing"]


def quarkus():
    def build(directory):
        shutil.copytree(QUARKUS, directory, dirs_exist_ok=True)
        shutil.copy(BILLING, directory / "src" / "main" / "java")
        maven = ["mvn", "-q", "-B", "-Dquarkus.analytics.disabled=true", "compile", "jar:jar", "quarkus:build"]
        subprocess.run(maven, cwd=directory, env=os.environ | {"MAVEN_OPTS": "-XX:TieredStopAtLevel=1"}, check=True)

    sources = [BILLING, *sorted(QUARKUS.rglob("*.*"))]
    built = toolbox.cached(["quarkus", *(source.read_text() for source in sources)], build)
    return ["-jar", built / "target" / "quarkus-app" / "quarkus-run.jar"]


def under_run(directory, options, *arguments):
    return support.cli("run", "-o", directory / "capture", "--", "java", *kafka.SMALL_JVM, *options, *arguments)


def under_setup(directory, options, *arguments):
    support.cli("setup", "kafka", "-o", directory, "--classpath", options[-1])
    script = ["sh", "-c", '. ./kafka-env.sh; exec java $KAFKA_OPTS "$@"', "sh", *kafka.SMALL_JVM]
    return subprocess.run([*script, *options, *arguments], cwd=directory, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(("application", "start"), [(logback, under_run), (quarkus, under_run), (quarkus, under_setup)])
def test_a_slow_consumer_is_found_from_its_own_capture(application, start, tmp_path):
    options = application()
    with kafka.broker(tmp_path / "broker") as address:
        done = start(tmp_path, options, address, "classic")
    losses = int(re.search(r"lost its partitions (\d+) times", done.stdout)[1])
    [app] = obsdk.load(tmp_path / "capture").applications
    [found] = (each.details for each in app.analyze().findings if each.details.get("reason") == "poll_timeout")
    assert (found["member"], found["max_poll_interval_ms"]) == ("slow-classic", 3000)
    assert found["events"] == pytest.approx(losses, abs=1)
    assert app.sql("select count(distinct partition) from kafka_ownership") == [(4,)]
    # Quarkus keeps Kafka's clients at WARN.
    assert ("Successfully joined group" in done.stdout) == (application is logback)
