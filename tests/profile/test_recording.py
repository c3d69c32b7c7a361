"""`obsdk run --profile` on real Spark and Flink."""

import os
import platform
import shutil
import subprocess
import zipfile

import pytest

import obsdk
import obsdk_profile
import support
from obsdk_profile.record import async_profiler as _async_profiler
from support import browser, flink, jfr, spark

JOBS = jfr.PROFILE_TESTS / "jobs"
FAST = ["--profile-interval", "10"]
VERTICES = {"Hot.red": {"operator": "Red"}, "Hot.blue": {"operator": "Blue"}}
pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def hot_classes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classes")
    javac = support.require("javac", "apt-get install default-jdk-headless")
    sources = [JOBS / f"{name}.java" for name in ("Hot", "Bare", "Terminated", "AlreadyRecording", "RecordsLater")]
    subprocess.run([javac, "-d", directory, *sources], check=True)
    return directory


def run_spark(directory, classes, options, *arguments, version="4.3", conf=None, **more):
    conf = {f"spark.{role}.extraClassPath": classes for role in ("driver", "executor")} | (conf or {})
    capture, job = directory / "capture", JOBS / "two_stages.py"
    spark.spark(version).submit(
        job, *arguments, directory=directory, capture=capture, run_options=options, conf=conf, **more
    )
    return obsdk.load(capture)


@pytest.fixture(scope="module")
def jfr_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("jfr")


@pytest.fixture(scope="module")
def under_jfr(jfr_directory, hot_classes):
    """With an executor JVM of its own, and Python workers."""
    flags = f"{spark.LIGHT_JVM} -Xlog:redefine+class+nmethod=debug:file={jfr_directory}/redefined.log"
    conf = {"spark.driver.extraJavaOptions": flags}
    return run_spark(jfr_directory, hot_classes, FAST, "python", master="local-cluster[1,2,1024]", conf=conf)


@pytest.fixture(scope="module")
def under_async(tmp_path_factory, hot_classes):
    """With every kind of event, and only from the second stage on."""
    support.require("mvn", "apt-get install maven")
    options = [*FAST, "--profiler", "async", "--profile-events", "cpu,wall,alloc,lock", "--profile-stages", "1,2"]
    return run_spark(tmp_path_factory.mktemp("async"), hot_classes, options)


def samples_in(profile, method):
    return sum(m.total for m in profile.methods() if m.name.startswith(method))


def stage_of(trace, job):
    query = "select s.key from span s join span j on j.id = s.parent_id where s.kind = 'stage' and j.name = ?"
    (row,) = trace.query(query, job)
    return row["key"]


def assert_each_on_its_own_stage(trace, stages):
    whole = obsdk_profile.profile(trace)
    for method, stage in stages.items():
        planted, own = samples_in(whole, method), samples_in(obsdk_profile.profile(trace, **stage), method)
        print(f"{method}: {own} of {planted} samples on its stage")
        assert planted >= 20
        assert own >= 0.99 * planted


@pytest.mark.parametrize("run", ["under_jfr", "under_async"])
def test_concurrent_stages_each_get_their_own_samples(run, request):
    trace = request.getfixturevalue(run)
    keys = {f"Hot.{job}": stage_of(trace, job) for job in ("red", "blue")}
    red, blue = (trace.query("from span where kind = 'stage' and key = ?", key)[0] for key in keys.values())
    assert max(red["start_ns"], blue["start_ns"]) < min(red["end_ns"], blue["end_ns"])
    assert_each_on_its_own_stage(trace, {method: {"stage": key} for method, key in keys.items()})
    assert obsdk_profile.profile(trace, stage=keys["Hot.red"]).coverage > 0.1
    assert not {gap.code for gap in trace.applications[0].gaps} & {"profile_failed", "profile_not_tied"}


def test_the_executors_profile_and_gauges_come_home(under_jfr):
    recorded = "select distinct role from recording r join process p on p.id = process_id where profiler = 'jfr'"
    assert {row["role"] for row in under_jfr.query(recorded)} == {"driver", "executor"}
    names = {row["name"] for row in under_jfr.query("select distinct name from jvm_gauge")}
    assert names >= {"heap.total.used", "nonheap.metaspace.used", "gc.Copy.runtime", "loaded-class-count", "cpu.jvm"}
    assert under_jfr.query("select max(len(frames)) deepest from stack")[0]["deepest"] > 64


def test_the_critical_path_is_a_part_of_the_whole(under_jfr):
    on_path, whole = obsdk_profile.profile(under_jfr, critical_path=True), obsdk_profile.profile(under_jfr)
    assert 0 < samples_in(on_path, "Hot.burn") < samples_in(whole, "Hot.burn")


def test_python_workers_stacks_are_in_their_stage(under_jfr):
    if any(gap.code == "profile_python_not_covered" for gap in under_jfr.applications[0].gaps):
        support.missing("a py-spy that may trace", "pip install py-spy, and sysctl kernel.yama.ptrace_scope=0")
    stage = stage_of(under_jfr, "python")
    cpu, wall = (obsdk_profile.profile(under_jfr, stage=stage, kind=kind) for kind in ("cpu", "wall"))
    assert samples_in(cpu, "python_hot (two_stages.py)") > 30
    assert samples_in(cpu, "python_nap") < samples_in(wall, "python_nap") / 2
    assert samples_in(obsdk_profile.profile(under_jfr, stage=stage_of(under_jfr, "red")), "python_hot") == 0


def test_the_stage_filter_samples_nothing_before_its_stages(under_async):
    assert samples_in(obsdk_profile.profile(under_async), "Hot.green") == 0
    assert "1,2" in " ".join(obsdk_profile.profile(under_async, stage=0).notes)


def test_async_profiler_records_every_kind(under_async):
    assert (
        samples_in(obsdk_profile.profile(under_async, kind="wall", stage=stage_of(under_async, "red")), "Hot.red") > 20
    )
    assert obsdk_profile.profile(under_async, kind="alloc").total > 0


def test_stages_in_the_report_link_to_their_flame_graphs(under_jfr, tmp_path):
    (tmp_path / "report.html").write_text(under_jfr.html())
    with browser.chromium() as chromium, browser.visit(chromium, tmp_path / "report.html") as page:
        page.wait_for_selector("body[data-ready]")
        stage = f"stage {stage_of(under_jfr, 'red')}"
        page.locator("#run-stages tr", has_text=f"{stage}:").get_by_role("link", name="Flame graph").click()
        page.locator("[data-widget=flame] option:checked", has_text=f"{stage},").wait_for(state="attached")
        page.locator(".frame[name='Hot.red']").first.wait_for()
        assert page.locator(".frame[name='Hot.blue']").count() == 0


def run_flink(directory, options, jvm_options=()):
    sources = [JOBS / "TwoVertices.java", JOBS / "Hot.java"]
    job = flink.local_job(directory / "flink", sources, "TwoVertices", jvm=[*flink.SMALL_JVM, *jvm_options])
    support.cli("run", "-o", directory / "capture", *options, "--", *job.command, env=job.env)
    return directory / "capture"


@pytest.mark.parametrize("profiler", ["jfr", pytest.param("async", marks=pytest.mark.extended)])
def test_flink_vertices_each_get_their_own_samples(profiler, tmp_path):
    trace = obsdk.load(run_flink(tmp_path, [*FAST, "--profiler", profiler]))
    assert_each_on_its_own_stage(trace, VERTICES)
    assert samples_in(obsdk_profile.profile(trace, operator="Red"), "Hot.blue") == 0


@pytest.mark.extended
def test_a_users_own_recording_is_cut_by_the_capture_of_its_run(tmp_path):
    capture = run_flink(tmp_path, [], [f"-XX:StartFlightRecording=filename={tmp_path / 'own.jfr'}"])
    assert_each_on_its_own_stage(obsdk.load(capture, tmp_path / "own.jfr"), VERTICES)


@pytest.mark.extended
def test_a_users_own_library_and_start_options(tmp_path):
    support.require("mvn", "apt-get install maven")
    build = f"linux-{'x64' if platform.machine() == 'x86_64' else 'arm64'}/libasyncProfiler.so"
    library = shutil.copy(_async_profiler.libraries()[build], tmp_path / "my profiler.so")
    options = ["--profile-library", library, "--profile-options", "event=itimer,interval=7ms"]
    trace = obsdk.load(run_flink(tmp_path, options))
    assert_each_on_its_own_stage(trace, VERTICES)
    assert trace.query("select distinct weight from sample where kind = 'cpu'") == [{"weight": 7_000_000}]
    with zipfile.ZipFile(next((tmp_path / "capture").rglob("obsdk*.jar"))) as jar:
        assert not any(name.endswith(".so") for name in jar.namelist())


@pytest.mark.extended
def test_jfrs_stage_filter_on_spark_3(tmp_path, hot_classes):
    trace = run_spark(tmp_path, hot_classes, [*FAST, "--profile-stages", "1,2"], version="3.5")
    assert samples_in(obsdk_profile.profile(trace), "Hot.green") == 0
    assert_each_on_its_own_stage(trace, {f"Hot.{job}": {"stage": stage_of(trace, job)} for job in ("red", "blue")})


def test_starting_jfr_does_not_discard_the_drivers_compiled_code(under_jfr, jfr_directory):
    """JDK 17 does, unless an agent may retransform classes."""
    assert "Marked all nmethods" not in (jfr_directory / "redefined.log").read_text()


@pytest.mark.parametrize("version", [17, 25])
def test_jfrs_start_spares_the_compiler_and_prints_nothing(version, hot_classes, tmp_path):
    temporary = tmp_path / "a = b"
    temporary.mkdir()
    java = [jfr.jdk(version) / "java", f"-Djava.io.tmpdir={temporary}", "-cp", hot_classes]
    run = ["run", "-o", tmp_path / "capture", "--framework", "spark", *FAST, "--"]
    done = support.cli(*run, *java, "Bare", tmp_path / "directives", env=spark.spark().env(tmp_path))
    assert done.stdout == "done\n"
    assert "jdk/internal/org/objectweb/asm/*.*" in (tmp_path / "directives").read_text()
    assert samples_in(obsdk_profile.profile(obsdk.load(tmp_path / "capture")), "Hot.red") > 20
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize(("own", "is_profiled"), [("keep", False), ("close", True)])
def test_a_jvm_that_used_jfr_first_neither_crashes_nor_leaks_its_environment(own, is_profiled, hot_classes, tmp_path):
    capture, env = tmp_path / "capture", spark.spark().env(tmp_path) | {"TOKEN": "hunter2"}
    command = [support.OBSDK, "run", "-o", capture, "--framework", "spark", *FAST, "--", jfr.jdk(17) / "java"]
    command += ["-XX:TieredStopAtLevel=1", "-cp", hot_classes, "AlreadyRecording", own]
    event = b"profile.file" if is_profiled else b"profile.problem"
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        support.wait_for(lambda: any(event in path.read_bytes() for path in capture.glob("*.jsonl")), "it", timeout=600)
        assert b"Stack depth: 64" in job.communicate(b"\n")[0]
    assert job.returncode == 0
    assert [b"hunter2" in path.read_bytes() for path in capture.rglob("*.jfr")] == [False] * is_profiled


@pytest.mark.parametrize("version", [17, pytest.param(25, marks=pytest.mark.extended)])
def test_recordings_that_start_later_leak_nothing_and_the_profile_resumes(version, hot_classes, tmp_path):
    capture, env = tmp_path / "capture", spark.spark().env(tmp_path) | {"TOKEN": "hunter2"}
    command = [support.OBSDK, "run", "-o", capture, "--framework", "spark", *FAST, "--", jfr.jdk(version) / "java"]
    command += ["-XX:TieredStopAtLevel=1", "-Dobsdk.profile.file_seconds=1", "-cp", hot_classes, "RecordsLater"]
    subprocess.run(command, cwd=tmp_path, env=env, check=True, timeout=600)
    assert b"hunter2" in (tmp_path / "own.jfr").read_bytes()
    assert [path.name for path in capture.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []
    trace = obsdk.load(capture)
    assert samples_in(obsdk_profile.profile(trace), "Hot.red") > 0
    codes = {gap.code for gap in trace.applications[0].gaps}
    assert codes & {"profile_paused", "profile_failed", "profile_file_missing"} == {"profile_paused"}


def test_a_jvm_that_is_told_to_exit_while_it_ends_its_profile_keeps_it(hot_classes, tmp_path):
    run = ["run", "-o", tmp_path / "capture", "--framework", "spark", *FAST, "--"]
    on_one_core = ["taskset", "-c", min(os.sched_getaffinity(0)), "java", "-cp", hot_classes]
    assert support.cli(*run, *on_one_core, "Terminated", env=spark.spark().env(tmp_path)).stdout == ""
    assert samples_in(obsdk_profile.profile(obsdk.load(tmp_path / "capture")), "Hot.red") > 0


def test_setup_carries_async_profiler_for_both_processors(tmp_path):
    support.require("mvn", "apt-get install maven")
    done = support.cli("setup", "spark", "-o", tmp_path, "--profiler", "async", env=spark.spark().env(tmp_path))
    assert "py-spy" in done.stdout
    with zipfile.ZipFile(tmp_path / "obsdk.jar") as jar:
        machines = [jar.read(f"obsdk/profile/linux-{name}/libasyncProfiler.so")[18] for name in ("x64", "arm64")]
    assert machines == [62, 183]  # ELF's numbers for them


@pytest.mark.extended
def test_the_workloads_example_finds_each_workloads_work(tmp_path):
    command = [support.ROOT / "examples" / "spark-workloads" / "run", tmp_path / "capture", "--scale", "0.5"]
    subprocess.run(command, cwd=tmp_path, env=spark.spark().env(tmp_path), check=True)
    trace = obsdk.load(tmp_path / "capture")
    assert samples_in(obsdk_profile.profile(trace, span="sleep", kind="wall"), "java.lang.Thread.sleep") > 20
    for workload, word in (("sort", "Sorter"), ("terasort", "Sorter"), ("wordcount", "split")):
        assert any(word in method.name for method in obsdk_profile.profile(trace, span=workload).methods())
