"""Flink's own scripts on hosts with their own processes, network, disk and clock, set up as `obsdk setup` says."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import obsdk
import support
import toolbox
from support import OBSDK, ROOT, beam, clusters, flink
from support.clusters import assert_clocks_are_corrected, gaps
from support.kubernetes import SERVER, TOKEN
from support.storm import LOOPBACK

pytestmark = pytest.mark.live
extended = pytest.mark.extended
EXAMPLE = ROOT / "examples" / "flink-cluster"
STORE = "s3://logs/flink"
S3 = {"s3.endpoint": "http://master:8333", "s3.path.style.access": "true"}
S3 |= {"s3.access-key": "tester", "s3.secret-key": "hunter2hunter2"}
AWS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "hunter2hunter2", "AWS_DEFAULT_REGION": "us-east-1"}
AWS |= {"AWS_ENDPOINT_URL": "http://master:8333", "AWS_EC2_METADATA_DISABLED": "true"}


class Hosts(clusters.Shell):
    def __init__(self, work, *options, version=flink.NEWEST, settings=()):
        support.require("ip", "apt-get install iproute2")
        env = flink.configure_hosts(work, version, {**dict(settings), **(S3 if STORE in options else {})})
        self.work, self.orders = work, flink.jar(flink.EXAMPLE / "Orders.java", version=version)
        self.flink = ["bash", f"{env['FLINK_HOME']}/bin/flink", "run"]
        self.application = ["bash", f"{env['FLINK_HOME']}/bin/standalone-job.sh", "start-foreground"]
        self.application += ["--jars", f"local://{self.orders}", "--job-classname", "Orders"]
        support.cli("setup", "flink", "-o", work / "kit", *options, env=env)
        os.renames(work / "kit/obsdk.jar", work / "public/plugins/obsdk/obsdk.jar")
        with open(work / "public/conf/config.yaml", "a") as config:
            config.write((work / "kit/standalone.yaml").read_text())
        if STORE in options:
            plugin = toolbox.maven(f"org.apache.flink:flink-s3-fs-presto:{version}", "!*:*")
            shutil.copytree(plugin, work / "public/plugins/s3", copy_function=os.symlink)
        env |= clusters.planted_clocks(work) | AWS | {"no_proxy": "*"}
        super().__init__([sys.executable, ROOT / "scripts/hosts.py", work], work / "submit", os.environ | env)
        self.sh(f". {EXAMPLE}/cluster.sh")

    def serve_s3(self):
        """SeaweedFS, over a directory that no worker can see. Its process id is $s3."""
        bucket = 'import s3fs; s = s3fs.S3FileSystem(); s.makedirs("logs", True); s.pipe("logs/a", b"a")'
        self.sh(f"""
            mkdir weed; {clusters.conda("seaweedfs")}/weed server -dir weed -ip master -s3 -volume.port 8090 \
                -master.telemetry=false > s3.log 2>&1 & s3=$!; disown
            until (: < /dev/tcp/master/8333); do kill -0 $s3 || break; sleep 0.1; done
            until {sys.executable} -c {shlex.quote(bucket)}; do kill -0 $s3 || break; done""")

    def serve_faulty_s3(self, *flags):
        """rclone's server, which can be read-only or fill a small disk."""
        options = ["--addr", "master:8333", "--auth-key", "tester,hunter2hunter2", *flags]
        serve = shlex.join(map(str, [clusters.conda("rclone") / "rclone", "serve", "s3", "buckets", *options]))
        self.sh(f"mkdir -p buckets/logs; {serve} > s3.log 2>&1 & s3=$!; disown")
        self.sh("until (: < /dev/tcp/master/8333); do kill -0 $s3 || break; sleep 0.1; done")

    def query_store(self, sql):
        command = [OBSDK, "query", sql, f"{STORE}/default"]
        return self.sh(f"{shlex.join(map(str, command))} | tail -n +2").stdout.split()

    def rest(self, path):
        get = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
        return json.loads(self.run(sys.executable, "-c", get, f"http://master:8081{path}").stdout)

    def refusal(self, *command):
        before = self.rest("/jobs")
        said = self.run(OBSDK, "run", "-o", "refused", *command, "-c", "Orders", self.orders, expect=2).stderr
        assert self.rest("/jobs") == before
        return said


def assert_has_every_subtask(app, count):
    rows = app.sql(
        """select s.name, t.name, p.host, os_tid from span s left join thread t on t.id = thread_id
           left join process p on p.id = t.process_id where kind = 'task'"""
    )
    assert len({(host, tid) for *_, host, tid in rows if tid}) == len(rows) == count
    assert all(thread == f"{task}#0" for task, thread, *_ in rows)
    assert {host for *_, host, _ in rows} == {"worker1", "worker2"}


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with Hosts(tmp_path_factory.mktemp("session")) as hosts:
        hosts.sh("start_session")
        yield hosts


def assert_comes_home(hosts, name):
    app, done = hosts.capture(name, [*hosts.flink, "-c", "Orders", hosts.orders, 2000])
    own = hosts.rest(f"/jobs/{app.id}")
    assert f"JobID {app.id}" in done.stdout and "obsdk:" not in done.stderr
    assert (app.status, gaps(app).keys()) == ("succeeded", {"clock_offset"})
    assert_has_every_subtask(app, sum(vertex["parallelism"] for vertex in own["vertices"]))
    read = sum(vertex["metrics"]["read-records"] for vertex in own["vertices"])
    assert app.sql("select sum(shuffle_read_rows) from task") == [(read,)]
    assert_clocks_are_corrected(app)


def test_a_jobs_capture_comes_home_from_the_log_directories_onto_one_clock(session):
    assert_comes_home(session, "first")
    logs = [*session.work.glob("*/flink-*-task*.log*"), *session.work.glob("disk/flink-*-standalone*.log")]
    [app] = obsdk.load(*logs, session.home / "first").applications
    assert_has_every_subtask(app, 6)
    assert (app.sql("select count(*) from process"), app.cannot_see) == ([(3,)], [])


@extended
def test_doctor_runs_a_job_in_every_slot_and_sees_no_other_job(session):
    checks = session.doctor(session.flink)
    assert [name for name, check in checks.items() if not check["works"]] == ["captures are stored", "clock_offset"]
    assert checks["tasks' threads"]["detail"] == "2 of 2 tasks have their OS thread"


@extended
def test_what_cannot_work_is_refused_before_the_job_starts(session):
    assert "--kernel records only" in session.refusal("--kernel", "--", *session.flink)
    assert "Give --profile to `obsdk setup flink`" in session.refusal("--profile", "--", *session.flink)
    assert "for Spark alone" in session.refusal("--warm-up", "--", *session.flink)
    assert "does not wait" in session.refusal("--", *session.flink, "-d")
    assert "a cluster of its own" in session.refusal("--", *session.flink, "-t", "kubernetes-application")
    assert "does not answer" in session.refusal("--", *session.flink, "-m", "master:1")


@extended
def test_a_cluster_without_the_jar_runs_and_doctor_says_what_it_lacks(tmp_path):
    with Hosts(tmp_path) as hosts:
        shutil.rmtree(tmp_path / "public/plugins/obsdk")
        hosts.sh('bash "$FLINK_HOME/bin/jobmanager.sh" start-foreground > ../master.out 2>&1 &')
        support.wait_for(lambda: "Starting the slot manager" in (tmp_path / "master.out").read_text(), "Flink")
        assert "did not find obsdk.jar" in hosts.doctor(hosts.flink)["the job starts"]["detail"]


@extended
def test_beam_on_the_oldest_flink(tmp_path):
    jar = beam.flink_jar(beam.EXAMPLE / "Prices.java", tmp_path / "prices.jar")
    with Hosts(tmp_path, "--beam", version=flink.OLDEST) as hosts:
        hosts.sh("start_session")
        app, _ = hosts.capture("beam", [*hosts.flink, "-p", 2, jar, "--runner=FlinkRunner"])
        own = hosts.rest(f"/jobs/{app.id}")
    slow = "select value / 1e9 from measure m join span s on s.id = subject_id where (s.name, m.name) = (?, 'own_time')"
    assert app.sql(slow, "Slow") == [(pytest.approx(600 * 0.010, rel=0.3),)]  # Its sleeps.
    [(threads,)] = app.sql("select count(os_tid) from span join thread t on t.id = thread_id where kind = 'task'")
    assert threads == sum(vertex["parallelism"] for vertex in own["vertices"])
    assert gaps(app).keys() == {"clock_offset", "busy_time_unknown"}  # Flink has none for DataSet tasks.


@extended
def test_a_session_on_s3_and_a_taskmanager_that_is_killed(tmp_path):
    settings = {"heartbeat.timeout": "20s", "heartbeat.interval": "2s", "restart-strategy.type": "none"}
    with Hosts(tmp_path, "--flink-store", STORE, settings=settings) as hosts:
        hosts.serve_s3()
        hosts.sh("start_session")
        assert_comes_home(hosts, "whole")
        hosts.sh("""worker2=$!; (grep -q 'Completed checkpoint 4 ' <(tail -n 0 -f ../master.out)
                    kill -9 $worker2; date +%s%N > killed) &""")
        app, _ = hosts.capture("killed-run", [*hosts.flink, "-c", "Orders", hosts.orders, 10**7], expect=1)
        jobs = hosts.query_store("select count(*) from span where kind = 'job'")
    [(last,)] = app.sql(
        """select max(m.end_ns) from measure m join span s on s.id = subject_id join process p on p.id = process_id
           where host = 'worker2' and m.name = 'busy' and m.start_ns is not null"""
    )
    # Five seconds between stores, one between readings, and one for the store's answer and the clocks.
    assert 0 < (int((hosts.home / "killed").read_text()) - last) / 1e9 + 0.5 < 7.5
    assert_has_every_subtask(app, 6)
    assert (app.status, gaps(app).keys()) == ("failed", {"clock_offset", "capture_unfinished", "tasks_cut_short"})
    assert jobs == ["2"]


@pytest.fixture(scope="module")
def application(tmp_path_factory):
    """TaskManagers that serve one JobManager after another."""
    settings = {"cluster.registration.max-timeout": "1s", "cluster.registration.error-delay": "1s"}
    work = tmp_path_factory.mktemp("application")
    settings |= {"taskmanager.registration.timeout": "1h", "heartbeat.interval": "1s", "heartbeat.timeout": "20s"}
    settings |= {"user.artifacts.base-dir": work / "disk"}
    with Hosts(work, "--flink-store", STORE, "--profile", settings=settings) as hosts:
        hosts.sh("start_taskmanagers")
        yield hosts


@extended
def test_application_mode_on_s3_with_profiles(application):
    application.serve_s3()
    app, _ = application.capture("whole", [*application.application, 4000])
    try:
        assert (app.status, gaps(app).keys()) == ("succeeded", {"clock_offset"})
        assert_has_every_subtask(app, 6)
        assert_clocks_are_corrected(app)
        profiled = "select count(distinct process_id) from recording"
        support.wait_for(lambda: application.query_store(profiled) == ["2"], "the first minute's profiles", 90)
    finally:
        application.sh("kill -9 $s3")


@extended
@pytest.mark.parametrize("fault", ["full", "slow", "unwritable", "gone"])
def test_a_store_at_fault_leaves_the_job_alone_and_the_loss_is_counted(application, fault):
    if fault == "full":
        application.sh("mkdir -p buckets; mount -t tmpfs -o size=4k none buckets; head -c 4k /dev/zero > buckets/a")
    if fault != "gone":
        application.serve_faulty_s3(*(["--read-only"] if fault == "unwritable" else []))
    if fault == "slow":
        application.sh("kill -STOP $s3")
    done = application.run(*application.application, 200)
    application.sh("kill -9 $s3; umount -l buckets; true")
    assert re.search(r"Job orders \(\w+\) switched from state RUNNING to FINISHED", done.stdout)
    assert re.search(r"obsdk: the capture has lost its last \d+ records", done.stderr)


@extended
def test_the_example(tmp_path):
    subprocess.run([sys.executable, EXAMPLE / "run", tmp_path], check=True, stdin=subprocess.DEVNULL)
    [app] = support.cli_json("analyze", tmp_path)["applications"]
    assert (app["counts"]["task_attempts"], app["gaps"], app["findings"][0]["stage_name"]) == (6, [], "Slow")


@extended
def test_flink_builds_its_kubernetes_pods_from_the_template(tmp_path):
    (tmp_path / "kubeconfig").write_text(
        json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "test",
                "clusters": [{"name": "test", "cluster": {"server": SERVER, "insecure-skip-tls-verify": True}}],
                "users": [{"name": "test", "user": {"token": TOKEN}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            }
        )
    )
    env = flink.configure(tmp_path / "flink") | {"KUBECONFIG": str(tmp_path / "kubeconfig"), "no_proxy": "*"}
    support.cli("setup", "flink", "-o", tmp_path / "kit", env=env)
    with open(tmp_path / "flink/conf/config.yaml", "a") as config:
        config.write((tmp_path / "kit/kubernetes.yaml").read_text())
    programs = clusters.conda("kubernetes-server", "etcd")
    launcher = [*LOOPBACK, "unshare", "--mount", sys.executable, "-m", "support.kubernetes", programs, tmp_path]
    kubectl = [clusters.conda("kubernetes-client") / "kubectl", "--cache-dir", "cache"]
    with clusters.Shell(launcher, tmp_path / "submit", os.environ | env | {"PYTHONPATH": str(ROOT / "tests")}) as shell:
        shell.run(*kubectl, "create", "configmap", "obsdk", f"--from-file={tmp_path}/kit/obsdk.jar")
        shell.run("bash", f"{env['FLINK_HOME']}/bin/kubernetes-session.sh", "-Dkubernetes.cluster-id=orders")
        made = json.loads(shell.run(*kubectl, "get", "deployments,configmaps", "-o", "json").stdout)["items"]
    named = {each["metadata"]["name"]: each for each in made}
    pod = named["orders"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert {"name": "obsdk", "mountPath": "/opt/obsdk", "readOnly": True} in container["volumeMounts"]
    assert [volume["configMap"]["optional"] for volume in pod["volumes"] if volume["name"] == "obsdk"] == [True]
    assert named["flink-config-orders"]["data"]["config.yaml"].count("-javaagent:/opt/obsdk/obsdk.jar") == 2
    assert "/opt/obsdk" in named["pod-template-orders"]["data"]["taskmanager-pod-template.yaml"]
