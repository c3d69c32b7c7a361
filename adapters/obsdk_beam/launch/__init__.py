"""Recognise a Beam job, and get the recorder into its Python."""

import os
import zipfile
from contextlib import suppress
from pathlib import Path

import obsdk

_HERE = Path(__file__).parents[1]
JAVA = obsdk.JavaSources(_HERE / "java")
PIPELINE = "org.apache.beam.sdk.Pipeline"
_SITECUSTOMIZE = '''"""Written by `obsdk run`: records Beam, then runs the sitecustomize that this one hides."""
import contextlib, importlib.machinery, importlib.util, os, sys

with contextlib.suppress(Exception):
    import obsdk_beam_recorder

# An earlier one has run, and may be what called this one.
here, paths = os.path.dirname(os.path.abspath(__file__)), list(map(os.path.abspath, sys.path))
later = [path for path in paths[paths.index(here) :] if path != here]
hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", later)
if hidden:
    sys.modules["sitecustomize"] = importlib.util.module_from_spec(hidden)
    hidden.loader.exec_module(sys.modules["sitecustomize"])
'''


def recorder() -> obsdk.Recorder:
    import click

    option = click.Option(["--beam"], is_flag=True, help="Also time Beam transforms, on a Flink or Spark cluster.")
    return obsdk.Recorder(options=[option], prepare=_prepare)


def recognise(run: obsdk.Run) -> bool:
    """A script that imports Beam, or a jar that holds it."""
    for jar in (word for word in run.command if word.endswith(".jar")):
        with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(jar) as archive:
            if f"{PIPELINE.replace('.', '/')}.class" in archive.NameToInfo:
                return True
    return run.imports("apache_beam")


def _prepare(run: obsdk.Run) -> None:
    if run.options.get("beam"):
        run.java.append(JAVA)
    if run.command and any(framework.name == "beam" for framework in run.frameworks):
        import inspect

        # The job's environment need not have obsdk in it.
        writer = Path(inspect.getfile(obsdk.record_event))
        run.write("beam/obsdk_recorder.py", writer.read_text(encoding="utf-8"))
        run.write("beam/obsdk_beam_recorder.py", (_HERE / "recorder.py").read_text(encoding="utf-8"))
        folder = run.write("beam/sitecustomize.py", _SITECUSTOMIZE).parent
        run.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), run.env.get("PYTHONPATH")]))
