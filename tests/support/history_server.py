"""Spark's real History Server, on loopback."""

import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import httpx

from support import free_port, wait_for
from support.spark import LIGHT_JVM, spark


@contextmanager
def history_server(logs, directory, tuned=True, settings=()):
    """Serve the logs in one directory; yields its `url` and `pid` once it lists them all."""
    installation, port = spark(), free_port()
    directory.mkdir(parents=True, exist_ok=True)
    options = f"-Dspark.history.fs.logDirectory={logs.resolve().as_uri()} -Dspark.history.ui.port={port}"
    options += "".join(f" -D{setting}" for setting in settings)
    env = installation.env(directory) | {"SPARK_HISTORY_OPTS": f"{options} {LIGHT_JVM if tuned else ''}"}
    command = [installation.home / "bin" / "spark-class", "org.apache.spark.deploy.history.HistoryServer"]
    with (directory / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=env, cwd=directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    url = f"http://127.0.0.1:{port}"

    def lists_everything():
        assert server.poll() is None, (directory / "server.log").read_text()[-3000:]
        try:
            response = httpx.get(f"{url}/api/v1/applications", timeout=60)
            return sum(len(app["attempts"]) for app in response.json()) >= len(list(logs.glob("[!.]*")))
        except (httpx.HTTPError, ValueError):
            return False

    try:
        wait_for(lists_everything, "the History Server", timeout=400)
        yield SimpleNamespace(url=url, pid=server.pid)
    finally:
        server.kill()
        server.wait()
