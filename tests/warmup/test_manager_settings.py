"""How `run` and `setup` turn the warm-up manager on, and what they do where it does not fit."""

import sys
import zipfile

import pytest

import obsdk
from support import scale_out
from support.spark import CLUSTER, spark

ENABLED = "warm_up.enabled"


def test_another_framework_is_told_what_it_can_have(tmp_path):
    warnings = []
    assert (
        obsdk.run([sys.executable, "-c", ""], tmp_path, frameworks=["storm"], warm_up=True, warn=warnings.append) == 0
    )
    assert "--warm-up is for Spark alone" in warnings[0]


def test_a_wrong_choice_of_code_is_refused(tmp_path):
    with pytest.raises(obsdk.InputError, match="give none, udfs or all"):
        obsdk.run([sys.executable, "-c", ""], tmp_path, frameworks=["spark"], warm_up_code="yes")


@pytest.mark.live
def test_setup_offers_it_and_turns_it_on_when_asked(tmp_path):
    jars = [spark().jars]
    assert f"    spark.obsdk.{ENABLED} true\n" in obsdk.setup("spark", tmp_path, classpath=jars)
    assert f"{ENABLED}=true".encode() not in zipfile.ZipFile(tmp_path / "obsdk.jar").read("obsdk/capture.properties")
    obsdk.setup("spark", tmp_path, classpath=jars, warm_up=True)
    assert f"{ENABLED}=true".encode() in zipfile.ZipFile(tmp_path / "obsdk.jar").read("obsdk/capture.properties")


@pytest.mark.live
def test_where_it_does_not_compile_the_capture_is_still_built(tmp_path):
    jars, warnings = [jar for jar in spark().jars.iterdir() if "objenesis" not in jar.name], []
    assert ENABLED not in obsdk.setup("spark", tmp_path, classpath=jars, warm_up=True, warn=warnings.append)
    assert "objenesis" in warnings[0] and "executors will join cold" in warnings[1]
    assert "obsdk/spark/CapturePlugin.class" in zipfile.ZipFile(tmp_path / "obsdk.jar").namelist()


@pytest.mark.live
@pytest.mark.extended
def test_scaling_warms_no_executor_where_warm_up_is_turned_off(tmp_path):
    conf = {f"spark.obsdk.{ENABLED}": "false"}
    run = scale_out.run(spark(), tmp_path, "jvm", "batches=1", "add", run_options=["--scaling"], conf=conf)
    assert (run.warm_ups["1"]["state"], run.warm_ups["1"]["taskCount"]) == ("skipped", 0)


@pytest.mark.live
@pytest.mark.extended
def test_the_one_setting_from_setup_is_enough(tmp_path):
    obsdk.setup("spark", tmp_path / "setup", classpath=[spark().jars])
    conf = scale_out.ONE_EXECUTOR_AT_FIRST | {
        "spark.driver.defaultExtraClassPath": tmp_path / "setup" / "obsdk.jar",
        "spark.obsdk.output": tmp_path / "capture",
        f"spark.obsdk.{ENABLED}": "true",
    }
    steps = ("jvm", "batches=2", "add")
    options = {"directory": tmp_path, "master": CLUSTER, "event_log": tmp_path / "events"}
    done = spark().submit(scale_out.JOB, tmp_path, *steps, conf=conf | {"spark.obsdk.warm_up.timeout": "1m"}, **options)
    assert scale_out.Run(tmp_path, done.stderr).warm_ups["1"]["state"] == "warm"
