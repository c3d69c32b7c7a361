"""Write perf.data streams of made-up schedules, laid out as include/uapi/linux/perf_event.h says."""

import struct

_TID, _TIME, _CPU, _RAW, _IDENTIFIER = 1 << 1, 1 << 2, 1 << 7, 1 << 10, 1 << 16
_FLAGS = 1 << 18 | 1 << 25 | 1 << 26  # sample_id_all, use_clockid, context_switch
_SWITCHES, _WAKINGS = 1, 2
_WAKING_FORMAT = (
    b"name: sched_waking\nID: 7\nformat:\n"
    b"\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;\n"
    b"\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n"
    b"\tfield:pid_t pid;\toffset:8;\tsize:4;\tsigned:1;\n"
)


def record(kind, body, misc=0):
    body += bytes(-len(body) % 8)
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def header(flags=0):
    """Declares context switches and sched_waking, on the monotonic clock."""

    def event(id, type, config, words):
        attr = struct.pack("<IIQQQQQ44xi16x", type, 112, config, 1, words, 0, _FLAGS | flags, 1)
        return record(64, attr + struct.pack("<Q", id))

    words = _IDENTIFIER | _TID | _TIME | _CPU
    formats = _WAKING_FORMAT + bytes(-len(_WAKING_FORMAT) % 8)
    events = event(_SWITCHES, 1, 9, words) + event(_WAKINGS, 2, 7, words | _RAW)
    return b"PERFILE2" + struct.pack("<Q", 16) + events + record(66, struct.pack("<I", len(formats))) + formats


def side_band(kind, body, time, cpu, tid, misc=0):
    return record(kind, body + struct.pack("<iiQi4xQ", 100, tid, time, cpu, _SWITCHES), misc)


def switch(time, cpu, tid, way):
    """`way` is `in`, `blocked` or `preempted`."""
    return side_band(14, b"", time, cpu, tid, {"in": 0, "blocked": 1 << 13, "preempted": 3 << 13}[way])


def waking(time, cpu, waker, tid):
    return record(9, struct.pack("<QiiQi4xI4xii", _WAKINGS, 100, waker, time, cpu, 12, waker, tid))


def schedule(chance, turns, threads=5, cpus=2):
    """A stream in which threads take turns, and the nanoseconds for which each one ran."""
    records, ran = [header()], {}
    for cpu in range(cpus):
        tids, now, asleep = range(100 + cpu * threads, 100 + (cpu + 1) * threads), 10**9, set()
        records += [side_band(3, struct.pack("<ii8s", 100, tid, b"worker"), now, cpu, tid) for tid in tids]
        tid = tids[0]
        for _ in range(turns):
            length, way = chance.randint(1000, 10**6), chance.choice(["blocked", "preempted"])
            following = chance.choice([other for other in tids if other != tid])
            records.append(switch(now, cpu, tid, "in"))
            if following in asleep:
                asleep.remove(following)
                records.append(waking(now + length // 2, cpu, tid, following))
            records.append(switch(now + length, cpu, tid, way))
            asleep |= {tid} if way == "blocked" else set()
            ran[tid] = ran.get(tid, 0) + length
            now, tid = now + length + chance.randint(1, 500), following
    return b"".join(records), ran
