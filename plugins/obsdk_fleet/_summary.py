"""The ranking: repeated runs as one job, by what could be saved, and which jobs fail or have regressed."""

from collections.abc import Iterator, Mapping
from typing import Any

import duckdb
from pydantic import BaseModel

import obsdk
from obsdk import counted, format_seconds
from obsdk_fleet._views import select

_JOBS_KEPT, _JOBS_PRINTED = 200, 10

# Errors of no known class are told apart by their exception's type.
_FAILURES = """
select cause, framework, job, count(distinct run_key) as runs,
       count(distinct run_key) filter (kind = 'failure') as failed_runs,
       sum(core_hours) filter (kind = 'failure' and rank = 1) as failed_core_hours,
       arg_max(coalesce(first_cause, evidence), latest) as error, arg_max(advice, latest) as advice,
       arg_max(source, latest) as last_source
from (select *, (coalesce(start_ms, 0), run_key, -rank) as latest from findings join applications using (run_key))
where kind in ('failure', 'failed_job', 'restart', 'retries')
group by cause, framework, job, case when cause is null then split_part(first_cause, ':', 1) end
order by failed_runs desc, failed_core_hours desc, runs desc, 1, 2, 3, 7
"""


class Gains(BaseModel):
    """For each run of a job: what `tune`'s settings would gain next, and what the changes worth keeping gained."""

    settings: dict[str, str]
    next_s: float | None
    next_core_hours: float | None
    changes: int
    past_s: float | None
    past_core_hours: float | None

    def __str__(self) -> str:
        def amount(core_hours: float | None, seconds: float | None) -> str:
            if seconds is not None and seconds < 0:
                return f"{hours(core_hours)} core-hours a run, for {format_seconds(-seconds)} more time"
            time = "unknown time" if seconds is None else format_seconds(seconds)
            return f"{hours(core_hours)} core-hours and {time} a run"

        future = [f"tune would gain {amount(self.next_core_hours, self.next_s)}"] if self.settings else []
        has_gained = self.past_core_hours or self.past_s
        past = [f"earlier changes gained {amount(self.past_core_hours, self.past_s)}"] if has_gained else []
        return "; ".join(future + past)


class Job(BaseModel):
    """`top_finding` is the kind that it has lost most to. The three texts are of the run in which that cost most."""

    framework: str
    job: str
    runs: int
    failed_runs: int
    core_hours: float | None
    saving_core_hours: float | None
    saving_s: float | None
    top_finding: str | None
    problem: str | None
    evidence: str | None
    advice: str | None
    last_source: str | None
    last_s: float | None
    usual_s: float | None
    regressed: bool
    page: str
    tuning: Gains | None


class Failures(BaseModel):
    """One job's runs that failed, or had retries or restarts, of one class. The texts are those of the latest."""

    cause: str | None
    framework: str
    job: str
    runs: int
    failed_runs: int
    failed_core_hours: float | None
    error: str | None
    advice: str | None
    last_source: str | None


class Fleet(BaseModel):
    """What `obsdk fleet --json` prints; `str()` gives its text. The lists hold the first 200; the tables hold all."""

    output: str
    analysed: int
    unchanged: int
    undelivered: int
    applications: int
    errors: dict[str, int]
    core_hours: float | None
    saving_core_hours: float | None
    unknown_cores: int
    jobs: list[Job]
    regressed: list[Job]
    failures: list[Failures]

    def __str__(self) -> str:
        return obsdk.printable("\n".join(self._lines()))

    def headline(self) -> str:
        applications = counted(self.applications, "application")
        if self.core_hours is None:
            return f"{applications}, with no record of the cores used."
        saving = "no saving has a price"
        if self.saving_core_hours is not None:
            saving = f"{hours(self.saving_core_hours)} could be saved"
        unknown = f" That leaves out {self.unknown_cores:,} with no record of their cores."
        return f"{applications} used {hours(self.core_hours)} core-hours; {saving}.{unknown * bool(self.unknown_cores)}"

    def _lines(self) -> Iterator[str]:
        yield self.headline()
        yield f"\n{'could save':>10} {'of':>9} {'runs':>6}  {'cause':<15} job"
        for job in self.jobs[:_JOBS_PRINTED]:
            name = _brief(job.job) + (f"  ({job.failed_runs:,} failed)" if job.failed_runs else "")
            figures = f"{hours(job.saving_core_hours):>10} {hours(job.core_hours):>9} {job.runs:>6,}"
            yield f"{figures}  {job.top_finding or '-':<15} {job.framework} {name}"
        if self.failures:
            yield f"\n{'failed':>10} {'runs hit':>9}  {'class':<24} job"
        for group in self.failures[:_JOBS_PRINTED]:
            name = f"{group.framework} {_brief(group.job)}"
            error = "" if group.cause else f": {_brief(group.error or '')}"
            yield f"{group.failed_runs:>10,} {group.runs:>9,}  {group.cause or 'unknown':<24} {name}{error}"
        yield ""
        for job in self.regressed[:_JOBS_PRINTED]:
            times = f"{format_seconds(job.last_s or 0)}, against {format_seconds(job.usual_s or 0)} usually"
            yield f"Regressed: {_brief(job.job)} last took {times}."
        tuned = [(job, job.tuning) for job in self.jobs if job.tuning and str(job.tuning)]
        for job, gains in tuned[:_JOBS_PRINTED]:
            yield f"Tuning: {_brief(job.job)}: {gains}."
        if self.errors:
            yield (
                f"Errors: {', '.join(f'{count:,} {kind}' for kind, count in self.errors.items())}; see errors.parquet."
            )
        yield (
            f"{counted(self.analysed, 'log')} analysed and {self.unchanged:,} unchanged. "
            f"The results are in {self.output}"
        )


def summarise(
    database: duckdb.DuckDBPyConnection,
    gains: Mapping[str, Gains],
    output: str,
    analysed: int,
    unchanged: int,
    undelivered: int,
) -> Fleet:
    def listed(sql: str) -> list[dict[str, Any]]:
        return select(database, f"{sql} limit {_JOBS_KEPT}")

    def jobs(which: str) -> list[Job]:
        return [Job(**row, tuning=gains.get(row["page"])) for row in listed(f"from jobs {which}")]

    ((count, core_hours, saving, unknown),) = database.execute(
        "select count(*), sum(core_hours), sum(saving_core_hours), count(*) - count(core_hours) from applications"
    ).fetchall()
    return Fleet(
        output=output,
        analysed=analysed,
        unchanged=unchanged,
        undelivered=undelivered,
        applications=count,
        errors=dict(database.execute("select kind, count(*) from errors group by 1 order by 2 desc, 1").fetchall()),
        core_hours=core_hours,
        saving_core_hours=saving,
        unknown_cores=unknown,
        jobs=jobs("order by nth"),
        regressed=jobs("where regressed order by last_s - usual_s desc, job"),
        failures=[Failures(**row) for row in listed(_FAILURES)],
    )


def _brief(text: str) -> str:
    return " ".join(text.split())[:60]


def hours(value: float | None) -> str:
    return "unknown" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
