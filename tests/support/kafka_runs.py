"""Real runs of a broker, clients and a Connect worker, which leave their logs and Kafka's own answers.

`python -m support.kafka_runs [NAME]...`, in tests/, renews the recordings in tests/kafka/recordings.
"""

import contextlib
import gzip
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import httpx

from support import OBSDK, ROOT, kafka

JAVA = Path(__file__).parents[1] / "kafka" / "java"
SOURCES = [kafka.EXAMPLE / "Billing.java", *sorted(JAVA.glob("*.java"))]
RECORDINGS = JAVA.parent / "recordings"
CONNECT_LAYOUT = "[%d] %p %X{connector.context}%m (%c:%L)%n"


PLANTED = ["billing-classic", "vanishing-classic", "restarting-classic", "twins", "lagging", "restoring", "crashing"]
PLANTED_SINCE_4 = ["billing-consumer", "vanishing-consumer", "restarting-consumer"]


def planted(directory, version):
    scenarios = [*PLANTED, "throttled", *(PLANTED_SINCE_4 if version >= "4" else [])]
    _captured(directory, version, scenarios, {"archive": sink(2, millis=200), "broken": sink(1, millis=-1)})


def healthy(directory, version):
    scenarios = ["healthy-classic", "counting-classic"]
    scenarios += ["healthy-consumer", "counting-streams"] if version >= "4" else []
    _captured(directory, version, scenarios, {"clock": {"connector.class": "Source"}, "archive": sink(2, millis=0)})


def sink(tasks, millis):
    return {"connector.class": "Sink", "topics": "events", "tasks.max": tasks, "millis": millis}


def _captured(directory, version, scenarios, connectors):
    prefix = [OBSDK, "run", "-o", str(directory / "capture"), "--"]
    run(directory, scenarios, connectors, version=version, prefix=prefix, options=["-Dreporter=obsdk.kafka.Reporter"])


def run(directory, scenarios, connectors, *, version=kafka.NEWEST, prefix=(), options=()):
    """Run scenarios of Scenarios.java, and connectors given as {name: config}. Returns facts[group][name]."""
    facts = defaultdict(dict)
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(kafka.broker(directory, version, prefix=prefix, request_log=True))
        if connectors:
            worker = stack.enter_context(_connect_worker(directory, address, version, prefix))
            scenarios = [*scenarios, "feed"]
        jvm = [*kafka.SMALL_JVM, *options]
        command = kafka.client(directory / "clients.log", SOURCES, "Scenarios", address, version=version, jvm=jvm)
        clients = subprocess.Popen([*prefix, *command, *scenarios], cwd=directory, stdout=subprocess.PIPE, text=True)
        stack.callback(clients.wait)
        stack.callback(clients.terminate)
        for name, config in connectors.items():
            _create(worker, name, config)
        output, _ = clients.communicate(timeout=600)
        assert clients.returncode == 0, output
        for name in connectors:
            tasks = worker.get(f"/connectors/{name}/status").json()["tasks"]
            facts[name] = {f"{name}-{task['id']}": task["state"] for task in tasks}
    for _, group, name, value in (line.split() for line in output.splitlines() if line.startswith("fact ")):
        facts[group][name] = value
    (directory / "facts.json").write_text(json.dumps(facts, indent=1, sort_keys=True) + "\n")
    return facts


@contextlib.contextmanager
def _connect_worker(directory, address, version, prefix):
    (port,) = kafka.free_ports(1)
    services = directory / "plugin" / "META-INF" / "services"
    services.mkdir(parents=True)
    for kind in ("Sink", "Source"):
        (services / f"org.apache.kafka.connect.{kind.lower()}.{kind}Connector").write_text(f"{kind}\n")
    settings = {
        "bootstrap.servers": address,
        "group.id": "workers",
        "listeners": f"http://127.0.0.1:{port}",
        "plugin.discovery": "service_load",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.storage.StringConverter",
        "consumer.heartbeat.interval.ms": "500",
        "consumer.max.poll.records": "5",
        "consumer.allow.auto.create.topics": "false",
        "consumer.metadata.max.age.ms": "1000",
        "session.timeout.ms": "60000",
        "offset.storage.partitions": "1",
        "status.storage.partitions": "1",
    }
    for store in ("config", "offset", "status"):
        settings |= {f"{store}.storage.topic": f"connect-{store}", f"{store}.storage.replication.factor": "1"}
    config = kafka.write_properties(directory / "worker.properties", settings)
    logging = [*kafka.logging_options(directory / "connect.log", version), f"-Dlog.pattern={CONNECT_LAYOUT}"]
    classes = f"{directory / 'plugin'}{os.pathsep}{kafka.compiled(*SOURCES, version=version)}"
    main = "org.apache.kafka.connect.cli.ConnectDistributed"
    command = [*prefix, "java", *kafka.SMALL_JVM, *logging, "-cp", classes, main, str(config)]
    with (
        kafka.server(command, port, directory / "connect.out"),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as worker,
    ):
        yield worker


def _create(worker, name, config):
    deadline = time.monotonic() + 300
    while not (answer := worker.put(f"/connectors/{name}/config", json=config)).is_success:
        assert time.monotonic() < deadline, answer.text
        time.sleep(0.3)


def keep(directory, name):
    """Store a run without what tells of this machine, or is long and unread: most settings and stack frames."""
    target = RECORDINGS / name
    (target / "capture").mkdir(parents=True, exist_ok=True)
    (target / "facts.json").write_bytes((directory / "facts.json").read_bytes())
    files = {f"{log}.log": (directory / f"{log}.log").read_text() for log in ("server", "clients", "connect")}
    requests = (directory / "server.log-requests").read_text().splitlines(keepends=True)
    files["server.log-requests"] = "".join(line for line in requests if '"PRODUCE"' in line)
    for path in (directory / "capture").glob("*.jsonl"):
        text = path.read_text()
        main = json.loads(text.partition("\n")[0])["main"].rpartition(".")[2]
        files[f"capture/{main}.jsonl"] = text
    for file, text in files.items():
        (target / f"{file}.gz").write_bytes(gzip.compress(_scrubbed(text, directory).encode(), mtime=0))


def _scrubbed(text, directory):
    unread = r"(?!client\.id|group\.(id|protocol) |max\.poll|session\.timeout)[a-z][\w.]+ = "
    text = re.sub(rf"\t{unread}.*\n|\\t{unread}(?:[^\\\n]|\\[^n])*\\n", "", text)
    text = re.sub(r"\tat .*\n|\\tat [^\\\n]*\\n", "", text)
    text = re.sub(r'"host":"[^"]*","boot_id":"[^"]*"', '"host":"host","boot_id":"boot"', text)
    for folder in (directory, ROOT, Path.home()):
        text = text.replace(str(folder), "/run")
    return text


if __name__ == "__main__":
    for scenario, version in itertools.product((planted, healthy), (kafka.NEWEST, kafka.OLDEST)):
        if (name := f"{scenario.__name__}-{version[0]}") in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder:
                scenario(Path(folder), version)
                keep(Path(folder), name)
