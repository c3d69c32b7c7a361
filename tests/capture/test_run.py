"""`run`, `setup` and `doctor`, and Python's spans, with no JVM."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap

import click
import pytest

import obsdk
import support
from obsdk._plugins import Plugins
from obsdk_spark import launch as spark_launch
from support.capture import gaps, read_logs


def test_the_exit_code_and_the_streams_pass_through(tmp_path):
    done = support.cli("run", "-o", tmp_path, "sh", "-c", "cat; echo $0 >&2; exit 7", "--help", input="in", expect=7)
    assert done.stdout == "in" and done.stderr.startswith("--help\n")
    assert "nothing was captured" in done.stderr and "--framework" in done.stderr


@pytest.mark.parametrize(("trap", "code"), [("trap 'exit 9' TERM;", 9), ("", -signal.SIGTERM)])
def test_a_signal_reaches_the_command(trap, code, tmp_path):
    command = [
        support.OBSDK,
        "run",
        "-o",
        tmp_path,
        "--",
        "sh",
        "-c",
        f"{trap} echo ready; while sleep 0.05; do :; done",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(timeout=120) == code


@pytest.mark.parametrize(
    ("command", "options", "complaint"),
    [
        ([], {}, "no command"),
        (["no-such-program"], {}, "no such command"),
        (["true"], {"frameworks": ["sparc"]}, "choose from .*spark"),
        (["true"], {"classpath": ["/no/such.jar"]}, "nothing there"),
        (["true"], {"profil": True}, "no plugin has the option profil"),
    ],
)
def test_bad_usage_starts_nothing(command, options, complaint, tmp_path):
    with pytest.raises(obsdk.InputError, match=complaint):
        obsdk.run(command, tmp_path / "capture", **options)
    assert not (tmp_path / "capture").exists()


def test_each_runs_exit_status_is_kept_with_its_processes(tmp_path):
    for code in (0, 3):
        script = f"import obsdk; obsdk.record_event('step', {code}); exit({code})"
        assert obsdk.run([sys.executable, "-c", script], tmp_path) == code
    assert [(log.events("step")[0].data, log.exit_code) for log in read_logs(tmp_path)] == [(0, 0), (3, 3)]


def test_an_unusable_directory_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(obsdk.InputError, match="cannot be written"):
        obsdk.run(["true"], tmp_path / "file")


def test_a_plugin_records_beside_the_command(tmp_path):
    steps = []

    @contextlib.contextmanager
    def record(run):
        steps.append("before")
        yield
        steps.append((run.directory / "pid").read_text().strip())

    def prepare(run):
        run.env["NAME"] = run.options["name"]
        run.on_start.append(lambda pid: steps.append(str(pid)))

    class Plugin:
        @obsdk.hookimpl
        def obsdk_record(self):
            check = obsdk.Check("mine", False, "absent", "install it")
            return obsdk.Recorder(
                options=[click.Option(["--name"])], prepare=prepare, record=record, check=lambda: [check]
            )

    assert obsdk.run(["sh", "-c", 'echo $$ > "$OBSDK_OUTPUT/$NAME"'], tmp_path, plugins=[Plugin()], name="pid") == 0
    assert steps == ["before", steps[1], steps[1]]


@pytest.mark.slow
def test_doctor_names_the_fix_for_what_is_missing(tmp_path):
    checks = {
        check["name"]: check for check in support.cli_json("doctor", env={"PATH": str(tmp_path), "JAVA_HOME": ""})
    }
    assert not checks["Java compiler"]["works"] and "apt-get install" in checks["Java compiler"]["remedy"]
    assert checks["OS thread ids"]["works"] == os.path.exists("/proc/thread-self")


def injected(tmp_path, *command, defaults="", **options):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf" / "spark-defaults.conf").write_text(defaults)
    env = {"SPARK_SUBMIT_OPTS": "-Da=b", "PATH": str(tmp_path)}
    run = obsdk.Run(command=list(command), env=env, directory=tmp_path, options=options, settings={"run": "R"})
    run.classpath, run.warn = [tmp_path / "jars" / "spark-core.jar"], run.instruct
    spark_launch.inject(run)
    return run


def test_spark_in_client_mode_keeps_its_command_line(tmp_path):
    run = injected(tmp_path, "spark-submit", "--master", "yarn", "job.py", "--deploy-mode", "cluster")
    assert run.command[1:] == ["--master", "yarn", "job.py", "--deploy-mode", "cluster"]
    assert run.env["SPARK_SUBMIT_OPTS"] == f"-Da=b -javaagent:{run.jar}"


@pytest.mark.parametrize(
    ("command", "defaults", "cause"),
    [
        ("spark-submit --conf spark.submit.deployMode=cluster", "spark.master=k8s\\://api", "pods reach this host"),
        ("spark-submit --master=spark://a:1 --supervise", "spark.submit.deployMode cluster", "supervised driver"),
        ("spark-submit --master spark://a:1 --deploy-mode cluster", "spark.master.rest.enabled true", "does not wait"),
        ("spark-submit --master spark://a:1 --deploy-mode cluster", "spark.authenticate true", "unencrypted"),
        (
            "spark-submit --master k8s://a --deploy-mode cluster",
            "spark.obsdk.output s3a://b",
            "s3a://b cannot be written",
        ),
        ("docker exec edge spark-submit --master yarn --deploy-mode cluster", "", "docker runs spark-submit"),
    ],
)
def test_a_driver_that_cannot_get_the_jar_is_refused(command, defaults, cause, tmp_path):
    with pytest.raises(obsdk.InputError, match=f"nothing was submitted.*{cause}.*obsdk setup spark"):
        injected(tmp_path, *command.split(), "job.jar", defaults=defaults)


@pytest.mark.parametrize("master", ["yarn", "spark://a:7077", "k8s://a"])
@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_kernel_recording_is_refused_where_a_cluster_starts_the_executors(master, mode, tmp_path):
    with pytest.raises(obsdk.InputError, match=r"nothing was submitted: --kernel records only"):
        injected(tmp_path, "spark-submit", "--master", master, "--deploy-mode", mode, "job.jar", kernel=True)


def test_a_properties_file_adds_to_the_defaults_when_spark_is_told_to_load_both(tmp_path):
    (tmp_path / "own").write_text("spark.master k8s://api\nspark.kubernetes.file.upload.path s3a://bucket")
    flags = ["--deploy-mode", "cluster", "--load-spark-defaults", "--properties-file", f"{tmp_path}/own"]
    run = injected(tmp_path, "spark-submit", *flags, "job.jar", defaults="spark.jars a.jar\nspark.obsdk.output /mnt")
    assert run.command[6:8] == ["--jars", f"a.jar,{run.jar}"]
    assert run.command[-2:] == ["spark.obsdk.output=/mnt", "job.jar"]
    assert "sends the capture to /mnt" in run.instructions[0]


def test_a_submit_that_does_not_wait_says_where_its_capture_stays(tmp_path):
    defaults = "spark.master yarn\nspark.yarn.submit.waitAppCompletion false"
    run = injected(tmp_path, "spark-submit", "--deploy-mode", "cluster", "job.jar", defaults=defaults)
    assert run.command[-2] == "spark.obsdk.output=event-log" and "beside the event log" in run.instructions[0]


@pytest.mark.parametrize("framework", ["kafka", "flink"])
def test_a_jvm_gets_the_agent_only_if_the_jar_is_there(framework, tmp_path):
    run = obsdk.Run(command=[], env={}, directory=tmp_path)
    next(f for f in Plugins().call("obsdk_framework") if f.name == framework).setup(run)
    script, output = "KAFKA_OPTS=-Down; . ./kafka-env.sh; echo $KAFKA_OPTS", tmp_path / "capture"
    if framework == "flink":
        output = "log-dir"
        script = "eval echo -Down " + (tmp_path / "standalone.yaml").read_text().splitlines()[0].split(": ")[1]
    options = ["-Down", f"-javaagent:{run.jar}", f"-Dobsdk.output={output}"]
    assert subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True).split() == options[::2]
    run.jar.touch()
    assert subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True).split() == options


def test_spark_in_cluster_mode_keeps_the_users_jars_and_plugins(tmp_path):
    defaults = "# site\r\nspark.submit.deployMode cluster\r\nspark.plugins.defaultList = a.B,\\\n  c.D\n"
    defaults += "spark.master yarn"
    run = injected(tmp_path, "spark-submit", "--verbose", "--jars=u.jar", "job.jar", "--jars", "x", defaults=defaults)
    assert run.command[3:] == [
        *("--jars", f"u.jar,{run.jar}"),
        *("--conf", "spark.plugins.defaultList=a.B,c.D,obsdk.spark.CapturePlugin"),
        *("--conf", "spark.obsdk.run=R", "--conf", "spark.obsdk.output=event-log"),
        *("--conf", "spark.obsdk.via=.sparkStaging/obsdk_R"),
        *("job.jar", "--jars", "x"),
    ]


def python(code, directory, **env):
    source = "import logging, os, threading, time, obsdk\n" + textwrap.dedent(code)
    environment = os.environ | ({"OBSDK_OUTPUT": str(directory)} if directory else {}) | env
    done = subprocess.run([sys.executable, "-c", source], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_python_spans_nest_fail_and_know_their_threads(tmp_path):
    said = python(
        """
        log = logging.getLogger("job")
        log.addHandler(obsdk.SpanHandler())
        @obsdk.span("elsewhere")
        def other():
            print(threading.get_native_id())
        with obsdk.span("outer", table="orders", password="hunter2"):
            thread = threading.Thread(target=other); thread.start(); thread.join()
            log.warning("step %d", 1, extra={"obsdk": "begin"})
            time.sleep(0.2)
            log.warning("step %d", 1, extra={"obsdk": "end"})
            log.warning("never begun", extra={"obsdk": "end"})
            try:
                with obsdk.span("failing"):
                    raise KeyError("k")
            except KeyError:
                print(os.getpid())
        """,
        tmp_path,
    )
    other, main = map(int, said.split())
    trace = obsdk.load(tmp_path)
    [app] = trace.applications
    assert app.sql(
        "select s.name, parent.kind, s.status, s.error, os_tid from span s join span parent on parent.id = s.parent_id "
        "join thread on thread.id = s.thread_id order by s.start_ns"
    ) == [
        ("outer", "application", "succeeded", None, main),
        ("elsewhere", "application", "succeeded", None, other),
        ("step 1", "user", "succeeded", None, main),
        ("failing", "user", "failed", "KeyError: 'k'", main),
    ]
    outer = json.loads(app.sql("select attributes from span where name = 'outer'")[0][0])
    assert (outer["table"], outer["password"]) == ("orders", "[redacted]")
    assert outer["obsdk.blocked_ns"] > 150e6
    assert gaps(trace)["unpaired_span"] == 1


@pytest.mark.slow
def test_a_decorated_generator_or_coroutine_is_timed_to_its_last_step_and_can_be_sent_to_a_worker(tmp_path):
    code = """
        import asyncio, pickle
        from pyspark import cloudpickle
        @obsdk.span("rows")
        def rows():
            time.sleep(0.02)
            yield 1
        @obsdk.span("fetch")
        async def fetch():
            time.sleep(0.02)
            return 2
        print(*pickle.loads(cloudpickle.dumps(rows))(), asyncio.run(fetch()))
        """
    assert python(code, tmp_path) == "1 2\n"
    spans = obsdk.load(tmp_path).applications[0].sql("select name, end_ns - start_ns from span where kind = 'user'")
    assert {name for name, ns in spans if ns >= 20e6} == {"rows", "fetch"}


def test_a_decorated_async_generator_is_timed_to_its_last_step_and_behaves_as_before(tmp_path):
    code = """
        import asyncio
        from pyspark import cloudpickle
        async def rows():
            try:
                time.sleep(0.02)
                print((yield 1))
                yield 2
            except KeyError:
                yield "caught"
            finally:
                await asyncio.sleep(0)
                print("closed")
        async def use(rows):
            global unfinished
            asyncio.get_running_loop().set_exception_handler(lambda loop, context: print(context))
            print([row async for row in rows()])
            steered = rows()
            print(await steered.asend(None), await steered.asend("sent"), await steered.athrow(KeyError()))
            await steered.aclose()
            unfinished = rows()
            print(await unfinished.asend(None))
        asyncio.run(use(rows))
        asyncio.run(use(cloudpickle.loads(cloudpickle.dumps(obsdk.span("rows")(rows)))))
        """
    assert python(code, tmp_path) == "None\nclosed\n[1, 2]\nsent\n1 2 caught\nclosed\n1\nclosed\n" * 2
    spans = obsdk.load(tmp_path).applications[0].sql("select end_ns - start_ns from span where kind = 'user'")
    assert [ns >= 20e6 for (ns,) in spans] == [True] * 3


def user_spans(directory):
    """Each one's name, parent, status and whether it has a thread's counters, in order of their ends."""
    [app] = obsdk.load(directory).applications
    return app.sql(
        "select s.name, if(parent.kind = 'user', parent.name, null), s.status, "
        "s.thread_id is not null or s.id in (select subject_id from measure) "
        "from span s join span parent on parent.id = s.parent_id where s.kind = 'user' order by s.end_ns"
    )


@pytest.mark.parametrize("decorated", [True, False])
def test_overlapping_calls_keep_their_own_ends_and_children(tmp_path, decorated):
    code = f"""
        import asyncio
        span = obsdk.span("fetch")
        def parse(first):
            with obsdk.span("parse"):
                if first:
                    raise ValueError
        async def work(first):
            await asyncio.sleep(0)
            parse(first)
        async def block(first):
            with span:
                await work(first)
        fetch = span(work) if {decorated} else block
        @obsdk.span("all")
        async def main():
            await asyncio.gather(fetch(True), fetch(False), return_exceptions=True)
        asyncio.run(main())
        """
    python(code, tmp_path)
    assert user_spans(tmp_path) == [
        ("parse", "fetch", "failed", True),
        ("fetch", "all", "failed", False),
        ("parse", "fetch", "succeeded", True),
        ("fetch", "all", "succeeded", False),
        ("all", None, "succeeded", False),
    ]
    [app] = obsdk.load(tmp_path).applications
    assert app.sql(
        "select s.status, child.status from span s join span child on child.parent_id = s.id "
        "where s.name = 'fetch' order by s.start_ns"
    ) == [("failed", "failed"), ("succeeded", "succeeded")]


def test_a_generator_takes_neither_its_consumers_spans_nor_its_counters(tmp_path):
    code = """
        @obsdk.span("read")
        def read():
            yield 1
        with obsdk.span("copy"):
            for row in read():
                with obsdk.span("write"):
                    pass
        """
    python(code, tmp_path)
    assert user_spans(tmp_path) == [
        ("write", "copy", "succeeded", True),
        ("read", "copy", "succeeded", False),
        ("copy", None, "succeeded", True),
    ]


def test_python_records_never_raise_and_stay_under_the_cap(tmp_path):
    code = """
        loop = []; loop.append(loop)
        obsdk.record_event("loop", loop)
        for n in range(2000):
            obsdk.record_event("step", {"n": n, "odd": [float("nan"), b"x", "\\ud800"]})
        """
    assert python(code, None) == python(code, "/dev/null/nowhere") == ""
    python(code, tmp_path, OBSDK_MAX_BYTES="80000")
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 84_000
    steps = read_logs(tmp_path)[0].events("step")
    assert (steps[0].data["n"], steps[-1].data) == (0, {"n": 1999, "odd": [None, "b'x'", "?"]})


def test_a_forked_python_process_has_a_capture_of_its_own(tmp_path):
    code = """
        obsdk.record_event("parent")
        if os.fork() == 0:
            obsdk.record_event("child", os.getpid())
            os._exit(0)
        os.wait()
        """
    (tmp_path / "output").write_text(python(code, "stdout"))
    parent, child = read_logs(tmp_path / "output")
    assert child.records[0].data == child.pid == child.records[0].thread.os_tid != parent.pid
