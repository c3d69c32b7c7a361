"""From a group's offsets to its rates and findings. The consumers are simulated, so their true rates are known."""

import gzip
import itertools
import json

import pytest

import obsdk
from obsdk_kafka.read.progress import SECOND, Mark, Meter, Place
from obsdk_kafka.read.tables import TABLES


def stretches(position, end, seconds=120):
    """Of one member on one partition, which is looked at twice a second."""
    meter, times = Meter("g", 4 * SECOND), [half / 2 for half in range(2 * seconds)]
    marks = (Mark(int(s * SECOND), "m", {("t", 0): Place(int(position(s)), int(end(s)))}, 1) for s in times)
    return [stretch for mark in marks if (stretch := meter.read("m", mark))]


def rate(stretch):
    return (stretch.last.position - stretch.first.position) * SECOND / (stretch.last.time_ns - stretch.first.time_ns)


def committed(per_s, every_s):
    return lambda second: per_s * every_s * ((second + 1) // every_s)


@pytest.mark.parametrize("every_s", [1, 5, 15])
def test_the_rate_does_not_depend_on_how_often_a_member_commits(every_s):
    found = stretches(committed(40, every_s), lambda second: 1000 + 100 * second)
    assert {rate(stretch) for stretch in found} == {40}


def test_records_that_were_read_and_await_a_commit_are_no_lag():
    found = stretches(committed(100, 5), lambda second: 100 * (second + 1))
    assert {stretch.last.backlog for stretch in found} == {0}


def test_a_member_is_stuck_only_after_several_usual_intervals():
    found = stretches(lambda _: 10, lambda _: 500)
    assert (found[0].last.time_ns, {rate(stretch) for stretch in found}) == (20 * SECOND, {0})


def test_the_marker_of_a_transaction_is_no_backlog():
    assert {stretch.last.backlog for stretch in stretches(lambda _: 10, lambda _: 11)} == {0}


def test_an_offset_that_was_reset_gives_no_rate():
    found = stretches(lambda second: 40 * (second % 50), lambda _: 10_000)
    assert {rate(stretch) for stretch in found} == {40}


def test_one_stuck_member_is_found_beside_one_that_keeps_up(tmp_path):
    class Offsets(obsdk.SourceReader):
        def feed(self, source, piece):
            app, meter = self.loader.application("kafka", "cluster"), Meter("g", 4 * SECOND)
            app.streaming = True
            for table in TABLES:
                app.create(table)
            for second, (number, member) in itertools.product(range(1, 40), enumerate(["well", "stuck"])):
                place = Place(10 * second, 10 * second) if member == "well" else Place(7, 50)
                if stretch := meter.read(member, Mark(second * SECOND, member, {("t", number): place}, 2)):
                    meter.add_reading(app, stretch, {})
                    where = {"group_id": "g", "member": member, "topic": "t", "partition": number}
                    app.add("kafka_lag", time_ns=second * SECOND, position=place.position, lag=place.lag, **where)
            meter.add_operator(app, 2)

    class Plugin:
        @obsdk.hookimpl
        def obsdk_reader(self):
            return Offsets

    (tmp_path / "offsets").write_text("offsets\n")
    ((finding,),) = (
        app.findings for app in obsdk.load(tmp_path / "offsets", plugins=[Plugin()]).analyze().applications
    )
    assert (finding.kind, finding.summary) == ("lag", "A member of group g on t is stuck")
    assert "t-1 (stuck)" in finding.evidence


def test_a_brokers_stale_end_makes_no_dip(recorded):
    """This broker was read every 5 s towards the end, and the consumer every second."""
    lags = "select lag from kafka_lag where group_id = 'lagging' and partition = 2 and lag > 0 order by time_ns"
    rising = [lag for (lag,) in recorded("planted-3").load().sql(lags)]
    assert len(rising) > 10
    assert rising == sorted(rising)


@pytest.mark.slow
def test_a_consumers_own_lag_is_trusted_only_after_a_fetch(recorded):
    app = recorded("planted-4").load("capture/Scenarios.jsonl")
    readings = app.sql(
        "select reported_lag, lag from kafka_lag where group_id = 'lagging' and partition = 2 order by time_ns"
    )
    (before, _), (reported, current) = readings[-2:]
    assert reported < before
    assert current is None
    assert "lag" not in app.checked
    assert not any("keep up" in note for note in app.notes)


@pytest.mark.slow
def test_a_reading_that_takes_several_events_is_one_reading(recorded, tmp_path):
    """A capture puts 200 partitions in an event, in no order. Here each has 2."""
    run, lines = recorded("planted-4"), []
    for line in map(json.loads, gzip.decompress(run.path("capture/Scenarios.jsonl").read_bytes()).splitlines()):
        if line.get("name") == "kafka.positions":
            rows = line["data"]["rows"]
            parts = ({"mono": line["mono"] + at, "data": {"rows": rows[at : at + 2]}} for at in range(0, len(rows), 2))
            lines += (line | part for part in parts)
        else:
            lines.append(line)
    text = "".join(json.dumps(line | {"n": n}, separators=(",", ":")) + "\n" for n, line in enumerate(lines))
    (tmp_path / "split.jsonl").write_text(text)
    (app,) = obsdk.load(tmp_path / "split.jsonl").applications
    readings = "select operator_id, instance, start_ns, end_ns, records_in, backlog from stream_reading order by all"
    assert app.sql(readings) == run.load("capture/Scenarios.jsonl").sql(readings) != []
