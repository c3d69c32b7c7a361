"""What `obsdk run` asks before a submit. A script stands in for Flink's client."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import obsdk
from obsdk_flink import launch


class WithoutObsdk(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"jvm": {"options": []}}')


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_the_cluster_is_asked_past_a_proxy_as_flinks_own_client_asks_it(scheme, tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), WithoutObsdk) as server, socket.socket() as deaf_proxy:
        deaf_proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"{scheme}://127.0.0.1:{deaf_proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        answers = f"remote true http://127.0.0.1:{server.server_port}"
        (client := tmp_path / "flink").write_text(f"for each in {answers}; do read _; echo obsdk ok $each; done")
        run = obsdk.Run(command=["/bin/sh", str(client), "run", "job.jar"], env={}, directory=tmp_path)
        threading.Thread(target=server.handle_request, daemon=True).start()
        with run.resources, pytest.raises(obsdk.InputError, match="was started without obsdk"):
            launch.inject(run)


@pytest.mark.parametrize(
    ("option", "cause"), [("kernel", "starts no TaskManager"), ("profile", "setup flink"), ("warm_up", "Spark alone")]
)
def test_an_application_cluster_is_refused_what_would_not_reach_its_taskmanagers(option, cause, tmp_path):
    command = ["bin/standalone-job.sh", "start-foreground"]
    run = obsdk.Run(command=command, env={}, directory=tmp_path, options={option: True})
    with pytest.raises(obsdk.InputError, match=f"nothing was submitted.*{cause}"):
        launch.inject(run)
