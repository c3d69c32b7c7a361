"""The messages of JobManagers and TaskManagers that are read."""

from dataclasses import replace

import obsdk
from obsdk_flink.read.events import ATTEMPT

_RUNTIME = "org.apache.flink.runtime"
_ID = "[0-9a-f]{32}"
_JOB = f"(?P<job>{_ID})"
_ATTEMPT = f"(?P<id>{ATTEMPT})"
_SUBTASK = r"(?P<name>.*) \(\d+/(?P<parallelism>\d{1,9})\)"
_NUMBER = r"(?P<number>\d{1,18})"
_SWITCH = r"(?P<old>\w+) to (?P<state>[A-Z]+)"
_GRAPH, _TASK = f"{_RUNTIME}.executiongraph", f"{_RUNTIME}.taskmanager.Task"
_CHECKPOINT = f"{_RUNTIME}.checkpoint"
_CHANGED = " switched from "
_SLOT = f"(?P<slot>{_ID})"
_TOOK = r"\((?P<bytes>\d{1,18}) bytes\D+(?P<ms>\d{1,10}) ms"


def _rule(name: str, pattern: str, logger: str | None = _RUNTIME, hint: str | None = None) -> obsdk.LogRule:
    """For a message that begins so. The names in it are the user's, and may have several lines."""
    return obsdk.LogRule(name, f"(?s)^{pattern}", logger, hint)


RULES = (
    _rule("job_state", rf"Job (?P<name>.*) \({_JOB}\) switched from state {_SWITCH}", _GRAPH),
    _rule("master_state", rf"{_SUBTASK} \({_ATTEMPT}\) switched from {_SWITCH}", _GRAPH, _CHANGED),
    _rule("worker_state", rf"{_SUBTASK}#\d+ \({_ATTEMPT}\) switched from {_SWITCH}", _TASK, _CHANGED),
    _rule("freed", rf"Freeing task resources for .* \({_ATTEMPT}\)", _TASK),
    _rule("deployed", rf"Deploying .* attempt id {_ATTEMPT} and .* to (?P<worker>\S+) @ (?P<host>\S+)", _GRAPH),
    _rule("graph", f"Created execution graph (?P<graph>{_ID}) for job {_JOB}", _GRAPH),
    _rule("submitted", rf"Received (?:job|JobGraph) submission '?(?P<name>.*?)'? \({_JOB}\)"),
    _rule("submitted", rf"Initializing job '?(?P<name>.*?)'? \({_JOB}\)"),
    _rule("scheduling", r"Starting scheduling with scheduling strategy \[.*\.(?P<strategy>\w+)\]"),
    _rule("terminal", f"Job {_JOB} reached terminal state (?P<state>[A-Z]+)"),
    _rule("recovering", rf"\d+ tasks will be restarted to recover (?:the failed task {_ATTEMPT})?"),
    _rule("global_failure", r"Trying to recover from a global failure"),
    _rule("global_failure", r"Restarting job\."),
    _rule("slot", f"Receive slot request {_SLOT} for job {_JOB}"),
    _rule("received", rf"Received task .* \({_ATTEMPT}\), deploy into slot with allocation id {_SLOT}"),
    _rule("triggered", rf"Triggering checkpoint {_NUMBER} \(type=(?P<type>.*)\) @ \d+ for job {_JOB}", _CHECKPOINT),
    _rule("completed", f"Completed checkpoint {_NUMBER} for job {_JOB} {_TOOK}", _CHECKPOINT, "Completed checkpoint "),
    _rule("expired", f"Checkpoint {_NUMBER} of job {_JOB} expired before completing", _CHECKPOINT),
    _rule("declined", f"Decline checkpoint {_NUMBER} by task .* of job {_JOB}", _CHECKPOINT),
    _rule("declined", f"Failed to trigger or complete checkpoint {_NUMBER} for job {_JOB}", _CHECKPOINT),
    _rule("starved", r"Could not acquire the minimum required .*Registered TMs: (?P<workers>\d{1,9})"),
    _rule("lost", r"Worker (?P<worker>[^\s(]+)\S* is terminated\. Diagnostics: (?P<why>.*)"),
    _rule("fatal", "Fatal error occurred while executing the TaskManager"),
    _rule("version", r" ?Starting \w[\w ]* \(Version: (?P<version>[^,]+),"),
    _rule("setting", r"Loading (?:dynamic )?configuration property: (?P<key>[^,\n]+), (?P<value>.*)", None),
)
STATE_RULES = tuple(replace(rule, hint=None) for rule in RULES if rule.name in ("master_state", "worker_state"))
