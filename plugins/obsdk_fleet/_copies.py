"""Which rows of the state's `run` table are copies of one run, as SQL conditions on two rows' aliases.

An event log, the driver's text log and an executor's all tell of one run, each with its own start. A text log may name
no time zone, so it may be hours from the stored history. Some jobs also give every run the same id and name. For
those, a log that lies hours away has to fit to the second.
"""

import re

_ZONE_STEP_MS = 15 * 60_000
_ZONES_MS = 60 * _ZONE_STEP_MS
_SLACK_MS = 60_000
_CLOSE_FIT_MS = 2000
"""A text log's times can be cut to the second, at its start and at its end."""
_GENERATED = re.compile(r"\d{13}|[0-9a-f]{32}")


def is_one_off(id: str) -> bool:
    """Whether a framework made it from a time or at random. The ids that Flink gives every run are padded with 0."""
    return bool(_GENERATED.search(id)) and "0" * 12 not in id


def same_run(a: str, b: str) -> str:
    """Two stored histories with different starts are two runs. If `a` has no times, any run with its id will do."""
    untimed = f"{b}.identity = iif({a}.start_ms is null, {a}.identity, null) and {b}.start_ms is not null"
    texts = f"not {a}.stored and not {b}.stored and {_overlap(a, b)}"
    timed = f"{_alike(a, b)} and ({texts} or {_text_of(a, b)} or {_text_of(b, a)})"
    return f"({b}.run_key = {a}.run_key or {untimed} or {timed})"


def better(b: str, a: str) -> str:
    """Of two copies, whether the first is the more complete."""
    return (
        f"({b}.start_ms is not null, {b}.ended, {b}.stored, {b}.tasks, -{b}.gaps, {a}.log)"
        f" > ({a}.start_ms is not null, {a}.ended, {a}.stored, {a}.tasks, -{a}.gaps, {b}.log)"
    )


def may_affect(a: str, b: str) -> str:
    """A new text log can take another's place as a history's, and they may lie on either side of that."""
    untimed = f"{b}.identity = {a}.identity and {b}.start_ms is null"
    return f"({b}.run_key = {a}.run_key or {untimed} or {_near(a, b, 2 * _ZONES_MS)})"


def _text_of(text: str, stored: str) -> str:
    """Of text logs that have ended and are of different runs, only the one that fits best is the history's."""
    rival = f"""select 1 from run c where {_alike(stored, "c")} and c.ended and not c.stored
        and not {_overlap("c", text)} and {_misfit("c", stored)} < {_misfit(text, stored)}"""
    shifted = f"""{text}.zone_unknown and {_overlap_in_some_zone(text, stored)}
        and ({text}.one_off or {_misfit_ms(text, stored)} <= {_CLOSE_FIT_MS})"""
    return f"""{stored}.stored and not {text}.stored and ({_overlap(text, stored, _CLOSE_FIT_MS)} or {shifted})
        and not ({text}.ended and exists ({rival}))"""


def _near(a: str, b: str, ms: int) -> str:
    return f"{b}.identity = {a}.identity and {b}.start_ms between {a}.start_ms - {ms} and {a}.start_ms + {ms}"


def _alike(a: str, b: str) -> str:
    return f"""{_near(a, b, _ZONES_MS)} and {b}.log != {a}.log
        and coalesce({b}.attempt = {a}.attempt, true) and coalesce({b}.name = {a}.name, true)"""


def _overlap(a: str, b: str, slack_ms: int = 0) -> str:
    return f"({b}.start_ms <= {a}.end_ms + {slack_ms} and {a}.start_ms <= {b}.end_ms + {slack_ms})"


def _overlap_in_some_zone(a: str, b: str) -> str:
    longest_shift = f"{b}.end_ms + {_SLACK_MS} - {a}.start_ms"
    return f"({longest_shift} + {2 * _ZONES_MS}) % {_ZONE_STEP_MS} <= {_length(a)} + {_length(b)} + {2 * _SLACK_MS}"


def _misfit(a: str, b: str) -> str:
    """Among those that fit equally, one that needs no change of zone is best."""
    return f"({_misfit_ms(a, b)}, abs({a}.start_ms - {b}.start_ms))"


def _misfit_ms(a: str, b: str) -> str:
    """How far their starts and lengths differ, in the zone that suits best."""
    apart, half = f"abs({a}.start_ms - {b}.start_ms)", _ZONE_STEP_MS // 2
    return f"(abs(({apart} + {half}) % {_ZONE_STEP_MS} - {half}) + abs({_length(a)} - {_length(b)}))"


def _length(a: str) -> str:
    return f"({a}.end_ms - {a}.start_ms)"
