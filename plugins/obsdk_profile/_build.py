"""Add up a selection's samples, and say what they cover."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import obsdk
from obsdk_profile._frames import TRUNCATED, stable
from obsdk_profile._profile import Profile, Unit
from obsdk_profile._selection import Selection

_UNITS: dict[str, Unit] = {"alloc": "bytes", "lock": "nanoseconds"}
_FEW_SAMPLES = 30
_TASK_CPU = """(
    select s.id, s.parent_id, s.start_ns, s.end_ns, coalesce(m.cpu_ns, s.cpu_ns) cpu_ns
    from task_attempt s left join (
        select subject_id, sum(value) cpu_ns from measure where name = 'on_cpu' and start_ns is not null group by 1
    ) m on m.subject_id = s.id)"""
# A total that missed many tasks' CPU time would overstate the coverage.
_TOTAL_CPU = "case when count(cpu_ns) >= 0.95 * count(*) then sum(cpu_ns)::bigint end"
_CPU_OF_TASKS = f"select {_TOTAL_CPU} from {_TASK_CPU} where id in (from within)"
_CPU_ON_PATH = f"""
    select (select sum(weight) from chosen where kind = 'cpu' and span_id is not null and not is_python), {_TOTAL_CPU}
    from (select t.cpu_ns * ((c.end_ns - c.start_ns) / (t.end_ns - t.start_ns)) cpu_ns
          from critical_path c join {_TASK_CPU} t on t.id = c.span_id and t.end_ns > t.start_ns)"""
_CPU_OF_JVMS = "select sum(sampled_ns), sum(cpu_ns) from recording where sampled_ns is not null"
# `thread_cpu_ns` is what the samples of JVM threads on a CPU stand for.
_TALLIES = """
    select {group}, {{'shown': sum(count) filter (is_shown), 'hidden': sum(count) filter (not is_shown),
        'native': sum(count) filter (is_shown and kind = 'native'),
        'python': sum(count) filter (is_shown and is_python),
        'truncated': sum(count) filter (is_shown and stack_id in (select id from stack where truncated)),
        'unknown': sum(count) filter (is_shown and weight is null), 'weight': sum(weight) filter (is_shown),
        'thread_cpu_ns': sum(weight) filter (kind in ('cpu', 'wall') and not idle and not is_python)}}
    from chosen group by 1"""
_COUNTED = {
    "hidden": "Idle samples left out: {:,} (--idle shows them).",
    "native": "Samples in native methods, which JFR takes less often, running or not: {:,}.",
    "python": "Samples of Python processes, which are not part of that CPU time: {:,}.",
    "truncated": f"Samples cut at the profiler's depth limit, shown under {TRUNCATED}: {{:,}}.",
}


class _Tally(NamedTuple):
    stacks: Counter[tuple[str, ...]]
    counts: Counter[str]  # as `_TALLIES` names them


def build(selection: Selection, lines: bool = False) -> Profile:
    tally = _tallies(selection, "''", lines)[""]
    if selection.span_ids:
        return _profile(selection, tally, tally.counts["thread_cpu_ns"], selection.sql(_CPU_OF_TASKS)[0][0])
    [cpu] = selection.sql(_CPU_ON_PATH if selection.critical_path else _CPU_OF_JVMS)
    return _profile(selection, tally, *cpu)


def build_each(selection: Selection, by: str, lines: bool = False) -> dict[str, Profile]:
    """A profile for each `task` or `stage` with samples, by span id."""
    app, column, owner = selection.app, *(("span_id", "id") if by == "task" else ("stage_span_id", "parent_id"))
    tallies = _tallies(selection, column, lines)
    cpu = {} if selection.critical_path else dict(app.sql(f"select {owner}, {_TOTAL_CPU} from {_TASK_CPU} group by 1"))
    spans = app.sql("select id, coalesce(key, id), attempt, name from span where kind = ? order by start_ns, id", by)
    profiles = {}
    for span_id, key, attempt, name in spans:
        if (tally := tallies.get(span_id)) and tally.stacks:
            title = f"{by} {key}" + (f" attempt {attempt}" if attempt else "") + (f", {name}" if name else "")
            part = selection.narrowed(title, span_id)
            profiles[span_id] = _profile(part, tally, tally.counts["thread_cpu_ns"], cpu.get(span_id))
    return profiles


def _tallies(selection: Selection, group: str, lines: bool) -> dict[str, _Tally]:
    names = {row[0]: _names(*row[1:]) for row in selection.stacks(lines)}
    tallies: dict[str, _Tally] = defaultdict(lambda: _Tally(Counter(), Counter()))
    value = "sum(weight)" if selection.kind in _UNITS else "sum(count)"
    for key, stack, total in selection.sql(f"select {group}, stack_id, {value} from shown group by all having {value}"):
        tallies[key].stacks[names[stack]] += total
    for key, counts in selection.sql(_TALLIES.format(group=group)):
        tallies[key].counts.update({name: count or 0 for name, count in counts.items()})
    return tallies


def _names(frames: list[str], lines: list[int | None] | None, truncated: bool) -> tuple[str, ...]:
    names = list(map(stable, frames))
    if lines:
        names = [f"{name}:{line}" if line else name for name, line in zip(names, lines, strict=True)]
    return (TRUNCATED, *names) if truncated else tuple(names)


def _profile(selection: Selection, tally: _Tally, sampled: int | None, used: int | None) -> Profile:
    """`sampled` is the CPU time that samples stand for, and `used` what was measured, of the same threads and time."""
    (stacks, counts), unit = tally, _UNITS.get(selection.kind, "samples")
    timed = unit == "samples" and not counts["unknown"]
    period = counts["weight"] // counts["shown"] if timed and counts["shown"] else None
    coverage = sampled / used if selection.kind == "cpu" and timed and sampled is not None and used else None
    notes = (_coverage_note(selection, counts, coverage, used), *selection.notes, *_notes(selection, counts))
    return Profile(selection.title, selection.kind, unit, dict(stacks), period, coverage, notes)


def _coverage_note(selection: Selection, counts: Counter[str], coverage: float | None, used: int | None) -> str:
    if selection.kind != "cpu":
        what = {"wall": "elapsed time", "alloc": "allocated bytes", "lock": "waits for locks"}[selection.kind]
        return f"The samples measure {what}, so they cover no share of CPU time."
    if coverage is None or not used:
        why = "the sampling period" if counts["unknown"] else "the CPU time used"
        return f"The share of CPU time that the samples cover is unknown, as {why} was not recorded."
    whose = "its tasks' threads used" if selection.span_ids else "the JVMs used while measured"
    if selection.critical_path:
        whose = "its tasks used, pro rata"
    note = f"The samples cover {coverage:.0%} of the {obsdk.format_seconds(used / 1e9)} of CPU time that {whose}."
    if coverage > 1.05:
        note += " Over 100% means sampling error, or that threads were sampled while they waited for a CPU."
    return note


def _notes(selection: Selection, counts: Counter[str]) -> Iterator[str]:
    if not counts["shown"]:
        tied = selection.app.sql("select 1 from sample where stage_span_id is not null limit 1")
        is_part = selection.span_ids or selection.critical_path
        yield "No sample falls here." + (" Only a capture ties samples to tasks." if is_part and not tied else "")
    elif counts["shown"] < _FEW_SAMPLES and selection.kind != "lock":
        yield "With so few samples the shares are rough."
    yield from (note.format(counts[name]) for name, note in _COUNTED.items() if counts[name])
    if stages := selection.app.sql("select value from setting where name = 'obsdk.profile.stages'"):
        yield f"Samples were taken only while these stages ran: {stages[0][0]}."
    for gap in selection.app.gaps:
        if gap.code.startswith("profile_"):
            yield f"Gap ({gap.count:,}): {gap.message}" + (f"; {gap.remedy}." if gap.remedy else ".")
