"""Find out, before a job starts, how its capture can come home from a cluster that `obsdk setup flink` prepared.

It comes from the cluster's store through Flink's file systems, or from its log directories through its REST API.
"""

import re
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx

import obsdk
from obsdk_flink.launch import fetch
from obsdk_flink.launch.courier import Courier
from obsdk_flink.launch.setup import LOG_DIR, STORE_URL

_CLIENT = "org.apache.flink.client.program.rest.RestClusterClient"
_AGENT = re.compile(r"-javaagent:(?:.*=(?P<run>.*)/\.obsdk/|.*)obsdk\.jar")
_MOST_TRIAL_SLOTS = 64
_NOT_FROM_HERE = {
    "kernel": "--kernel records only the processes that the command starts, and it starts no TaskManager. Leave it "
    "out, as the capture has each subtask's CPU and run-queue time; or record on the hosts, as `setup` describes",
    "profile": "a profiler starts with its JVM, and the command starts no TaskManager. Give --profile to "
    "`obsdk setup flink`, and the cluster's whole capture to `obsdk analyze`",
    "warm_up": "--warm-up is for Spark alone. Leave it out",
}
_WITHOUT_RUN = "Follow `obsdk setup flink`, submit without `obsdk run`, and analyze the captures where it keeps them"


def refusal(cause: str) -> obsdk.InputError:
    return obsdk.InputError(f"nothing was submitted: {obsdk.redact(cause)}")


def follow_submit(run: obsdk.Run, at: int, is_trial: bool) -> None:
    """For `flink run`, whose second word is at that place."""
    if run.command[at] == "run-application":
        raise refusal(f"run-application does not wait for its job. {_WITHOUT_RUN}")
    try:
        courier = run.resources.enter_context(closing(Courier(run, run.command[:at], run.command[at + 1 :])))
        if (target := courier.ask("target")) == "local":
            return
        if not re.fullmatch(r"remote|.*-session", target):
            raise refusal(f"the target {target} starts a cluster of its own. {_WITHOUT_RUN}")
        if courier.ask("waits") != "true":
            raise refusal(f"a detached submit does not wait for its job. Leave out -d. Or: {_WITHOUT_RUN}")
        _refuse_options(run)
        direct = httpx.HTTPTransport()  # Flink's own client uses no proxy.
        rest = run.resources.enter_context(httpx.Client(base_url=courier.ask("url"), timeout=60, transport=direct))
    except fetch.FAULTS as error:
        raise refusal(f"Flink's client cannot find the cluster ({error}). Check the command's options") from None
    try:
        place = _place_of_captures(rest)
        slots = fetch.get_json(rest, "/overview")["slots-available"]
    except fetch.FAULTS as error:
        remedy = "Name its issuer's PEM file in SSL_CERT_FILE" if "CERTIFICATE" in str(error) else "Check that it runs"
        raise refusal(f"the cluster at {rest.base_url} does not answer ({error}). {remedy}") from None
    if is_trial:  # So that it meets every TaskManager.
        run.command.append(str(min(max(slots, 1), _MOST_TRIAL_SLOTS)))
    run.append_to_env("JAVA_TOOL_OPTIONS", [f"-Dobsdk.loggers={_CLIENT}"])
    copy = _way_home(place, rest, courier)
    run.resources.callback(fetch.submitted, run, copy, place, time.monotonic(), is_trial)


def _refuse_options(run: obsdk.Run) -> None:
    for name, cause in _NOT_FROM_HERE.items():
        if any(value for option, value in run.options.items() if option.startswith(name)):
            raise refusal(cause)


def _place_of_captures(rest: httpx.Client) -> str:
    options = fetch.get_json(rest, "/jobmanager/environment")["jvm"]["options"]
    if not (agent := next(filter(None, map(_AGENT.fullmatch, options)), None)):
        has_flags = any(option.startswith("-Dobsdk.output=") for option in options)
        lack = "has obsdk's settings, but did not find obsdk.jar" if has_flags else "was started without obsdk"
        raise refusal(
            f"the JobManager at {rest.base_url} {lack}. Follow `obsdk setup flink` and restart the cluster; or submit "
            f"without `obsdk run`, and use `obsdk analyze {rest.base_url}`, which needs no capture"
        )
    given = [option.partition("=")[2] for option in options if option.startswith("-Dobsdk.output=")]
    output = given[-1] if given else "stdout"
    if agent["run"] and (not given or output == LOG_DIR or STORE_URL.fullmatch(output)):
        return agent["run"]
    if STORE_URL.fullmatch(output):
        settings = {each["key"]: each["value"] for each in fetch.get_json(rest, "/jobmanager/config")}
        cluster = settings.get("kubernetes.cluster-id") or settings.get("high-availability.cluster-id", "default")
        return f"{output}/{cluster.strip('/')}"
    return str(output)


def _way_home(place: str, rest: httpx.Client, courier: Courier) -> fetch.Copy:
    if place == LOG_DIR:
        return partial(fetch.from_logs, rest)
    if Path(place).is_absolute() and Path(place).is_dir():
        place = f"file://{place}"
    elif not STORE_URL.fullmatch(place):
        raise refusal(
            f"the cluster's captures go to {place} on its own hosts. Set it up with `--flink-store URL`, or change "
            f"its -Dobsdk.output to {LOG_DIR}"
        )
    try:
        courier.ask("open", place)
    except OSError as error:
        # A store that is only out of order must not stop the job.
        if "UnsupportedFileSystemScheme" in str(error):
            raise refusal(f"this host's Flink has no plugin for {place}. Add the cluster's to its `plugins`") from None
    return partial(fetch.from_store, courier, place)


def follow_application(run: obsdk.Run, script: str) -> None:
    """For `standalone-job.sh`, which is its job's JobManager."""
    _refuse_options(run)
    client = ["bash", str((run.home_of(script) or Path(script).parent.parent) / "bin" / "flink")]
    run.resources.callback(fetch.application, run, client, time.monotonic())
