"""Watchers that share a topic on a real broker."""

import json
from operator import itemgetter

import confluent_kafka as client
import pytest
from confluent_kafka import admin

import obsdk
import support
from obsdk_online import publish, watch
from support import activities, kafka, storm
from support.watcher import watching

pytestmark = pytest.mark.live


def summary(window):
    shares = {key: round(share, 9) for name in ("by_worker", "by_channel") for key, share in window[name].items()}
    return window["start_ns"], shares, window["violations"], window["gaps"]


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with kafka.broker(tmp_path_factory.mktemp("kafka") / "broker") as address:
        yield address


def create(broker, topic, partitions):
    tool = admin.AdminClient({"bootstrap.servers": broker})
    tool.create_topics([admin.NewTopic(topic, partitions, 1)])[topic].result(300)


def committed(broker, group, topic, partitions):
    consumer = client.Consumer({"bootstrap.servers": broker, "group.id": group})
    try:
        return [p.offset for p in consumer.committed([client.TopicPartition(topic, n) for n in range(partitions)], 300)]
    finally:
        consumer.close()


def test_two_watchers_share_a_topic_and_one_takes_over_when_the_other_is_killed(broker, tmp_path):
    create(broker, "shared", 2)
    producer = client.Producer({"bootstrap.servers": broker})
    # Rounds of 700 ns straddle the windows, so each window needs records from before the last commit.
    rounds = {name: list(activities.rounds(3000, slow=lambda r: f"w{r % 3}", length=700)) for name in "ab"}
    sent = 0

    def send_rounds(count):
        nonlocal sent
        for partition, name in enumerate(rounds):
            for round in range(sent, sent + count):
                producer.produce("shared", activities.text(rounds[name][round * 8 : round * 8 + 8]), name, partition)
        sent += count
        assert producer.flush(300) == 0

    def applications(watcher):
        return {window["application"] for window in watcher.windows[-3:]}

    source = "kafka://" + broker + "/shared?group.id=pair&session.timeout.ms=6000&heartbeat.interval.ms=500"
    options = (source, "--window", "1000ns", "--lateness", "0s", "--patience", "1h")
    with watching(tmp_path / "one", *options) as one, watching(tmp_path / "two", *options) as two:

        def shared_out():
            send_rounds(2)
            return len(applications(one)) == len(applications(two)) == 1 and applications(one) != applications(two)

        support.wait_for(shared_out, "each watcher to have one application", 280)
        support.wait_for(lambda: min(committed(broker, "pair", "shared", 2)) > 0, "commits")
        send_rounds(5)
        one.process.kill()
        send_rounds(20)
        last = sent * 700 // 1000 * 1000
        two.wait_for(lambda windows: len({w["application"] for w in windows if w["end_ns"] == last}) == 2, "both ends")

    seen = {}
    for window in one.windows + two.windows:
        assert seen.setdefault((window["application"], window["id"]), summary(window)) == summary(window)
    for name, records in rounds.items():
        alone = watch(activities.write(tmp_path / "log", records[: sent * 8]), 1000, once=True)
        expected = [summary(json.loads(window.to_json())) for window in alone if window.end_ns <= last]
        assert sorted((found for (app, _), found in seen.items() if app == name), key=itemgetter(0)) == expected


def test_nothing_is_committed_until_it_is_exported(broker, tmp_path):
    create(broker, "published", 1)
    log = activities.write(tmp_path / "job.jsonl", activities.rounds(2000))
    topic = f"kafka://{broker}/published"
    assert support.cli("publish", log, topic, "--once").stdout == "16,000 records published\n"
    options = (f"{topic}?group.id=once", "--once", "--window", "100us", "--lateness", "0s", "--json")

    down = support.cli("watch", *options, "--endpoint", f"http://127.0.0.1:{support.free_port()}", expect=3)
    assert committed(broker, "once", "published", 1)[0] <= 0
    up = support.cli("watch", *options, "--file", tmp_path / "otlp.jsonl")
    direct = support.cli("watch", log, *options[1:])
    assert down.stdout == up.stdout == direct.stdout
    assert len(up.stdout.splitlines()) == 20
    assert committed(broker, "once", "published", 1)[0] > 0
    assert support.cli("watch", *options).stdout == ""


def test_a_spark_log_gives_the_same_micro_batches_through_kafka(broker):
    create(broker, "spark", 1)
    log = support.ROOT / "tests" / "online" / "moving-stream.zstd"
    assert publish(log, f"kafka://{broker}/spark", once=True) > 0
    through = list(watch(f"kafka://{broker}/spark?group.id=spark", "micro-batch", once=True))
    assert through
    assert through == list(watch(log, "micro-batch", once=True))


def test_a_row_of_the_wrong_type_is_counted_and_left_out(broker):
    create(broker, "foreign", 1)
    header = {"application": "", "stream": {"stream_reading": [{"start_ns": 1, "end_ns": "soon"}]}}
    producer = client.Producer({"bootstrap.servers": broker})
    producer.produce("foreign", activities.text(activities.rounds(2)), "job", headers={"obsdk": json.dumps(header)})
    assert producer.flush(300) == 0
    (window,) = watch(f"kafka://{broker}/foreign?group.id=foreign", "1s", once=True)
    assert [gap.code for gap in window.gaps] == ["bad_line"]


def test_a_wrong_topic_or_setting_is_explained(broker):
    with pytest.raises(obsdk.InputError, match="Unknown topic"):
        list(watch(f"kafka://{broker}/absent?group.id=absent", once=True))
    with pytest.raises(obsdk.InputError, match=r"no\.such") as error:
        list(watch(f"kafka://{broker}/absent?sasl.password=hunter2&no.such=1"))
    assert "hunter2" not in str(error.value)


def test_a_capture_directory_gives_the_same_windows_through_kafka(broker):
    create(broker, "captures", 2)
    capture, topic = storm.RECORDINGS / "local" / "capture", f"kafka://{broker}/captures"
    assert support.cli("publish", capture, topic).stdout.endswith(" records published\n")
    through = {window.id: window for window in watch(f"{topic}?group.id=captures", "10s", once=True)}
    assert through == {window.id: window for window in watch(capture, "10s", once=True)}
    assert any(operator.capacity_per_s for window in through.values() for operator in window.operators)
    assert {window.application.partition("-")[0] for window in through.values()} == set(storm.VARIANTS)
