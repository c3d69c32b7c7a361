"""The Parquet tables. docs/tables.md is generated from these declarations."""

from obsdk import Column as C
from obsdk import Table

_RUN = C("run_key", "VARCHAR", "Names one run: its framework, id, attempt and start.")

APPLICATIONS = Table(
    "applications",
    "One row for each run. Of several logs of it, such as an event log and the driver's, the most complete counts.",
    (
        _RUN,
        C("source", "VARCHAR", "The log."),
        C("framework", "VARCHAR", "Such as `spark`."),
        C("version", "VARCHAR", "The framework's version."),
        C("id", "VARCHAR", "The framework's id for the run."),
        C("attempt", "VARCHAR", "Its attempt."),
        C("name", "VARCHAR", "Its name."),
        C(
            "job",
            "VARCHAR",
            "Its name with dates, ids and long numbers as `#`; repeated runs share it, and shells do not.",
        ),
        C("status", "VARCHAR", "`succeeded`, `failed`, `cancelled`, `running` or `unknown`."),
        C("start_ms", "BIGINT", "Its start, since the epoch."),
        C("end_ms", "BIGINT", "Its end, or the last known time."),
        C("ended", "BOOLEAN", "Whether an end was recorded."),
        C("duration_s", "DOUBLE", "Its wall time."),
        C("cores", "BIGINT", "The most cores that it held at once."),
        C("core_hours", "DOUBLE", "Cores held, over time; NULL where the log does not say."),
        C("task_attempts", "BIGINT", "Task attempts that ended."),
        C("top_finding", "VARCHAR", "The kind of its most important finding."),
        C("saving_s", "DOUBLE", "The largest priced saving; 0 if it is healthy, NULL if nothing has a price."),
        C("saving_core_hours", "DOUBLE", "Likewise in core-hours. Savings overlap, so they are not added up."),
        C("gaps", "VARCHAR[]", "The codes of its gaps."),
        C("input_bytes", "BIGINT", "What its stages read from storage."),
        C("report", "VARCHAR", "Its page in the output; NULL if none was made."),
        C("stream", "BOOLEAN", "Whether it is a stream, whose length says nothing of its speed."),
    ),
)
STAGES = Table(
    "stages",
    "One row for each stage attempt.",
    (
        _RUN,
        C("stage_id", "VARCHAR", "The framework's id."),
        C("attempt", "INTEGER", "From 0."),
        C("name", "VARCHAR", "Its name."),
        C("status", "VARCHAR", "Its outcome."),
        C("start_ms", "BIGINT", "Its start, since the epoch."),
        C("end_ms", "BIGINT", "Its end."),
        C("critical_path_s", "DOUBLE", "Its time on the critical path; NULL where the run has none."),
        C("tasks", "BIGINT", "Task attempts."),
        C("run_s", "DOUBLE", "Their run time."),
        C("gc_s", "DOUBLE", "Their GC time."),
        C("input_bytes", "BIGINT", "Read from storage."),
        C("shuffle_read_bytes", "BIGINT", "Read from earlier stages."),
        C("shuffle_write_bytes", "BIGINT", "Written for later stages."),
        C("spill_disk_bytes", "BIGINT", "Spilled."),
    ),
)
FINDINGS = Table(
    "findings",
    "One row for each finding.",
    (
        _RUN,
        C("rank", "INTEGER", "From 1, within its run."),
        C("kind", "VARCHAR", "Such as `skew`."),
        C("stage_id", "VARCHAR", "Its stage."),
        C("stage_name", "VARCHAR", "That stage's name."),
        C("saving_s", "DOUBLE", "Wall time that the change would save."),
        C("upper_bound_s", "DOUBLE", "The most that it could save, where there is no price."),
        C("saving_core_hours", "DOUBLE", "That time by the cores held in it, or what a smaller cluster saves."),
        C("evidence", "VARCHAR", "What was seen."),
        C("advice", "VARCHAR", "What to change."),
        C("cause", "VARCHAR", "The class of a failure, retry or restart; NULL if it is unknown."),
        C("first_cause", "VARCHAR", "The error that it goes back to."),
        C("summary", "VARCHAR", "The cause in a few words."),
        C("place", "VARCHAR", "Its line of code, or else its stage's or operator's name."),
    ),
)
ERRORS = Table(
    "errors",
    "One row for each log, or part of one, that gave no application or was not exported.",
    (
        C("source", "VARCHAR", "The log."),
        C("kind", "VARCHAR", "`unusable`, `skipped`, `timeout`, `memory`, `crash` or `export`."),
        C("message", "VARCHAR", "The cause, and what to do."),
    ),
)
TABLES = (APPLICATIONS, STAGES, FINDINGS, ERRORS)
