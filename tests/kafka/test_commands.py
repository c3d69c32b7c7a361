"""The example, `run` and `setup` as an operator uses them, and the report and export of what they leave."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import obsdk
import support
from support import kafka, kafka_runs


@pytest.mark.live
@pytest.mark.extended
def test_the_example(tmp_path):
    support.require("mvn", "apt-get install maven")
    path = f"{Path(support.OBSDK).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run([kafka.EXAMPLE / "run", tmp_path], check=True, env=os.environ | {"PATH": path}, timeout=800)
    (app,) = support.cli_json("analyze", tmp_path)["applications"]
    found = [(f["details"]["reason"], f["details"]["member"]) for f in app["findings"] if f["kind"] == "rebalance"]
    assert ("poll_timeout", "slow-classic") in found
    assert (app["framework"], app["version"]) == ("kafka", kafka.NEWEST)


@pytest.mark.extended
def test_a_broker_set_up_by_hand_shows_a_slow_handler_with_its_own_log_off(tmp_path):
    home = tmp_path / "kafka"
    home.mkdir()
    (home / "libs").symlink_to(Path(kafka.classpath()).parent)
    support.cli("setup", "kafka", "-o", tmp_path / "kit", env={"KAFKA_HOME": str(home)})
    as_kafkas_script_does = [
        "sh",
        "-c",
        '. "$0"; shift; exec java $KAFKA_OPTS "$@"',
        str(tmp_path / "kit/kafka-env.sh"),
    ]
    with kafka.broker(
        tmp_path / "broker",
        prefix=as_kafkas_script_does,
        jvm=[*kafka.SMALL_JVM, "-Dlog.level=OFF"],
        settings={"authorizer.class.name": "SlowAuthorizer"},
        classes=kafka.compiled(*kafka_runs.SOURCES),
    ) as address:
        subprocess.run(kafka.client(tmp_path / "log", kafka_runs.SOURCES, "Scenarios", address, "trickle"), check=True)
    assert not (tmp_path / "broker" / "server.log").read_text()
    (app,) = obsdk.load(tmp_path / "kit" / "capture").analyze().applications
    (slow,) = [f.details for f in app.findings if f.details.get("request") == "Produce"]
    assert slow["phase"] == "local"
    assert 0.25 < slow["total_s"] / slow["requests"] < 1


def test_kafkas_scripts_are_recognised_and_lead_to_its_jars(tmp_path):
    from obsdk_kafka import obsdk_framework

    (tmp_path / "libs").mkdir()
    (tmp_path / "bin").mkdir()
    (jar := tmp_path / "libs" / "kafka-clients.jar").touch()
    framework = obsdk_framework()
    for script in ("kafka-server-start.sh", "connect-distributed.sh", "kafka-run-class"):
        (tmp_path / "bin" / script).touch()
        run = obsdk.Run(command=["nohup", str(tmp_path / "bin" / script)], env={}, directory=tmp_path)
        assert framework.recognise(run)
        assert list(framework.find_jars(run)) == [jar]
    assert not framework.recognise(obsdk.Run(command=["python", "kafka-job.py"], env={}, directory=tmp_path))


@pytest.mark.slow
def test_the_report_has_a_panel_for_each_group_and_for_requests(recorded):
    page = recorded("planted-3").trace().html()
    for title in ("Group billing-classic", "Connector archive", "Lag of the partitions", "Broker request time"):
        assert title in page


def test_every_rebalance_and_restore_is_exported(recorded, tmp_path):
    run = recorded("planted-3")
    run.trace().export(file=tmp_path / "spans.json", all_tasks=True)
    names = [
        span["name"]
        for line in (tmp_path / "spans.json").read_text().splitlines()
        for resource in json.loads(line)["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]
    for kind in ("rebalance", "restore"):
        ((count,),) = run.load().sql("select count(*) from span where kind = ?", kind)
        assert sum(name.startswith(f"{kind} ") for name in names) == count > 0
