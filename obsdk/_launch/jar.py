"""Compile the Java sources against a framework's own jars, once, and pack them with a run's settings."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from obsdk._errors import InputError
from obsdk._files import replacing
from obsdk._framework import JavaSources
from obsdk._launch.classpath import cache_directory, classes_present, fingerprint

LOG4J2 = "org.apache.logging.log4j.core.LoggerContext"
# A class that log4j 1 and reload4j have, and that the bridges which imitate them lack.
LOG4J1 = "org.apache.log4j.net.SocketHubAppender"
LOGBACK = "ch.qos.logback.classic.turbo.TurboFilter"
JBOSS = "org.jboss.logmanager.LogManager"
_JAVA = Path(__file__).with_name("java")
_OWN_SOURCES = (
    JavaSources(_JAVA),
    JavaSources(_JAVA / "obsdk/log4j2", [LOG4J2]),
    JavaSources(_JAVA / "obsdk/log4j1", [LOG4J1]),
    JavaSources(_JAVA / "obsdk/logback", [LOGBACK, "org.slf4j.Marker"], optional=True),
    JavaSources(_JAVA / "obsdk/jboss", [JBOSS]),
)
_PLUGIN_PROCESSOR = "org.apache.logging.log4j.core.config.plugins.processor.PluginProcessor"
_MANIFEST = b"Manifest-Version: 1.0\r\nPremain-Class: obsdk.Agent\r\n\r\n"
_QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xshare:auto")
INSTALL_JDK = "install a JDK, such as with `apt-get install default-jdk-headless`, or set JAVA_HOME to one"


def build_jar(
    target: Path,
    classpath: Sequence[Path],
    sources: Iterable[JavaSources],
    settings: Mapping[str, str],
    files: Mapping[str, Path],
    env: Mapping[str, str],
    warn: Callable[[str], None] = lambda message: None,
) -> None:
    """Write the capture jar. Compiled classes are cached by the content of their sources."""
    offered = list({group.directory: group for group in (*_OWN_SOURCES, *sources)}.values())
    present = classes_present(classpath, [name for group in offered for name in group.needs])
    fitting = [group for group in offered if present.issuperset(group.needs)]
    members = _members(fitting, offered)
    try:
        classes = _compiled(members, classpath, LOG4J2 in present, env)
    except InputError as error:
        if not any(group.optional for group in fitting):
            raise
        members = _members([group for group in fitting if not group.optional], offered)
        classes = _compiled(members, classpath, LOG4J2 in present, env)
        first_error = next((line for line in str(error).splitlines() if ": error:" in line), str(error))
        warn(f"a part of the capture jar was left out, as it does not compile against this class path: {first_error}")
    entries = {"META-INF/MANIFEST.MF": _MANIFEST}
    for path, name in (_files(classes) | members).items():
        if name.startswith("META-INF/services/"):
            entries[name] = entries.get(name, b"") + path.read_bytes() + b"\n"
        elif path.suffix != ".java":
            entries[name] = path.read_bytes()
    # A properties file has JSON's escapes.
    properties = "".join(f"{name}={json.dumps(value)[1:-1]}\n" for name, value in settings.items())
    entries["obsdk/capture.properties"] = properties.encode()
    entries["obsdk_recorder.py"] = Path(__file__).with_name("recorder.py").read_bytes()
    _pack(target, entries | {name: path.read_bytes() for name, path in files.items()})


def build_stub(capture_jar: Path) -> Path:
    """The agent that loads a capture jar. It is kept in the cache, as a job may delete its capture's directory."""
    with zipfile.ZipFile(capture_jar) as jar:
        entries = {name: jar.read(name) for name in ("META-INF/MANIFEST.MF", "obsdk/Stub.class")}
    entries["META-INF/MANIFEST.MF"] = entries["META-INF/MANIFEST.MF"].replace(b"obsdk.Agent", b"obsdk.Stub")
    target = cache_directory().absolute() / f"agent-{hashlib.sha256(b''.join(entries.values())).hexdigest()[:20]}.jar"
    if not target.exists():
        _pack(target, entries)
    return target


def _pack(target: Path, entries: Mapping[str, bytes]) -> None:
    # A JVM from an earlier run may still have the old jar open.
    with replacing(target) as file, zipfile.ZipFile(file, "w") as jar:
        for name, content in entries.items():
            jar.writestr(zipfile.ZipInfo(name), content)


def compiler(env: Mapping[str, str]) -> list[str] | None:
    """The command that compiles Java here. Many runtimes have the compiler's module and no `javac`."""
    search = os.pathsep.join(filter(None, [env.get("JAVA_HOME") and f"{env['JAVA_HOME']}/bin", env.get("PATH")]))
    if javac := shutil.which("javac", path=search):
        return [javac, *(f"-J{flag}" for flag in _QUICK_JVM)]
    java = shutil.which("java", path=search)
    return [java, *_QUICK_JVM, "-m", "jdk.compiler/com.sun.tools.javac.Main"] if java else None


def _files(directory: Path) -> dict[Path, str]:
    """Each with its name in the jar."""
    found = [path for path in [directory, *sorted(directory.rglob("*"))] if "__pycache__" not in path.parts]
    return {path: path.relative_to(directory).as_posix() for path in found if path.is_file()}


def _members(chosen: list[JavaSources], offered: list[JavaSources]) -> dict[Path, str]:
    """The files of the chosen groups, without those of another group that lies inside one."""
    others = {path for group in offered if group not in chosen for path in _files(group.directory)}
    outermost_last = sorted((group.directory for group in chosen), reverse=True)
    return {path: name for folder in outermost_last for path, name in _files(folder).items() if path not in others}


def _compiled(members: Iterable[Path], classpath: Sequence[Path], plugins: bool, env: Mapping[str, str]) -> Path:
    sources = [path for path in members if path.suffix == ".java"]
    digest = hashlib.sha256(fingerprint(classpath).encode())
    for path in sources:
        digest.update(path.name.encode() + path.read_bytes())
    classes = cache_directory() / f"classes-{digest.hexdigest()[:20]}"
    if not classes.is_dir():
        with tempfile.TemporaryDirectory(dir=classes.parent) as scratch:
            output = Path(scratch, "classes")
            output.mkdir()
            _compile(sources, classpath, output, plugins, env)
            try:
                output.rename(classes)
            except OSError:
                if not classes.is_dir():  # Otherwise another process was quicker.
                    raise
    return classes


def _compile(
    sources: list[Path], classpath: Sequence[Path], output: Path, plugins: bool, env: Mapping[str, str]
) -> None:
    command = compiler(env)
    if command is None:
        raise InputError(f"there is no Java here to compile the capture jar with; {INSTALL_JDK}")
    arguments = ["-nowarn", "-g", "-encoding", "UTF-8", "-implicit:none", "-sourcepath", output, "-d", output]
    arguments += ["-cp", os.pathsep.join(map(str, classpath or [output]))]
    # Without the list of plugins that this processor writes, log4j would record nothing and say nothing.
    arguments += ["-processor", _PLUGIN_PROCESSOR] if plugins else ["-proc:none"]
    listing = output.with_name("arguments")
    listing.write_text(
        "\n".join('"{}"'.format(str(a).replace("\\", "\\\\").replace('"', '\\"')) for a in (*arguments, *sources))
    )
    quiet = {name: value for name, value in env.items() if not re.fullmatch(r"(JDK_|_)?JAVA_(TOOL_)?OPTIONS", name)}
    for level in (["--release", "8"], ["-source", "8", "-target", "8"]):
        done = subprocess.run(
            [*command, *level, f"@{listing}"],
            env=quiet,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if done.returncode == 0:
            return
        if "release" not in done.stderr.partition("\n")[0]:
            break
    problem = (done.stderr or done.stdout).strip()
    if "jdk.compiler" in problem:
        raise InputError(f"this Java has no compiler, which the capture jar needs once; {INSTALL_JDK}")
    raise InputError(
        "the capture jar does not compile against this class path; check --classpath, and that the JDK is as new as "
        f"the framework needs:\n{problem[:3000]}"
    )
