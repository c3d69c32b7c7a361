"""The kinds that streams share, two of them with batch jobs. Public through `obsdk.kinds`."""

from obsdk._findings.cause import Cause
from obsdk._findings.failures.kinds import Traced


class Backpressure(Cause):
    """An operator of a stream is busy all the time, and holds its inputs back.

    Raise its parallelism, or make each record cheaper.
    """

    kind = "backpressure"


class Bottleneck(Cause):
    """One operator or chain sets a stream's pace, though no backpressure shows.

    Raise its parallelism, or make each record cheaper.
    """

    kind = "bottleneck"


class Lag(Cause):
    """A stream falls behind its input.

    Give it more consumers or cores, or make each record cheaper.
    """

    kind = "lag"


class Skew(Cause):
    """A task or instance had at least twice its peers' data, and took 1.5 times as long.

    Split the large inputs, or spread the hot key with a salt. The price is that of the work spread evenly.
    """

    kind = "skew"


class Straggler(Cause):
    """A task took twice as long as its like with no more data, or a host or process 1.5 times as a rule.

    Check that machine, or find what the task waited for. The price has it run as fast as its peers.
    """

    kind = "straggler"
    label = "stragglers"


class Restart(Cause):
    """A stream, or one of its workers, died and started again.

    Remove the cause of the failure.
    """

    kind = "restart"
    label = "restarts"


class Outages(Restart, Traced):
    restarts: int
    down_s: float | None
