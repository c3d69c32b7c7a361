"""Analyses, the order in which they run, and what becomes of what they detect."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from obsdk._errors import UNFINISHED, raise_if_fatal
from obsdk._findings import steps
from obsdk._findings.cause import Advice, Cause, Looked, Remark
from obsdk._findings.failures.records import Catalogue
from obsdk._model.application import Application
from obsdk._model.sweep import sweep
from obsdk._plugins import debugging, describe

if TYPE_CHECKING:
    from obsdk._output.pages.panel import Panel


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """One step over an application's tables. It fills tables, or yields what it detects, or both.

    It runs after every analysis that `makes` something that it `needs` or comes `after`, and is skipped, with the
    reason, if a table that it needs is empty. One that comes after `finding` can read `Application.causes`.
    """

    name: str
    run: Callable[[Application], Iterable[Cause | Looked | Remark] | None]
    finds: tuple[type[Cause], ...] = ()
    """The causes that it can yield. This registers their kinds, for `--fail-on` and the docs."""
    needs: tuple[str, ...] = ()
    makes: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    frameworks: tuple[str, ...] = ()
    """Those that it applies to; empty for all."""
    panels: Callable[[Application], Iterable[Panel]] | None = None
    """Its part of the HTML report, called only when one is written."""

    def _precedes(self, other: Analysis) -> bool:
        made = (*self.makes, "finding") if self.finds and "finding" not in self.after else self.makes
        return self is not other and any(table in other.needs or table in other.after for table in made)


def analyse(app: Application, offered: Sequence[object]) -> None:
    """Detect, price, rank and word, and fill the `finding` and `gap` tables."""
    advice = next((item for item in offered if isinstance(item, Advice) and item.framework == app.framework), None)
    app._terms = advice.terms if advice else {}
    app._catalogues = [item for item in offered if isinstance(item, Catalogue)]
    analyses = [a for a in offered if isinstance(a, Analysis) and (not a.frameworks or app.framework in a.frameworks)]
    try:
        detected = _detect(app, analyses)
        remarks = [item for item in detected if isinstance(item, Remark)]
        with _contained(app, "the pricing and wording of findings"):
            priced = steps.price(app, app.causes)
            app._findings = steps.word(app, steps.rank(priced), advice, remarks)
            steps.account(app, [item for item in detected if isinstance(item, Looked)], priced)
    except BaseException as error:  # A caller who goes on, as in a notebook, must not get what looks like an answer.
        app.add_gap("analysis_failed", f"the analysis was stopped ({describe(error)})", "load the source again")
        raise_if_fatal(error)
        raise
    finally:
        app._findings = app._findings or []
        if any(gap.code in UNFINISHED for gap in app.gaps):
            app.checked.clear()
    columns = {column.name for column in app._store.tables["finding"].columns}
    for rank, finding in enumerate(app.findings, 1):
        app.add("finding", rank=rank, **finding.model_dump(include=columns))
    for gap in app.gaps:
        app.add("gap", **gap.model_dump())
    sweep(app)


def _detect(app: Application, waiting: list[Analysis]) -> list[Cause | Looked | Remark]:
    detected: list[Cause | Looked | Remark] = []
    spoiled: set[str] = set()
    while analysis := next((a for a in waiting if not any(b._precedes(a) for b in waiting)), None):
        waiting = [a for a in waiting if a is not analysis]
        if unfinished := spoiled.intersection(analysis.needs):
            app._skipped_analyses[analysis.name] = f"the analysis that makes {min(unfinished)} did not finish"
        elif missing := [table for table in analysis.needs if not app.has(table)]:
            app._skipped_analyses[analysis.name] = f"no rows in {', '.join(missing)}"
            continue
        else:
            with _contained(app, f"analysis {analysis.name}"):
                found = list(analysis.run(app) or ())
                app.causes += tuple(item for item in found if isinstance(item, Cause))
                detected += found
                app._analyses_run.append(analysis)
                continue
        spoiled |= set(analysis.makes) - {"finding"}
    for analysis in waiting:
        app.add_gap("analysis_failed", f"analysis {analysis.name} waits on a cycle of needs", "remove its plugin")
    return detected


@contextmanager
def _contained(app: Application, step: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise_if_fatal(error)
        if debugging():
            raise
        message = f"{step} failed ({describe(error)})"
        app.add_gap("analysis_failed", message, "rerun with OBSDK_DEBUG=1 and report the traceback")
