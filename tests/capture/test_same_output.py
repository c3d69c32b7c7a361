"""A job with settings of its own, at a site with others, gives the same output with capture as without."""

import shutil
import subprocess
from pathlib import Path

import pytest

import obsdk
from support.capture import gaps
from support.spark import LIGHT_JVM, spark

pytestmark = pytest.mark.live
HERE = Path(__file__).parent
LOGGING = """rootLogger.level = off
logger.own.name = own
logger.own.level = info
rootLogger.appenderRef.out.ref = out
appender.out.type = Console
appender.out.name = out
appender.out.layout.type = PatternLayout
appender.out.layout.pattern = %p %c: %m%n
"""
OUTPUT = [
    "INFO own: heard the end",
    "INFO own: logged",
    "driver site job driver driver true ['of_host'] read",
    "executor site job executor executor true",
    "worker ['of_host', 'of_job']",
]


class Site:
    def __init__(self, version, home):
        self.spark, self.home = spark(version), home
        javac = ["javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", f"{self.spark.jars}/*", "-d"]
        subprocess.run([*javac, home / "classes", HERE / "java" / "Own.java"], check=True)
        Path(shutil.make_archive(home / "own", "zip", home / "classes")).rename(home / "own.jar")
        for file in ("path/on-class-path", "host/of_host.py", "job/of_job.py"):
            (home / file).parent.mkdir()
            (home / file).touch()
        self.settings = "spark.plugins.defaultList Own$SitePlugin\nspark.own.file read\n"
        for role in ("driver", "executor"):
            self.settings += f"spark.{role}.defaultJavaOptions -Down.site=site\n"
            self.settings += f"spark.{role}.extraClassPath {home}/path\n"

    def configure(self, directory, more=""):
        (directory / "conf").mkdir(exist_ok=True)
        (directory / "conf" / "log4j2.properties").write_text(LOGGING)
        (directory / "conf" / "spark-defaults.conf").write_text(self.settings + more)
        return {"SPARK_CONF_DIR": str(directory / "conf"), "PYTHONPATH": f"{self.home}/host"}

    def set_up(self, directory, **options):
        """The lines for spark-defaults.conf, with the cluster's paths moved into `directory`."""
        obsdk.setup("spark", directory / "kit", env=self.spark.env(directory) | self.configure(directory), **options)
        lines = (directory / "kit" / "standalone.conf").read_text()
        return lines.replace("/opt/obsdk", f"{directory}/kit").replace("event-log", f"{directory}/capture")

    def output(self, directory, *arguments, settings="", flags=(), **options):
        own = f"{LIGHT_JVM} -Down.job=job"
        conf = {
            "spark.executor.extraJavaOptions": own,
            "spark.extraListeners": "Own$Listener",
            "spark.executorEnv.PYTHONPATH": f"{self.home}/job:{self.home}/host",
        }
        done = self.spark.submit(
            HERE / "own_settings_job.py",
            *arguments,
            directory=directory,
            master="local-cluster[1,1,1024]",
            conf=conf,
            options=["--jars", self.home / "own.jar", "--driver-java-options", own, *flags],
            env=self.configure(directory, settings),
            **options,
        )
        return sorted(done.stdout.splitlines())  # Python and the JVM buffer it separately.


@pytest.fixture(scope="module", params=["4.3", pytest.param("3.5", marks=pytest.mark.extended)])
def site(request, tmp_path_factory):
    return Site(request.param, tmp_path_factory.mktemp("site"))


def assert_captured(capture):
    trace = obsdk.load(capture)
    [app] = trace.applications
    assert app.sql("select count(*), count(thread_id) from span where kind = 'task'") == [(2, 2)]
    assert app.sql("select count(*) from span where name = 'Python worker'") == [(1,)]
    assert gaps(trace).keys() <= {"profile_python_not_covered"}  # Its Python task can be too short for py-spy.


@pytest.mark.extended
def test_without_capture(site, tmp_path):
    assert site.output(tmp_path) == OUTPUT


def test_under_run_with_a_properties_file(site, tmp_path):
    (tmp_path / "own.conf").write_text(site.settings)
    flags = ["--properties-file", tmp_path / "own.conf"]
    options = {"capture": tmp_path / "capture", "run_options": ["--profile"]}
    assert site.output(tmp_path, flags=flags, **options) == OUTPUT
    assert_captured(tmp_path / "capture")


def test_under_setup_though_the_jar_goes_while_the_job_runs(site, tmp_path):
    assert site.output(tmp_path, tmp_path / "kit" / "obsdk.jar", settings=site.set_up(tmp_path)) == OUTPUT
    assert_captured(tmp_path / "capture")


def test_under_setup_with_no_jar(site, tmp_path):
    settings = site.set_up(tmp_path, profile=True, warm_up=True)
    shutil.rmtree(tmp_path / "kit")
    assert site.output(tmp_path, settings=settings) == OUTPUT


@pytest.mark.extended
def test_with_the_jar_in_every_jvm_and_nowhere_to_write(site, tmp_path):
    settings = site.set_up(tmp_path)
    (tmp_path / "capture").touch()
    assert site.output(tmp_path, settings=settings) == OUTPUT
    (tmp_path / "capture").unlink()
    settings += f"spark.executor.extraClassPath {site.home}/path:{tmp_path}/kit/obsdk.jar\n"
    assert site.output(tmp_path, settings=settings) == OUTPUT
    assert_captured(tmp_path / "capture")


def test_a_submit_inside_a_script_hands_nothing_of_the_capture_to_the_cluster(site, tmp_path):
    script = 'java --add-opens=java.base/java.util=ALL-UNNAMED "$0" --deploy-mode cluster > said'
    command = ["sh", "-c", f"cd {tmp_path} && {script}", HERE / "java" / "Submitter.java"]
    obsdk.run(command, tmp_path, frameworks=["spark"], env=site.spark.env(tmp_path) | {"JAVA_TOOL_OPTIONS": "-Down"})
    assert (tmp_path / "said").read_text().split() == ["null", "-Down"]
