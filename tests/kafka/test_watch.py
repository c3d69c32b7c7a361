"""`obsdk watch` on a capture: how busy consumers and a broker's request handlers are, and how far groups are behind."""

import gc
import json
import statistics
from collections import Counter, defaultdict

import pytest

import obsdk
from obsdk_kafka.read.readings import Readings
from obsdk_online import watch
from support import kafka

# Of the recordings, only one has readings of idle time.
LIVE = [pytest.param(kafka.NEWEST, marks=pytest.mark.live), pytest.param(kafka.OLDEST, marks=pytest.mark.extended)]


def followed(run):
    """The windows, and each worker's busy shares in them."""
    windows, busy = list(watch(run.path("capture"), "4s", once=True)), defaultdict(list)
    for window in windows:
        for (worker, _, _), share in window.time.items():
            busy[worker.partition("@")[0]].append(share)
    return windows, busy


@pytest.mark.parametrize("planted", LIVE, indirect=True)
def test_a_sink_that_takes_200_ms_a_record_is_the_bottleneck(planted):
    windows, busy = followed(planted)
    assert "connect-archive" in {window.bottleneck.name for window in windows if window.bottleneck}
    assert max(busy["connector-consumer-archive-0"]) > 0.9
    # It sleeps for 5 s at a time, and its neighbour only polls.
    assert max(busy["slow-classic"]) > 0.6 > min(busy["steady-classic"])
    assert all(window.estimated for window in windows if window.records)


@pytest.mark.parametrize("planted", LIVE, indirect=True)
def test_what_kafka_does_not_count_is_unknown(planted):
    windows, busy = followed(planted)
    gaps = {gap.code for window in windows for gap in window.gaps}
    assert "slow-consumer" not in busy
    # Kafka 3 runs the classic protocol alone here, and mixes its controller's handlers with the broker's.
    assert ("busy_time_unknown" in gaps) == ("broker" in busy) == ("consumer" in planted.protocols)


@pytest.mark.parametrize("healthy", ["recorded-3", *LIVE], indirect=True)
def test_consumers_that_keep_up_are_mostly_idle(healthy):
    _, busy = followed(healthy)
    shares = busy["healthy-classic-first"]
    # On a busy machine it really does spend much of its time waiting for a CPU.
    assert statistics.median(shares) < 0.5 if healthy.recorded else min(shares) < 0.95


def test_a_capture_without_idle_times_has_rates_and_no_bottleneck(recorded):
    windows, busy = followed(recorded("healthy-4"))
    assert not busy
    assert {window.bottleneck for window in windows} == {None}
    assert any(o.name == "healthy-classic" and o.per_s for window in windows for o in window.operators)


@pytest.mark.slow
@pytest.mark.parametrize(
    "planted", ["recorded-4", "recorded-3", pytest.param(kafka.NEWEST, marks=pytest.mark.extended)], indirect=True
)
def test_the_lag_is_the_brokers(planted):
    windows, _ = followed(planted)
    *_, last = (o for window in windows for o in window.operators if o.name == "lagging")
    # The last reading precedes the broker's answer by some seconds.
    true_lag = int(planted.facts["lagging"]["lag"])
    assert true_lag / (1.3 if planted.recorded else 4) < last.backlog < true_lag * (1.2 if planted.recorded else 2)
    assert last.backlog_at == "lagging.clicks-2"
    assert len({window.id for window in windows}) == len(windows)


def test_a_capture_with_busy_times_has_lag_too(recorded):
    windows, busy = followed(recorded("healthy-3"))
    *_, last = (o for window in windows for o in window.operators if o.name == "healthy-classic")
    assert busy
    assert (last.backlog, last.parallelism) == (pytest.approx(0, abs=10), 2)


def not_loaded():
    pytest.fail("the capture was loaded whole")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["healthy-3", "planted-3", "planted-4"])
def test_a_followed_capture_has_the_readings_of_a_stored_one(recorded, name):
    columns = ["operator_id", "instance", "parallelism", "records_in", "busy_ns", "backlog", "backlog_growth"]
    updates = obsdk.follow(recorded(name).path("capture"), not_loaded, once=True)
    rows = [tuple(map(row.get, columns)) for update in updates for row in update.stream.get("stream_reading", ())]
    assert Counter(rows) == Counter(recorded(name).load().rows("stream_reading", *columns)) != Counter()


def write_capture(directory, pid, events):
    """A JVM's, from each event's second, name and data."""
    own, began = {"obsdk": f"{pid:012}"}, 1_800_000_000 * 10**9
    header = {"type": "header", "version": 1, "runtime": "jvm", "frameworks": ["kafka"], "host": "h", "pid": pid}
    lines = [header | {"started": began, "wall": began, "mono": 0}]
    lines += [
        {"type": "event", "mono": int(s * 1e9), "name": f"kafka.{name}", "data": data} for s, name, data in events
    ]
    text = "".join(json.dumps(own | {"n": n} | line, separators=(",", ":")) + "\n" for n, line in enumerate(lines))
    (directory / f"jvm-{pid}-{pid:012}.0.jsonl").write_text(text)


def reachable(root):
    """The size of the data that an object holds."""
    seen, waiting, size = set(), [root], 0
    while waiting:
        if id(each := waiting.pop()) not in seen and not callable(each) and not isinstance(each, obsdk.ProcessLog):
            seen.add(id(each))
            size += each.__sizeof__()
            waiting += gc.get_referents(each)
    return size


@pytest.mark.slow
def test_hours_of_groups_that_come_and_go_give_true_lags_in_level_memory(tmp_path, monkeypatch):
    """Every ten minutes a new group gets 100 records a second in each of two partitions, and reads 40.

    Each member is a process, and has fetched only once, so only the broker knows its lag. All three are killed.
    """
    seconds = range(5, 3 * 3600, 5)

    def member(number):
        for second in seconds:
            turn, age = divmod(second, 600)
            if age < 10:
                yield second, "client", {"client.id": f"c{turn}", "group.id": f"g{turn}"}
            yield second + 0.01, "positions", {"rows": [[f"c{turn}", f"t{turn}", number, 40 * age, 0]]}

    ends = [(s, "log_ends", {"rows": [[f"t{s // 600}", n, 0, 100 * (s % 600)] for n in (0, 1)]}) for s in seconds]
    for pid, events in enumerate([member(0), member(1), ends], 1):
        write_capture(tmp_path, pid, events)
    sizes, forget = [], Readings.forget
    monkeypatch.setattr("obsdk._ingest.sources.codecs.CHUNK", 8192)
    monkeypatch.setattr(Readings, "forget", lambda self, now: (forget(self, now), sizes.append(reachable(self))))
    windows = list(watch(tmp_path, "100s", once=True))
    assert len(windows) == 108
    for window in windows:
        turn, age = divmod((window.end_ns // 10**9 - 1_800_000_001), 600)
        (group,) = (o for o in window.operators if o.name == f"g{turn}")
        assert (group.parallelism, group.per_s, group.input_per_s) == pytest.approx((2, 80, 200))
        assert group.backlog == pytest.approx(120 * age, abs=120 * 10)
    third = len(sizes) // 3
    assert max(sizes[-third:]) < 1.2 * max(sizes[:third])
