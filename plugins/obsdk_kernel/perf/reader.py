"""Read perf.data, whether perf or the recorder wrote it. Records are decoded a column at a time."""

import re
import struct
from collections import defaultdict

import msgspec
import numpy as np

import obsdk
from obsdk_kernel._columns import ABSENT, BEGINNING, FOREVER, Columns, Ints, concatenate, filled, take, translate
from obsdk_kernel._recording import TRACEPOINTS, Recording, Stretch, Throttle
from obsdk_kernel.perf import format as perf
from obsdk_kernel.perf.file import PerfFile
from obsdk_kernel.perf.format import Attr, Feature, Flag, Record, Sample

_SAMPLE_WORDS = "IDENTIFIER IP TID TIME ADDR ID STREAM_ID CPU PERIOD"
_TRAILER_WORDS = "TID TIME ID STREAM_ID CPU IDENTIFIER"
_READ_GROUP = 8
_LAST_CPU = 8191  # The kernel's own limit. Damage would otherwise make a CPU of every record.
# Columns that a tracepoint fills with the ids of the initial PID namespace, whoever is looking.
_HOST_IDS = {"switch": ("prev", "next"), "waking": ("tid",), "wakeup": ("tid",), "fork": ("parent", "child")}


class _Note(msgspec.Struct):
    version: int | None = None
    boot_id: str | None = None
    pid_ns: int | None = None
    inner: tuple[int, int, int, int | None] | None = None
    throttle: Throttle | None = None
    end: int | None = None
    overflowed: list[int] = []


def read_perf(data: bytes, place: str) -> Recording:
    return _Reader(PerfFile(data, place)).read()


def _words(attr: Attr, order: str) -> dict[str, int]:
    """The offset of each fixed word that the event's records have."""
    return {name: 8 * index for index, name in enumerate(n for n in order.split() if attr.sample_type & Sample[n])}


class _Reader:
    def __init__(self, file: PerfFile) -> None:
        self.file = file
        self.recording = Recording(file.place, events_read=len(file.offsets))
        self.formats = perf.parse_formats(b"".join(file.features[Feature.TRACING_DATA]))
        self.parts: dict[str, list[Columns]] = defaultdict(list)
        self.notes: list[_Note] = []
        self.stamps: list[Columns] = [dict.fromkeys(("time", "cpu", "overwrites"), filled(0))]
        """Every record's time and CPU, and whether its buffer keeps only the newest."""
        self.sampled: set[str] = set()

    def read(self) -> Recording:
        self.describe()
        file, recording = self.file, self.recording
        records = {"at": file.offsets, "order": np.arange(len(file.offsets))}
        records |= {"type": file.numbers(file.offsets, "u4"), "misc": file.numbers(file.offsets + 4, "u2")}
        records["end"] = file.offsets + file.numbers(file.offsets + 6, "u2")
        owners = self.owners(records)
        for index in np.unique(owners[owners >= 0]).tolist():
            if (attr := file.attrs[index]).sample_type & Sample.TIME and attr.sample_type & Sample.TID:
                self.read_samples(attr, take(records, (owners == index) & (records["type"] == Record.SAMPLE)))
                self.read_side_band(attr, take(records, (owners == index) & (records["type"] != Record.SAMPLE)))
        self.apply_notes()
        recording.set_events(self.parts)
        stamps = concatenate(self.stamps)
        stamps = take(stamps, stamps["time"] > 0)
        if len(stamps["time"]):
            recording.start, recording.end = int(stamps["time"].min()), int(stamps["time"].max())
        self.translate_host_ids()
        recording.whole_system = self.is_whole_system(records["type"])
        self.report_losses(stamps, self.dropped_by_the_end(records))
        self.report_thinning(take(stamps, stamps["overwrites"] != 0))
        return recording

    def describe(self) -> None:
        recording, features, attr = self.recording, self.file.features, self.file.attrs[0]
        recording.host = next((text for body in features[Feature.HOSTNAME] for text in perf.unpack_texts(body)), None)
        recording.monotonic = bool(attr.flags & Flag.USE_CLOCKID) and attr.clockid == perf.CLOCK_MONOTONIC
        for body in features[Feature.CLOCK_DATA]:
            wall, clock = struct.unpack_from("<8xqq", body.ljust(24, b"\0"))
            recording.epoch_offset_ns = wall - clock if 0 <= clock <= wall < FOREVER else None
        for words in (perf.unpack_texts(body[4:]) for body in features[Feature.CMDLINE]):
            if len(words) >= 2 and words[0] == perf.NOTE_MARK:
                try:
                    self.notes.append(msgspec.json.decode(words[1], type=_Note))
                except msgspec.DecodeError:
                    self.file.damage = self.file.damage or "a note of the recorder's is damaged"

    def owners(self, records: Columns) -> Ints:
        """Which event each record belongs to. perf's own records, which have no id, count as the first one's."""
        file, first = self.file, self.file.attrs[0]
        key = "IDENTIFIER" if first.sample_type & Sample.IDENTIFIER else "ID"
        sample, trailer = _words(first, _SAMPLE_WORDS), _words(first, _TRAILER_WORDS)
        if len(file.attrs) == 1 or key not in sample or not file.ids:
            return filled(len(file.offsets), 0)
        is_sample = records["type"] == Record.SAMPLE
        places = np.where(is_sample, records["at"] + 8 + sample[key], records["end"] - 8 * len(trailer) + trailer[key])
        owners = translate(file.numbers(places, "i8"), lambda number: file.ids.get(number, ABSENT))
        return np.where(is_sample, owners, owners.clip(0))

    def identify(self, attr: Attr, records: Columns, starts: Ints, words: dict[str, int]) -> Columns:
        """Add when, where and in which thread each record was made."""
        numbers = self.file.numbers
        cpus = numbers(starts + words["CPU"], "i4").clip(ABSENT, _LAST_CPU) if "CPU" in words else filled(len(starts))
        rows = records | {"time": numbers(starts + words["TIME"], "i8").clip(0, FOREVER), "cpu": cpus}
        rows |= {"pid": numbers(starts + words["TID"], "i4"), "tid": numbers(starts + words["TID"] + 4, "i4")}
        self.stamps.append(
            {"time": rows["time"], "cpu": cpus, "overwrites": filled(len(cpus), attr.flags & Flag.OVERWRITE)}
        )
        return rows

    def read_side_band(self, attr: Attr, records: Columns) -> None:
        if not attr.flags & Flag.SAMPLE_ID_ALL:
            return
        words, numbers = _words(attr, _TRAILER_WORDS), self.file.numbers
        rows = self.identify(attr, records, records["end"] - 8 * len(words), words)

        def of(*types: Record) -> tuple[Columns, Ints, Ints]:
            chosen = take(rows, np.isin(rows["type"], types))
            return {n: chosen[n] for n in ("time", "cpu", "order", "pid", "tid")}, chosen["at"] + 8, chosen["misc"]

        base, _, misc = of(Record.SWITCH, Record.SWITCH_CPU_WIDE)
        ways = {"out": misc & perf.MISC_SWITCH_OUT, "preempted": misc & perf.MISC_PREEMPTED}
        self.parts["context_switch"].append(base | ways)
        for kind, record in (("task_fork", Record.FORK), ("task_exit", Record.EXIT)):
            base, body, _ = of(record)
            ids = {"pid": numbers(body, "i4"), "tid": numbers(body + 8, "i4"), "parent": numbers(body + 12, "i4")}
            self.parts[kind].append(base | ids)
        base, body, misc = of(Record.COMM)
        named = {"pid": numbers(body, "i4"), "tid": numbers(body + 4, "i4"), "comm": self.texts(body + 8, 16)}
        self.parts["task_name"].append(base | named | {"exec": misc & perf.MISC_EXEC})
        base, body, _ = of(Record.LOST)
        self.parts["lost"].append(base | {"count": numbers(body + 8, "i8").clip(0, 2**40)})

    def read_samples(self, attr: Attr, records: Columns) -> None:
        form = self.formats.get(attr.config) if attr.type == perf.TYPE_TRACEPOINT else None
        kind = next(
            (kind for kind, point in TRACEPOINTS.items() if form and re.fullmatch(point.pattern, form.name)), None
        )
        words = _words(attr, _SAMPLE_WORDS)
        rows = self.identify(attr, records, records["at"] + 8, words)
        if form is None or kind is None or not attr.sample_type & Sample.RAW:
            return
        if attr.is_sampled:
            self.sampled.add(form.name)
            return
        columns = {name: rows[name] for name in ("time", "cpu", "order")}
        at = self.past_counters(attr, rows["at"] + 8 + 8 * len(words))
        if attr.sample_type & Sample.CALLCHAIN:
            depth = self.file.numbers(at, "u2")
            if self.notes:  # the recorder leaves the cause of a wakeup in place of its stack
                columns["cause"] = np.where(depth > 0, self.file.numbers(at + 8, "u1"), ABSENT)
            at = at + 8 + 8 * depth
        for column, names in TRACEPOINTS[kind].fields.items():
            columns[column] = self.field(at + 4, next((form.fields[n] for n in names if n in form.fields), None))
        columns["host_current"] = self.field(at + 4, form.fields.get("common_pid"))
        columns |= {"current": rows["tid"], "current_pid": rows["pid"]}
        self.parts[kind].append(columns | {"name": filled(len(at), self.recording.intern(form.name))})

    def past_counters(self, attr: Attr, at: Ints) -> Ints:
        if not attr.sample_type & Sample.READ:
            return at
        times, each = (attr.read_format & 0b11).bit_count(), 1 + (attr.read_format & 0b10100).bit_count()
        if attr.read_format & _READ_GROUP:
            return at + 8 * (1 + times + each * self.file.numbers(at, "u2"))
        return at + 8 * (times + each)

    def field(self, raw: Ints, field: perf.Field | None) -> Ints:
        if field is None or (field.form == "number" and field.size not in (1, 2, 4, 8)):
            return filled(len(raw))
        if field.form == "number":
            return self.file.numbers(raw + field.offset, f"{'i' if field.signed else 'u'}{field.size}")
        if field.form == "pointer":
            return self.texts(raw + self.file.numbers(raw + field.offset, "u2"), 16)
        return self.texts(raw + field.offset, min(field.size, 16))

    def texts(self, offsets: Ints, size: int) -> Ints:
        """The text of up to 16 bytes at each offset, as an index into the recording's texts."""
        pairs = np.stack([self.file.numbers(offsets, "i8"), self.file.numbers(offsets + 8, "i8")], axis=1)
        letters = pairs.view(np.uint8)
        letters[np.logical_or.accumulate(letters == 0, axis=1) | (np.arange(16) >= size)] = 0
        intern = self.recording.intern
        return translate(letters.view("S16").ravel(), lambda t: intern(t.decode(errors="replace")) if t else ABSENT)

    def apply_notes(self) -> None:
        recording = self.recording
        for note in self.notes:
            if note.version is not None:
                recording.tracer, recording.boot_id, recording.pid_ns = "obsdk", note.boot_id, note.pid_ns
            if note.throttle:
                recording.throttles.append(note.throttle)
        rows = [(*n.inner[:3], n.inner[3] or ABSENT) for n in self.notes if n.inner and max(n.inner[:3]) < FOREVER]
        time, tid, pid_ns, inner = np.array(rows, np.int64).reshape(-1, 4).T
        mapped = {"time": time, "order": time, "tid": tid, "pid_ns": pid_ns, "inner_tid": inner}
        self.parts["dump_namespace"].append(mapped)

    def translate_host_ids(self) -> None:
        """Recorded inside a container, a payload has the host's id for a thread and a sample has the container's."""
        events = self.recording.events
        samples = [columns for columns in events.values() if "host_current" in columns]
        if not any(((rows["current"] > 0) & (rows["current"] != rows["host_current"])).any() for rows in samples):
            return
        local = {0: 0}
        for rows in samples:
            seen = rows["current"] > 0
            local |= zip(rows["host_current"][seen].tolist(), rows["current"][seen].tolist(), strict=True)
            rows["current"] = np.where(seen | (rows["host_current"] == 0), rows["current"], ABSENT)
        for kind, names in _HOST_IDS.items():
            for name in names if kind in events else ():
                events[kind][name] = translate(events[kind][name], lambda tid: local.get(tid, ABSENT))

    def is_whole_system(self, types: Ints) -> bool:
        """Refuses a file of perf's that has no context switches."""
        recording = self.recording
        if "context_switch" in recording.events:
            return bool((types == Record.SWITCH_CPU_WIDE).any())
        if "switch" in recording.events:
            return bool((recording.events["switch"]["prev"] == 0).any())
        if recording.tracer == "obsdk":
            return False
        thinned = "sched_switch" in self.sampled and "-F or -c made perf keep only some of its context switches"
        cause = self.file.damage or thinned or "it holds no context switches"
        raise obsdk.InputError(
            f"{recording.place}: {cause}; record with perf record -k CLOCK_MONOTONIC --switch-events --sample-cpu"
        )

    def dropped_by_the_end(self, records: Columns) -> int:
        """As it stops, perf asks the kernel how many records were dropped: a buffer that stays full never says."""
        totals = (records["type"] == Record.LOST_SAMPLES) & (records["misc"] & perf.MISC_FILTERED == 0)
        return int(self.file.numbers(records["at"][totals] + 8, "i8").clip(0, 2**40).sum())

    def report_thinning(self, kept: Columns) -> None:
        """Options under which perf keeps only some records, and counts no loss."""
        recording = self.recording
        if self.sampled:
            message = f"{', '.join(sorted(self.sampled))} was only sampled, so it is not used"
            recording.gap("kernel_events_sampled", message, "record without -F and -c")
        if len(kept["time"]):
            order = np.argsort(kept["time"])
            cpus, oldest = np.unique(kept["cpu"][order], return_index=True)
            starts = zip(cpus.tolist(), kept["time"][order][oldest].tolist(), strict=True)
            recording.losses += [Stretch(cpu, BEGINNING, start) for cpu, start in starts]
            message = "each CPU's buffer kept only its newest records; the time before is unknown"
            recording.gap("kernel_events_overwritten", message, "record without --overwrite")

    def report_losses(self, stamps: Columns, dropped: int) -> None:
        recording = self.recording
        ends = [note for note in self.notes if note.end is not None]
        lost = recording.events.pop("lost", {"cpu": filled(0), "time": filled(0), "count": filled(0)})
        holes = list(zip(lost["cpu"].tolist(), lost["time"].tolist(), strict=True))
        holes += [(cpu, FOREVER) for note in ends for cpu in note.overflowed]
        cpus = np.unique(stamps["cpu"]).tolist()
        count = int(lost["count"].sum())
        holes += [(cpu, FOREVER) for cpu in cpus if dropped > count]
        if holes:
            message = "the kernel dropped records while its buffer was full; that time is unknown"
            remedy = "give the recorder more CPU time, or perf a larger buffer (-m)"
            recording.gap("kernel_events_lost", message, remedy, max(count, dropped, 1))
        damage = self.file.damage or ("the recorder was killed" if recording.tracer == "obsdk" and not ends else None)
        if damage:
            recording.gap("kernel_trace_damaged", f"{damage}; what followed is unknown", "record or copy it again")
            # Buffers are written in turn, so each CPU is known only as far as its own last record.
            holes += [(cpu, FOREVER) for cpu in cpus]
        for cpu in {cpu for cpu, _ in holes}:
            times = np.sort(np.append(BEGINNING, stamps["time"][stamps["cpu"] == cpu]))
            # The record that finally fitted is stamped just before the report of the loss.
            for end in (end for hole_cpu, end in holes if hole_cpu == cpu):
                back = 1 if end == FOREVER else 2
                recording.losses.append(Stretch(cpu, int(times[max(0, np.searchsorted(times, end) - back)]), end))
