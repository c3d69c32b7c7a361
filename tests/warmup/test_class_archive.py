"""The class-data-sharing archive that `setup` offers, built for real Flink."""

import os
import re
import subprocess

import pytest

import obsdk
from support import flink

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    directory = tmp_path_factory.mktemp("set up")
    assert "sh class-archive.sh" in obsdk.setup("flink", directory, classpath=[flink.home() / "lib"])
    return directory / "class-archive.sh"


def test_flink_then_takes_its_classes_from_the_archive(script, tmp_path):
    job = flink.local_job(tmp_path, [flink.HERE / "Orders.java"], "Orders", "100")
    java, *words = job.command
    classes, archive, loaded = tmp_path / "classes.txt", tmp_path / "classes.jsa", tmp_path / "loaded.txt"
    subprocess.run([java, f"-XX:DumpLoadedClassList={classes}", *words], env=os.environ | job.env, check=True)

    classpath = words[words.index("-cp") + 1]
    said = subprocess.run(["sh", script, classes, classpath, archive], check=True, capture_output=True, text=True)
    assert re.search(r"takes \d+ ms without the archive and \d+ ms with it", said.stdout)

    flags = [f"-XX:SharedArchiveFile={archive}", f"-javaagent:{script.parent}/obsdk.jar", f"-Dobsdk.output={tmp_path}"]
    subprocess.run([java, *flags, f"-Xlog:class+load:file={loaded}", *words], env=os.environ | job.env, check=True)
    sources = re.findall(r" org\.apache\.flink\.runtime\.[\w.]+ source: (\w+)", loaded.read_text())
    assert sources.count("shared") > 0.9 * len(sources) > 500


def test_a_missing_list_is_explained(script, tmp_path):
    said = subprocess.run(["sh", script, tmp_path / "none", "a.jar", "a.jsa"], capture_output=True, text=True)
    assert said.returncode == 2 and "-XX:DumpLoadedClassList" in said.stderr
