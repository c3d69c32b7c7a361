"""Logs that are reworded, damaged, partial, doubled or laid out otherwise."""

import gzip
import random
import re

import pytest

import obsdk

COORDINATOR = "org.apache.kafka.clients.consumer.internals.ConsumerCoordinator"


def text_of(run, name):
    return gzip.decompress(run.path(name).read_bytes()).decode()


def only(text, *words):
    """The statements that hold any of these words."""
    return "".join(s for s in re.split(r"(?m)^(?=\[\d{4}-)", text) if any(word in s for word in words))


@pytest.fixture
def analyze(tmp_path):
    def analyze(*texts, **options):
        paths = [tmp_path / f"{'abcdef'[index]}.log" for index in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return obsdk.load(paths, **options).analyze()

    return analyze


@pytest.fixture
def billing(recorded):
    return only(text_of(recorded("planted-4"), "clients.log"), "billing-classic")


def test_reworded_lines_are_counted_and_do_not_pass_for_healthy(analyze, billing):
    billing, warnings = re.subn("consumer poll timeout has expired. This", "the poll deadline passed. This", billing)
    billing, leaves = re.subn("sending LeaveGroup request", "is saying goodbye", billing)
    report = analyze(billing)
    (app,) = report.applications
    assert [gap.count for gap in app.gaps if gap.code == "unmatched_lines"] == [warnings + leaves]
    assert warnings == 3
    assert "rebalances" not in app.checked
    assert "Nothing" not in str(report)


def test_slow_requests_count_only_where_they_lasted_and_unknown_lines_are_counted(analyze):
    local_ms = [500] * 9 + [1] + [200] * 10 + [1] + [500] * 9 + ["null"] * 3
    line = (
        '[2026-01-05 10:00:{:02},000] DEBUG Completed request:{{"requestApiKeyName":"PRODUCE","connection":"c",'
        '"requestQueueTimeMs":0,"localTimeMs":{},"remoteTimeMs":0,"throttleTimeMs":0,"responseQueueTimeMs":0,'
        '"sendTimeMs":0}} (kafka.request.logger)\n'
    )
    (app,) = analyze("".join(line.format(*each) for each in enumerate(local_ms))).applications
    assert [(f.details["requests"], f.details["total_s"]) for f in app.findings] == [(10, 2)]
    assert [gap.count for gap in app.gaps if gap.code == "unmatched_lines"] == [3]


def test_a_log_with_no_known_statement_gives_no_verdict(analyze):
    report = analyze("[2026-01-05 10:00:00,000] INFO Alles in Ordnung (kafka.server.Neuheit)\n" * 7)
    assert [gap.count for gap in report.applications[0].gaps if gap.code == "unmatched_lines"] == [7]
    assert "No verdict" in str(report)


def test_a_bystanders_log_says_that_the_cause_is_elsewhere(analyze, billing):
    (app,) = analyze(only(billing, "clientId=steady-classic")).applications
    assert "rebalances" not in app.checked
    assert any("why billing-classic rebalanced" in blind_spot for blind_spot in app.cannot_see)


def test_a_log_that_begins_mid_run_leaves_the_setting_unknown(analyze, billing):
    (app,) = analyze(billing[billing.rindex("\n", 0, billing.index("consumer poll timeout")) + 1 :]).applications
    (finding,) = app.findings
    assert finding.details["events"] == 3
    assert finding.details["longest_poll_gap_s"] is None
    assert not any(fix.settings for fix in finding.fixes)


def at_warn(text):
    return only(text, "] WARN ", "] ERROR ")


@pytest.mark.slow
@pytest.mark.parametrize(("version", "protocol"), [("3", "classic"), ("4", "classic"), ("4", "consumer")])
@pytest.mark.parametrize("broker", [False, True])
def test_a_log_at_warn_counts_every_poll_timeout_once_and_asks_for_info(analyze, recorded, version, protocol, broker):
    run, group = recorded(f"planted-{version}"), f"billing-{protocol}"
    client = at_warn(only(text_of(run, "clients.log"), group))
    (app,) = analyze(client, *[only(text_of(run, "server.log"), group)] * broker).applications
    (finding,) = app.findings
    assert finding.details["events"] == client.count("poll timeout has expired") > 1
    assert ["INFO" in gap.remedy for gap in app.gaps if gap.code == "no_info_lines"] == [True]


def test_a_log_at_warn_clears_nothing(analyze, billing):
    streams = (
        "[2026-01-05 10:00:00,000] WARN stream-thread [s-StreamThread-1] task [0_0] State store c did not find "
        "checkpoint offset, at changelog s-c-changelog-0 (org.apache.kafka.streams.ProcessorStateManager)\n"
    )
    (app,) = analyze(only(at_warn(billing), "auto-commit") + streams).applications
    assert (app.findings, app.checked) == ([], [])


def test_one_rebalance_with_no_known_cause_is_not_cleared(analyze, billing):
    steady = only(billing, "clientId=steady-classic")
    (app,) = analyze(steady[: steady.rindex("\n", 0, steady.index("generationId=3")) + 1]).applications
    assert "rebalances" not in app.checked


@pytest.mark.parametrize(("client", "kinds"), [("connect-10.0.0.1:8083", []), ("billing-1", ["rebalance"])])
def test_a_brokers_log_alone_shows_that_connects_workers_rebalance_by_design(analyze, client, kinds):
    member = f"{client}-ae270369-cd31-40a6-aae9-31a89066142d"
    lines = (
        f"[2026-01-05 10:{minute}:00,000] INFO {text} (kafka.GroupCoordinator)\n"
        for minute in range(10, 22)
        for text in (
            f"Preparing to rebalance group g in state PreparingRebalance with old generation {minute} "
            f"(reason: Leader {member} re-joining group during Stable; client reason: not provided)",
            f"Assignment received from leader {member} for group g for generation {minute + 1}.",
        )
    )
    (app,) = analyze("".join(lines)).applications
    assert [finding.kind for finding in app.findings] == kinds


def test_a_rebalance_that_never_ends_is_not_cleared(analyze):
    preparing = "Preparing to rebalance group g in state PreparingRebalance with old generation 1 (reason: Adding new "
    lines = [
        f"10:00:00,000] INFO {preparing}member m with group instance id None)",
        "10:09:00,000] INFO Removed 0 offsets",
    ]
    (app,) = analyze("".join(f"[2026-01-05 {line} (kafka.GroupCoordinator)\n" for line in lines)).applications
    assert (app.checked, any("whether g finished" in blind_spot for blind_spot in app.cannot_see)) == ([], True)


def test_a_restore_that_began_before_the_log_is_not_cleared(analyze, recorded):
    text = only(text_of(recorded("planted-4"), "clients.log"), "restoring-")
    (app,) = analyze(text[text.rindex("\n", 0, text.index("Finished restoring changelog")) + 1 :]).applications
    assert "state restores" not in app.checked
    assert any("took to restore" in blind_spot for blind_spot in app.cannot_see)


def test_a_streams_client_in_state_error_has_failed_even_if_the_log_lacks_the_exception(analyze):
    line = "[2026-01-05 10:00:00,000] INFO stream-client [s] State transition from PENDING_ERROR to ERROR"
    (app,) = analyze(f"{line} (org.apache.kafka.streams.KafkaStreams)\n").applications
    assert [(f.kind, f.details["group"]) for f in app.findings] == [("failure", "s")]


@pytest.mark.parametrize(
    ("context", "setting", "wrong"),
    [
        ("Consumer clientId=c, groupId=g", "max.poll.interval.ms", "override"),
        (
            "Consumer clientId=connector-consumer-s-0, groupId=connect-s",
            "consumer.override.max.poll.interval.ms",
            " max.",
        ),
        ("Worker clientId=connect-1, groupId=cluster", "rebalance.timeout.ms", "max.poll"),
    ],
)
def test_advice_names_the_setting_as_that_kind_of_member_reads_it(analyze, context, setting, wrong):
    message = "Member m sending LeaveGroup request to coordinator b:1 due to its poll timeout has expired."
    (finding,) = (
        analyze(f"[2026-01-05 10:00:00,000] INFO [{context}] {message} ({COORDINATOR})\n").applications[0].findings
    )
    assert finding.details["setting"] == setting
    assert (setting in finding.advice, wrong in finding.advice) == (True, False)


@pytest.mark.parametrize("protocol", ["consumer", "streams"])
def test_the_newer_protocols_are_not_told_to_set_a_session_timeout_on_the_client(analyze, protocol):
    events = [f"joins the {protocol} group", "fenced from the group because the member session expired."]
    line = "[2026-01-05 10:00:00,000] INFO [GroupId g] Member m {} (kafka.GroupMetadataManager)\n"
    (finding,) = analyze("".join(map(line.format, events))).applications[0].findings
    assert finding.details["setting"] == f"{protocol}.session.timeout.ms"
    assert " session.timeout.ms" not in finding.advice


def test_a_member_that_dies_holds_its_partitions_until_it_is_expelled(analyze, recorded):
    run = recorded("planted-4")
    clients = only(text_of(run, "clients.log"), "vanishing-classic")
    clients = re.sub(r".*visitor.*(Revoke previously|pro-actively).*\n", "", clients)
    (app,) = analyze(clients, only(text_of(run, "server.log"), "vanishing-classic")).applications
    (finding,) = app.findings
    assert "also sat unread for the session timeout" in finding.evidence
    assert finding.upper_bound_s is None
    assert app.counts.killed_task_attempts == 2


def test_an_unfinished_restore_is_found(analyze, recorded):
    text = only(text_of(recorded("planted-4"), "clients.log"), "restoring-", "groupId=restoring")
    cut = text[: text.rindex("\n", 0, text.index("Finished restoring changelog")) + 1]
    cut += re.sub(r"\] .*", "] INFO still here (kafka.Clock)", text[len(cut) :].partition("\n")[0]) + "\n"
    (finding,) = analyze(cut).applications[0].findings
    assert "had not reached offset 4,000" in finding.evidence
    assert finding.upper_bound_s is None


@pytest.mark.slow
def test_a_text_log_beside_its_capture_is_not_counted_again(recorded):
    run = recorded("planted-3")
    both = run.load("capture", "server.log", "clients.log", "connect.log", "server.log-requests")
    for table in ("kafka_rebalance_cause", "kafka_ownership", "kafka_request", "task"):
        assert both.sql(f"select count(*) from {table}") == run.load().sql(f"select count(*) from {table}")


def test_a_brokers_log_in_another_time_zone_is_moved_onto_the_consumers_clock(analyze, recorded, billing):
    server = only(text_of(recorded("planted-4"), "server.log"), "billing-classic")
    shifted = re.sub(r"(?m)^(\[\S+ )(\d\d)", lambda match: f"{match[1]}{(int(match[2]) + 1) % 24:02}", server)
    (true,), (moved,) = (analyze(text, billing).applications for text in (server, shifted))
    assert "clock_offset" in {gap.code for gap in moved.gaps} - {gap.code for gap in true.gaps}
    assert moved.findings[0].details.pop("topics") == true.findings[0].details.pop("topics")
    assert moved.findings[0].details == pytest.approx(true.findings[0].details, abs=0.2)


def test_runs_at_different_times_are_different_applications(recorded):
    assert (
        len(obsdk.load(recorded("planted-3").path("capture"), recorded("healthy-4").path("capture")).applications) == 2
    )


@pytest.mark.parametrize("kept", [20, 40])
def test_another_layout_with_short_logger_names(analyze, billing, kept):
    statement = re.compile(r"^\[(.*?)\] (\w+) (.*?) \(org\.apache[\w.]*\.(\w+)\)$", re.MULTILINE | re.DOTALL)
    text = statement.sub(lambda m: f"{m[1]} {m[2]} {f'o.a.k.c.c.i.{m[4]}'[-kept:]} - {m[3]}", billing)
    (finding,) = analyze(text, layout="%d %p %c{1.} - %m%n").applications[0].findings
    assert (finding.details["member"], finding.details["events"]) == ("slow-classic", 3)
    assert finding.details["topics"] == ["orders-classic"]


def test_names_stay_text(analyze, billing):
    name = "it's <b>, (50%)"
    (finding,) = analyze(billing.replace("billing-classic", name)).applications[0].findings
    assert finding.details["group"] == name


def test_a_storm_seen_by_a_bystander_is_a_finding(analyze):
    lines = [
        f"[2026-01-05 10:{minute:02}:0{second},000] INFO [Consumer clientId=c, groupId=g] {message} ({COORDINATOR})\n"
        for minute in range(12)
        for second, message in enumerate(
            [
                "(Re-)joining group",
                f"Successfully synced group in generation Generation{{generationId={minute}, memberId='m'}}",
            ]
        )
    ]
    (finding,) = analyze("".join(lines)).applications[0].findings
    assert (finding.details["reason"], finding.details["events"]) == ("unknown", 12)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(n, marks=pytest.mark.extended) for n in range(2, 40))])
def test_mutated_logs_give_only_gaps(analyze, recorded, seed):
    chance, run = random.Random(seed), recorded("planted-4")
    names = (
        ["capture/Kafka.jsonl", "capture/Scenarios.jsonl"] if seed % 2 else ["server.log", "clients.log", "connect.log"]
    )
    junk = ["", "-1", "9" * 30, "null", "]", "{", '"', "\N{ARABIC-INDIC DIGIT THREE}", "1e999", "0"]

    def mutate(line):
        tokens = list(re.finditer(r"\w+", line))[14:]
        if not tokens or chance.random() > 0.15:
            return line * (1 if chance.random() > 0.05 else chance.choice([0, 2]))
        token = chance.choice(tokens)
        return line[: token.start()] + chance.choice(junk) + line[token.end() :]

    texts = [text_of(run, name).splitlines(keepends=True) for name in [*names, "server.log-requests"]]
    report = analyze(*("".join([lines[0], *map(mutate, lines[1:])]) for lines in texts))
    assert any(gap.code == "unmatched_lines" for app in report.applications for gap in app.gaps)
