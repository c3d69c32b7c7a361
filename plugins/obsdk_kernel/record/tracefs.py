"""What recording wakeups needs from the kernel: tracepoint layouts, and the code that tells interrupts apart."""

import mmap
import re
import struct
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from obsdk_kernel.perf.format import Cause, Record, record

_MOUNTS = ("/sys/kernel/tracing", "/sys/kernel/debug/tracing")
_FILES = ("header_page", "header_event", "sched/sched_waking/format", "sched/sched_switch/format")
# A mount namespace of its own leaves the host's mounts as they are.
_READ_PRIVATELY = 'mount -t tracefs nodev "$0" && cd "$0/events" && for file; do cat "$file" && printf "\\0"; done'
_MARKERS = {
    Cause.TIMER: "hrtimer_wakeup process_timeout __hrtimer_run_queues call_timer_fn",
    Cause.DISK: "bio_endio blk_update_request blk_mq_end_request blk_mq_end_request_batch blk_done_softirq",
    Cause.NETWORK: "sock_def_readable sock_def_wakeup sock_def_write_space sk_stream_write_space net_rx_action",
}


def read_event_files() -> list[bytes] | None:
    """tracefs's two headers and the scheduler tracepoints' formats, or None without the privilege."""
    for mount in _MOUNTS:
        try:
            return [Path(mount, "events", name).read_bytes() for name in _FILES]
        except OSError:
            continue
    command = ["unshare", "--mount", "--propagation", "private", "sh", "-c", _READ_PRIVATELY, _MOUNTS[0], *_FILES]
    try:
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    files = done.stdout.split(b"\0")[:-1]
    return files if len(files) == len(_FILES) else None


def tracing_data_record(files: list[bytes]) -> bytes:
    """The files as perf.data carries them."""
    page, event, *formats = (struct.pack("<Q", len(file)) + file for file in files)
    data = b"\x17\x08Dtracing0.6\0" + struct.pack("<BBI", 0, struct.calcsize("l"), mmap.PAGESIZE)
    data += b"header_page\0" + page + b"header_event\0" + event
    data += struct.pack("<II", 0, 1) + b"sched\0" + struct.pack("<I", len(formats)) + b"".join(formats)
    data += struct.pack("<IIQ", 0, 0, 0)  # no symbols, printk formats or process names
    data += bytes(-len(data) % 8)
    return record(Record.TRACING_DATA, struct.pack("<I", len(data))) + data


class InterruptCauses:
    """Names an interrupt from the kernel stack of its wakeup, since nothing else on an idle CPU is recorded."""

    def __init__(self, symbols: str) -> None:
        causes = {name: cause for cause, names in _MARKERS.items() for name in names.split()}
        # A function ends where the next symbol starts. The compiler may add a suffix such as `.isra.0`.
        pattern = rf" [tT] ({'|'.join(causes)})(?:\.[\w.]+)?\n(?=([0-9a-f]+) )"
        self._functions: list[tuple[range, Cause]] = []
        for found in re.finditer(pattern, symbols):
            start = symbols[symbols.rfind("\n", 0, found.start()) + 1 : found.start()]
            self._functions.append((range(int(start, 16), int(found[2], 16)), causes[found[1]]))
        self._at = cache(lambda address: next((cause for code, cause in self._functions if address in code), None))

    def cause(self, stack: Iterable[int]) -> Cause:
        return next(filter(None, map(self._at, stack)), Cause.INTERRUPT)
