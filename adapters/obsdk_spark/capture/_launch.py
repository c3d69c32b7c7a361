"""Recognise a Spark command, find its jars, and get the capture into its driver."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import obsdk
from obsdk_spark import warm_up

_PLUGIN = "obsdk.spark.CapturePlugin"
PLUGINS_SETTING = "spark.plugins.defaultList"
_SCRIPTS = re.compile(r"(spark[23]?-(submit|shell|sql|pipelines)|pyspark|sparkR|run-example)")
_PYTHON = re.compile(r"(python|pypy)[\d.]*|pytest|ipython3?|jupyter.*|.*\.py")
_SWITCHES = ("--supervise", "--verbose", "-v", "--load-spark-defaults")
_FIND_PYSPARK = "import importlib.util as u; print(u.find_spec('pyspark').submodule_search_locations[0])"


def recognise(run: obsdk.Run) -> bool:
    """Its scripts, or a Python that has PySpark."""
    return _script_at(run) is not None or (_python(run) is not None and any(find_jars(run)))


def find_jars(run: obsdk.Run) -> list[Path]:
    return next((sorted(home.glob("jars/*.jar")) for home in _homes(run) if any(home.glob("jars/spark-core*"))), [])


def inject(run: obsdk.Run) -> None:
    """Only the driver is set up here. Its plugin takes the jar to the executors, and their captures back."""
    submit = _Submit(run)
    if run.jvm_options:
        submit.extend("spark.executor.defaultJavaOptions", " ".join(run.jvm_options), " ")
    if submit.value("spark.submit.deployMode", "--deploy-mode") == "cluster":
        _inject_remote_driver(run, submit)
        return
    # A pyspark_* module in the jar ties each Python worker to its task.
    run.env["PYTHONPATH"] = os.pathsep.join(filter(None, [run.env.get("PYTHONPATH"), str(run.jar)]))
    ours = plugins(run)
    if submit.value(PLUGINS_SETTING):
        submit.extend(PLUGINS_SETTING, ours, ",")
    elif ours != _PLUGIN:
        run.jvm_options.append(f"-Dobsdk.spark_plugins={ours}")
    if _script_at(run) is not None or _python(run) is not None:
        run.append_to_env("SPARK_SUBMIT_OPTS", run.flags())
    else:
        run.inject_everywhere()


def plugins(run: obsdk.Run) -> str:
    """Those that were asked for and are in the jar. Spark would not start with one that is not."""
    if not warm_up.is_on(run):
        return _PLUGIN
    if not warm_up.is_built(run):
        run.warn("the warm-up manager does not fit this Spark (it needs 3.5 or later), so executors will join cold")
        return _PLUGIN
    return f"{_PLUGIN},{warm_up.PLUGIN}"


def _inject_remote_driver(run: obsdk.Run, submit: "_Submit") -> None:
    submit.extend("spark.jars", str(run.jar), ",", "--jars")
    submit.extend(PLUGINS_SETTING, plugins(run), ",")
    submit.extend("spark.obsdk.output", "stdout", "")
    run.warn(
        "the driver runs on the cluster, so the capture goes to its standard output: "
        "give `obsdk analyze` the output of `yarn logs` or `kubectl logs`"
    )


def _script_at(run: obsdk.Run) -> int | None:
    return next((at for at, word in enumerate(run.command) if _SCRIPTS.fullmatch(os.path.basename(word))), None)


def _python(run: obsdk.Run) -> str | None:
    """The interpreter that the command will use."""
    for word in run.command:
        name = os.path.basename(word)
        if name == "java":
            break
        if _PYTHON.fullmatch(name):
            program = word if name.startswith(("python", "pypy")) and not name.endswith(".py") else "python3"
            return shutil.which(program, path=run.env.get("PATH"))
    return None


def _homes(run: obsdk.Run) -> Iterator[Path]:
    """Where Spark may be, in the order in which its own scripts look."""
    if home := run.env.get("SPARK_HOME"):
        yield Path(home)
    at, python = _script_at(run), _python(run)
    if at is not None or python is None:
        script = shutil.which("spark-submit" if at is None else run.command[at], path=run.env.get("PATH"))
        if script:
            prefix = Path(script).resolve().parent.parent
            yield from (prefix, *prefix.glob("lib*/python*/*-packages/pyspark"))
    if python:
        yield from Path(python).parent.parent.glob("lib/python*/site-packages/pyspark")
    if python := python or shutil.which("python3", path=run.env.get("PATH")):
        with suppress(OSError, subprocess.SubprocessError):
            asked = [python, "-c", _FIND_PYSPARK]
            done = subprocess.run(
                asked, env=run.env, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True
            )
            yield Path(os.fsdecode(done.stdout.strip()))
    if not run.command:
        yield from Path(obsdk.__file__).parent.parent.glob("pyspark")


class _Submit:
    """The settings of a spark-submit command, as Spark ranks them: flags, then --conf, then the properties file."""

    def __init__(self, run: obsdk.Run) -> None:
        self._run = run
        self._script = _script_at(run)
        self._options: list[tuple[str, str]] = []
        self._end = 0 if self._script is None else self._script + 1
        words = run.command
        while self._script is not None and self._end < len(words) and words[self._end].startswith("-"):
            flag, equals, value = words[self._end].partition("=")
            self._end += 1
            if not equals and flag not in _SWITCHES and self._end < len(words):
                value, self._end = words[self._end], self._end + 1
            self._options.append((flag, value))

    def value(self, setting: str, flag: str = "") -> str | None:
        given = [value for name, value in self._options if name == flag]
        confs = [value.partition("=") for name, value in self._options if name in ("--conf", "-c")]
        found = given or [value for name, _, value in confs if name == setting]
        return found[-1] if found else self._defaults().get(setting)

    def extend(self, setting: str, addition: str, separator: str, flag: str = "") -> None:
        """Add to the user's value, or with no separator replace it. The last mention of a setting wins."""
        value = separator.join(filter(None, [separator and self.value(setting, flag), addition]))
        words = [flag, value] if flag else ["--conf", f"{setting}={value}"]
        if self._script is not None:
            self._run.command[self._end : self._end] = words
            self._end += len(words)
        else:
            quoted = " ".join("'{}'".format(word.replace("'", "'\"'\"'")) for word in words)
            self._run.env["PYSPARK_SUBMIT_ARGS"] = (
                f"{quoted} {self._run.env.get('PYSPARK_SUBMIT_ARGS', 'pyspark-shell')}"
            )

    def _defaults(self) -> dict[str, str]:
        named = [value for name, value in self._options if name == "--properties-file"]
        home = self._run.classpath[0].parent.parent
        path = named[-1] if named else Path(self._run.env.get("SPARK_CONF_DIR") or home / "conf", "spark-defaults.conf")
        try:
            text = re.sub(r"\\\n\s*", "", Path(path).read_text(encoding="utf-8-sig", errors="replace"))
        except OSError:
            return {}
        return dict(re.findall(r"^[ \t]*(spark\.[^\s=:]+)[ \t]*[=:]?[ \t]*(.*?)[ \t]*$", text, re.M))
