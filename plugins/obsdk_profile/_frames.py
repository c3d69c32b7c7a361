"""What a frame's name tells: whether its thread is waiting, and how to spell it alike in every JVM."""

import re
from collections.abc import Sequence
from functools import lru_cache

NO_STACK = "[no stack]"
TRUNCATED = "[truncated]"

# The JVM calls a thread runnable while it blocks in any of these.
_WAITING = re.compile(
    r"""(?:^|\.)(?:
        EPoll\.wait | (?:EPollArrayWrapper|Native)\.epoll(?:Busy)?Wait0? | Native\.(?:keventWait|ioUringEnter)
      | KQueue\.poll | KQueueArrayWrapper\.kevent0 | WEPoll\.wait | Net\.(?:poll|accept|pollConnect)
      | (?:PollArrayWrapper|WindowsSelectorImpl\$SubSelector)\.poll0 | PollSelectorImpl\.poll
      | (?:ServerSocketChannelImpl|UnixDomainSockets|DualStackPlainSocketImpl)\.accept0
      | PlainSocketImpl\.socketAccept | SocketInputStream\.socketRead0 | DatagramChannelImpl\.receive0
      | PlainDatagramSocketImpl\.receive0 | (?:ProcessHandleImpl|UNIXProcess)\.waitForProcessExit0?
      | (?:LinuxWatchService)\.poll | Reference\.waitForReferencePendingList
      | Unsafe\.park | Object\.wait0? | Thread\.sleep(?:Nanos)?0?
      | _*(?:epoll_p?wait2?|pthread_cond_(?:timed)?wait|futex_abstimed_wait\w*|(?:clock_)?nanosleep|poll|accept4?)
    )$""",
    re.VERBOSE,
)
_C_FUNCTION = re.compile(r"^(?:[^.]*|.*\.so[.\d]*\.[^.]*)$")
# A read blocks or not by who called it: a selector's socket has data, a stream's or a child process's may not.
_READS = ("SocketDispatcher.read0", "FileDispatcherImpl.read0", "FileInputStream.readBytes")
_BLOCKING_CALLERS = ("NioSocketImpl.", "ChannelInputStream.", "SocketInputStream.", "ProcessPipeInputStream.")
_PIPE_CALLERS = ("RedirectThread.", "processStreamByLine", "OutputRedirector.", "FileAppender.", "PythonWorkerFactory.")
_GENERATED = re.compile(
    r"(?<=\$\$Lambda)(?:\$\d+)?(?:[+./](?:0x[0-9a-f]+|\d+))+"
    r"|[+./]0x[0-9a-f]{8,}(?:[./]\d+)?"
    r"|(?<=Accessor)\d+(?=\.)|(?<=\$Proxy)\d+"
)


def may_block(frames: Sequence[str]) -> bool:
    """Whether it is in a read that could be of a pipe or a socket."""
    return bool(frames) and frames[-1].endswith(_READS) and not any("FileChannelImpl." in f for f in frames[-12:-1])


def is_waiting(frames: Sequence[str]) -> bool:
    if not frames:
        return False
    leaf = frames[-1]
    if may_block(frames):
        callers = " ".join(frames[-12:-1])
        return any(name in callers for name in _BLOCKING_CALLERS + _PIPE_CALLERS)
    found = _WAITING.search(leaf)
    # Queue.poll and Consumer.accept are not the C library's poll and accept.
    return found is not None and ("." in found[0].lstrip(".") or _C_FUNCTION.match(leaf) is not None)


@lru_cache(maxsize=1 << 16)
def stable(frame: str) -> str:
    """Without the addresses and serial numbers that a JVM puts in the names of classes it generates."""
    return _GENERATED.sub("", frame)
