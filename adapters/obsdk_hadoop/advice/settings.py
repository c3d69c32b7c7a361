"""Which of Hadoop's settings govern this job: that depends on its API, its input format and where its tasks ran."""

import math
import re

import obsdk
from obsdk import Fix

_SPLIT_MAX = "mapreduce.input.fileinputformat.split.maxsize"
_SPLIT_MIN = "mapreduce.input.fileinputformat.split.minsize"
_MASTER_MEMORY = ("yarn.app.mapreduce.am.resource.mb", "yarn.app.mapreduce.am.command-opts")
_OLD_API_KEYS = {"mapred.mapper.class", "mapred.input.format.class"}
_NEW_API_KEYS = {"mapreduce.job.map.class", "mapreduce.job.inputformat.class"}
_LARGEST_COUNTER = """select max(value) from hadoop_counter c join span on id = span_id
                      where parent_id = ? and c.name = ? and starts_with(group_name, 'org.apache.hadoop.')"""


class Settings(dict[str, str]):
    def __init__(self, app: obsdk.Application) -> None:
        super().__init__(app.settings)
        self._app = app
        self.local = app.id.startswith("job_local")
        ((self.uber,),) = app.sql("select bool_or((attributes->>'hadoop.uber')::boolean) from span")
        self.streaming = any(name.startswith("stream.map.") for name in self)
        self.input_format = self.get("mapreduce.job.inputformat.class") or self.get("mapred.input.format.class", "")
        self.old_api = None
        """None if the settings do not say."""
        if said := self.get("mapred.mapper.new-api"):
            self.old_api = said == "false"
        elif self.keys() & (_OLD_API_KEYS | _NEW_API_KEYS):
            self.old_api = bool(self.keys() & _OLD_API_KEYS)

    def now(self, name: str) -> str:
        """A setting's name, with its value if that is known."""
        return f"{name} (now {self[name]})" if self.number(name) else name

    def number(self, name: str) -> float | None:
        try:
            number = float(self.get(name, ""))
        except ValueError:
            return None
        return number if 0 < number < math.inf else None

    def memory(self, stage: str | None) -> tuple[str, str]:
        """The settings for the container and the JVM that ran a stage, or with None the application master."""
        if stage is None or self.uber:
            return _MASTER_MEMORY
        # A stage's own options replace the shared ones whole.
        own, shared = f"mapreduce.{stage}.java.opts", "mapred.child.java.opts"
        return f"mapreduce.{stage}.memory.mb", shared if own not in self and shared in self else own

    def largest(self, stage: str, counter: str) -> int | None:
        """The most that any of a stage's attempts counted."""
        rows = self._app.sql(_LARGEST_COUNTER, f"stage:{stage}", counter) if self._app.has("hadoop_counter") else []
        return rows[0][0] if rows else None

    def raised(self, name: str, factor: int = 2) -> Fix:
        """A value is given only where the present one is known, or it might be a step the wrong way."""
        return self.change("raise", name, math.ceil((self.number(name) or 0) * factor))

    def more_heap(self, stage: str | None, extra_mb: int | None = None) -> Fix:
        """By default, twice the heap."""
        if self.local:
            return Fix("raise -Xmx in HADOOP_CLIENT_OPTS" + (f" by {extra_mb} MB" if extra_mb else ""))
        container, options = self.memory(stage)
        # Without -Xmx the heap follows the container's size, and without a size the container follows -Xmx.
        flags, ratio = self.get(options, ""), self._heap_ratio
        xmx = re.search(r"-Xmx([1-9]\d{0,5})([mMgG])(?!.*-Xmx)", flags)
        heap = xmx and int(xmx[1]) * (1024 if xmx[2] in "gG" else 1)
        size = self.number(container) or (heap / ratio if heap else 1024 if container in self and not flags else 0)
        extra = extra_mb or heap or round(size * ratio)
        by, room = (f" by {extra} MB", f" by {math.ceil(extra / ratio)} MB") if extra else ("", "")
        text = f"raise {self.now(container)}{room} and any -Xmx in {options}{by}"
        # A new -Xmx goes among the other options, which a capture lacks and redaction may hide.
        partial = "[redacted]" in flags or (flags and "fs.defaultFS" not in self)
        if not size or partial or ("-Xmx" in flags and not xmx) or not self.has_room(stage, extra):
            return Fix(text)
        changed = {options: flags.replace(xmx[0], f"-Xmx{heap + extra}m")} if xmx and heap else {}
        return Fix(text, {container: str(math.ceil(size + extra / ratio))} | changed)

    def has_room(self, stage: str | None, extra_mb: int) -> bool:
        """Whether YARN grants a container with so much more heap."""
        size = (self.number(self.memory(stage)[0]) or 1024) + extra_mb / self._heap_ratio
        return size <= (self.number("yarn.scheduler.maximum-allocation-mb") or 8192)

    @property
    def _heap_ratio(self) -> float:
        return max(self.number("mapreduce.job.heap.memory-mb.ratio") or 0.8, 0.01)

    def smaller_splits(self, size: int | None) -> Fix:
        """Splits of at most so many bytes, if that is known."""
        if re.search(r"\.hbase\.|DBInputFormat|NLineInputFormat", self.input_format):
            return Fix(f"have {self.input_format.rpartition('.')[2]} make smaller splits")
        ((total,),) = self._app.sql("select sum(input_bytes) from task_attempt where status = 'succeeded'")
        maps = math.ceil(total / size) if size and total else None
        lower, more = self.change("lower", _SPLIT_MAX, size), self.change("raise", "mapreduce.job.maps", maps)
        if self.old_api is False or "Combine" in self.input_format:
            fix = lower
        elif self.old_api:
            fix = more
        else:
            text = f"{lower.text} (under the old mapred API, as in Streaming, {more.text} instead)"
            fix = Fix(text, {**lower.settings, **more.settings})
        # No split is made smaller than the minimum, under either API.
        return both(fix, self.change("lower", _SPLIT_MIN, 1)) if (self.number(_SPLIT_MIN) or 0) > 1 else fix

    def change(self, verb: str, name: str, value: float | None) -> Fix:
        text = f"{verb} {self.now(name)}"
        return Fix(f"{text} to {value}", {name: str(value)}) if value else Fix(text)

    def larger_splits(self) -> Fix:
        if "Combine" in self.input_format:
            return self.raised(_SPLIT_MAX, 4)
        if self.input_format and not self.input_format.endswith(".TextInputFormat"):
            return Fix(f"merge small input files, or have {self.input_format.rpartition('.')[2]} make fewer splits")
        package = {True: "org.apache.hadoop.mapred.lib.", False: "org.apache.hadoop.mapreduce.lib.input.", None: ""}
        # With no maximum it makes one split for each node. Streaming drops the offsets only of TextInputFormat.
        settings = {_SPLIT_MAX: "134217728"} | ({"stream.map.input.ignoreKey": "true"} if self.streaming else {})
        text = f"read many text files in each map, with {package[self.old_api]}CombineTextInputFormat"
        return Fix(" and ".join([text, *map("=".join, settings.items())]), settings, changes_code=True)

    def allows_uber(self, maps: int, reduces: int, input_bytes: int | None) -> bool:
        """The application master's own test, with Hadoop's defaults for what is not known."""
        limits: list[tuple[float | None, str, int]] = [
            (maps, "mapreduce.job.ubertask.maxmaps", 9),
            (reduces, "mapreduce.job.ubertask.maxreduces", 1),
            (input_bytes, "mapreduce.job.ubertask.maxbytes", 128 << 20),
        ]
        for stage in ("map", "reduce") if reduces else ("map",):
            limits.append((self.number(f"mapreduce.{stage}.memory.mb"), _MASTER_MEMORY[0], 1536))
            limits.append(
                (self.number(f"mapreduce.{stage}.cpu.vcores"), "yarn.app.mapreduce.am.resource.cpu-vcores", 1)
            )
        chained = any(name.startswith("mapreduce.chain.") for name in self)
        return not chained and all((value or 0) <= (self.number(name) or usual) for value, name, usual in limits)


def both(first: Fix, second: Fix) -> Fix:
    """One fix of two changes. It has settings only if both have, since half of them would do harm."""
    complete = first.settings and second.settings
    return Fix(f"{first.text}, and {second.text}", {**first.settings, **second.settings} if complete else {})
