"""`obsdk run` and `obsdk setup`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from obsdk._errors import InputError
from obsdk._framework import Framework, Recorder
from obsdk._launch import child, jar
from obsdk._launch import classpath as classpaths
from obsdk._launch.run import Run
from obsdk._plugins import Plugins

_Path = str | os.PathLike[str]


def run(
    command: Sequence[_Path],
    directory: _Path,
    *,
    frameworks: Iterable[str] = (),
    classpath: Iterable[_Path] = (),
    loggers: Iterable[str] = (),
    max_bytes: int | None = None,
    env: Mapping[str, str] | None = None,
    forward_signals: bool = False,
    warn: Callable[[str], None] | None = None,
    plugins: Iterable[object] = (),
    **options: Any,
) -> int:
    """Run a command with its JVMs captured into `directory`, and give its exit code, or minus its fatal signal.

    `frameworks` and `classpath` are found from the command unless they are given. `loggers` are captured besides the
    frameworks' own. `forward_signals` passes this process's signals on, and needs the main thread. `warn` is called
    with each warning. Other keywords are the options of plugins, such as `profile=True`.
    """
    if not command:
        raise InputError("no command given: put it after `--`, as in `obsdk run -o DIR -- spark-submit job.py`")
    extensions = Plugins(plugins)
    job = _new_run([os.fspath(word) for word in command], directory, env, options, warn)
    child.check_runnable(job.command[0], job.env)
    job.classpath = classpaths.of_java_command(job.command, job.env)
    known = extensions.call("obsdk_framework")
    job.frameworks = [_named(name, known) for name in frameworks] or _recognised(job, known)
    _find_jars(job, classpath)
    job.settings |= {"output": str(job.directory), "run": os.urandom(6).hex()}
    recorders = _prepare(job, extensions, loggers, max_bytes)
    job.env |= {
        f"OBSDK_{name.upper()}": job.settings.get(name, "") for name in ("output", "run", "frameworks", "max_bytes")
    }
    earlier = _captures(job)
    with job.resources:
        if job.classpath:
            _inject(job)
        for recorder in recorders:
            if recorder.record:
                job.resources.enter_context(recorder.record(job))
        code = child.run(job, forward_signals)
        child.wait_for_stragglers(_captures(job) - earlier, job.settings["run"])
    if job._jar_awaits_at and code == 0:  # A standalone master's submit exits 0 even if its driver failed.
        raise InputError(
            f"the job did not start: the cluster never fetched obsdk.jar from {job._jar_awaits_at}, this host. "
            "See the driver's log; if it cannot reach that address, give the job an event log on HDFS or S3"
        )
    if _captures(job) - earlier:
        _record_exit(job, code)
    else:
        job.warn(_nothing_captured(job))
    return code


def setup(
    framework: str,
    directory: _Path,
    *,
    classpath: Iterable[_Path] = (),
    loggers: Iterable[str] = (),
    max_bytes: int | None = None,
    env: Mapping[str, str] | None = None,
    warn: Callable[[str], None] | None = None,
    plugins: Iterable[object] = (),
    **options: Any,
) -> str:
    """Write a framework's capture jar and cluster settings into `directory`, and give the README.md written there."""
    extensions = Plugins(plugins)
    job = _new_run([], directory, env, options, warn)
    chosen = _named(framework, extensions.call("obsdk_framework"))
    job.frameworks = [chosen]
    _find_jars(job, classpath)
    if not job.classpath:
        raise InputError(f"{framework}'s jars were not found here; name their directory with --classpath")
    _prepare(job, extensions, loggers, max_bytes)
    _build(job)
    plugin_sections, job.instructions = job.instructions, [f"# Capturing {framework}"]
    (chosen.setup or _generic_setup)(job)
    text = "\n\n".join(job.instructions + plugin_sections) + "\n"
    job.write("README.md", text)
    return text


def _new_run(
    command: list[str],
    directory: _Path,
    env: Mapping[str, str] | None,
    options: dict[str, Any],
    warn: Callable[[str], None] | None,
) -> Run:
    job = Run(command=command, env=dict(os.environ if env is None else env), directory=Path(directory).absolute())
    job.options, job.warn = options, warn or job.warn
    return job


def _named(name: str, known: list[Framework]) -> Framework:
    known = [framework for framework in known if framework.in_jvm]
    for framework in known:
        if framework.name == name.lower():
            return framework
    raise InputError(f"there is no framework {name!r}; choose from {', '.join(sorted(f.name for f in known))}")


def _recognised(job: Run, known: list[Framework]) -> list[Framework]:
    markers = [framework.marker_class for framework in known if framework.marker_class]
    present = classpaths.classes_present(job.classpath, markers) if job.classpath else set()
    found = [f for f in known if f.marker_class in present or (f.recognise and f.recognise(job))]
    return [f for f in found if not any(other.name in f.yields_to for other in found)]


def _find_jars(job: Run, given: Iterable[_Path]) -> None:
    entries = list(given)
    for entry in entries:
        if not classpaths.expand([entry]):
            raise InputError(f"--classpath {os.fspath(entry)}: there is nothing there; give jars, or their directory")
    job.classpath = classpaths.with_nested(classpaths.expand(entries, jars_in_directories=True)) + job.classpath
    if not job.classpath:
        job.classpath = classpaths.expand(path for f in job.frameworks if f.find_jars for path in f.find_jars(job))


def _prepare(job: Run, extensions: Plugins, loggers: Iterable[str], max_bytes: int | None) -> list[Recorder]:
    recorders: list[Recorder] = extensions.call("obsdk_record")
    if unknown := job.options.keys() - {option.name for recorder in recorders for option in recorder.options}:
        raise InputError(f"no plugin has the option {', '.join(sorted(unknown))}; check its spelling")
    try:
        job.files.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{job.directory}: cannot be written: {error.strerror}; give another with -o") from None
    job.settings |= {
        "frameworks": ",".join(framework.name for framework in job.frameworks),
        "loggers": ",".join([*(name for framework in job.frameworks for name in framework.loggers), *loggers]),
        "context_keys": ",".join(key for framework in job.frameworks for key in framework.context_keys),
        **({"max_bytes": str(max_bytes)} if max_bytes else {}),
    }
    job.java += [sources for framework in job.frameworks for sources in framework.java]
    for recorder in recorders:
        if recorder.prepare:
            recorder.prepare(job)
    job.settings["jvm_options"] = " ".join(job.jvm_options)
    for warning in extensions.warnings:
        job.warn(warning)
    return recorders


def _build(job: Run) -> None:
    if "=" in str(job.jar):
        raise InputError(f"{job.directory}: Java cannot load an agent from a path with `=` in it; give another with -o")
    if not classpaths.classes_present(job.classpath, [jar.LOG4J1, jar.LOG4J2, jar.LOGBACK, jar.JBOSS]):
        job.warn("the class path has no log4j-core, reload4j, Logback or JBoss LogManager: no log message is captured")
    jar.build_jar(job.jar, job.classpath, job.java, job.settings, job.jar_files, job.env, job.warn)
    for notify in job.on_built:
        notify()


def _inject(job: Run) -> None:
    _build(job)
    stub = jar.build_stub(job.jar)
    job._stub = None if "=" in str(stub) else stub
    for inject in dict.fromkeys(framework.inject for framework in job.frameworks) or [None]:
        (inject or Run.inject_everywhere)(job)


def _captures(job: Run) -> set[Path]:
    return set(job.directory.rglob("*.jsonl"))


def _record_exit(job: Run, code: int) -> None:
    record = {"obsdk": job.settings["run"], "n": 0, "type": "exit", "code": code}
    try:
        (job.directory / f"run-{record['obsdk']}.jsonl").write_bytes(msgspec.json.encode(record) + b"\n")
    except OSError as error:
        job.warn(f"the command's exit status could not be kept in {job.directory}: {error.strerror}")


def _nothing_captured(job: Run) -> str:
    if not job.frameworks:
        cause = "the command was not recognised; name its framework with --framework, and its jars with --classpath"
    elif not job.classpath:
        cause = f"{job.frameworks[0].name}'s jars were not found; name their directory with --classpath"
    else:
        cause = "the job did not start, or ran in JVMs that the command did not start, which need `obsdk setup`"
    return f"nothing was captured in {job.directory}: {cause}"


def _generic_setup(job: Run) -> None:
    job.instruct(
        "Copy obsdk.jar to every host or image, and add to each JVM's options in the script that starts it:\n\n"
        f"    {job.shell_flags(['/opt/obsdk/obsdk.jar'], '/var/log/obsdk')}\n\n"
        "Where disks vanish, use `-Dobsdk.output=stdout` and give the collected output to `obsdk analyze`."
    )
