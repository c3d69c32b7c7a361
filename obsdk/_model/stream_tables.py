"""What every stream's adapter fills, for the one model of a stream."""

from obsdk._model.schema import Column as C
from obsdk._model.schema import Table

STREAM_OPERATOR = Table(
    "stream_operator",
    "A part of a stream that is scaled as one, with `edge` rows from its inputs. One without inputs is a source.",
    (
        C("id", "ID", "Its span's, if it has one."),
        C("key", "VARCHAR", "The framework's id."),
        C("name", "VARCHAR", "The name to show."),
        C("parallelism", "INTEGER", "The instances that it has now."),
        C("min_parallelism", "INTEGER", "The fewest that a plan may leave it, as others need them too."),
        C("max_parallelism", "INTEGER", "The most that would get work: its partitions, key groups or tasks."),
        C("step", "INTEGER", "How many come and go together, as an executor's slots do; NULL for 1."),
        C("room", "INTEGER", "The most that the cluster has room for now."),
        C(
            "routing",
            "VARCHAR",
            "How records reach its instances: `even`, `keyed` by hash, in whole `partitions`, or `broadcast` to all. "
            "`tasks` are partitions of which there can be more. One that is `fixed` is never resized.",
        ),
        C("sole_consumer", "BOOLEAN", "Whether each record that its inputs emit is for it, once."),
        C("serial", "DOUBLE", "The share of `busy_ns` that more instances would not divide, such as a driver's."),
        C("hot", "DOUBLE", "Of a total `busy_ns`, the share by which a hot partition outlasts the others."),
        C("used", "DOUBLE", "With `hot`, the share in which the instances had partitions to work on."),
        C("understated", "VARCHAR", "Why its readings give only a lower bound on its capacity, if they do."),
    ),
    key=("id",),
)

STREAM_READING = Table(
    "stream_reading",
    "What one instance of a stream's operator did between two times.",
    (
        C("operator_id", "ID", "The operator."),
        C("instance", "VARCHAR", "The instance; NULL for the total of all, which are then taken as even."),
        C("process_id", "ID", "Where it ran."),
        C("start_ns", "BIGINT", "The start."),
        C("end_ns", "BIGINT", "The end."),
        C("parallelism", "INTEGER", "The operator's at that time; NULL for what it is now."),
        C("records_in", "DOUBLE", "The records that it processed or, as a source, read."),
        C("records_out", "DOUBLE", "The records that it emitted."),
        C("busy_ns", "BIGINT", "Its time at work, with its waits for external calls."),
        C("cpu_ns", "BIGINT", "The part of that in which it computed, or was ready to."),
        C("contended_ns", "BIGINT", "The part of that in which it queued for a lock or a pool that instances share."),
        C("blocked_ns", "BIGINT", "The time for which what it feeds held it back."),
        C("backlog", "DOUBLE", "The records that waited for it at the end."),
        C("backlog_growth", "DOUBLE", "How many more those were than at the start."),
        C("backlog_age_ns", "BIGINT", "The age of the oldest of them."),
        C("backlog_at", "VARCHAR", "The partition that holds that one."),
    ),
)

STREAM_PARTITION = Table(
    "stream_partition",
    "A partition that an operator's instances share out, in the order of their first rows.",
    (
        C("operator_id", "ID", "The operator."),
        C("partition", "VARCHAR", "Its name."),
        C("records", "DOUBLE", "The records that came to it, in a period that all of the operator's share."),
    ),
    key=("operator_id", "partition"),
)

STREAM_HOST = Table(
    "stream_host",
    "The CPU used on a machine that a stream's further instances would share.",
    (
        C("host", "VARCHAR", "The machine, or a container with cores of its own."),
        C("start_ns", "BIGINT", "The start."),
        C("end_ns", "BIGINT", "The end."),
        C("cores", "DOUBLE", "The cores that it has."),
        C("cpu_ns", "BIGINT", "The CPU time used there."),
    ),
)

STREAM_TABLES = (STREAM_OPERATOR, STREAM_READING, STREAM_PARTITION, STREAM_HOST)
