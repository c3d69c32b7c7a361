"""Split a recording into chunks, and keep every chunk that is whole."""

from collections.abc import Iterable, Iterator

from obsdk_profile._jfr.chunk import DAMAGE, HEADER, MAGIC, Chunk, Header
from obsdk_profile._jfr.events import ChunkEvents
from obsdk_profile._jfr.types import Types
from obsdk_profile._recording import Recording


class JfrReader:
    """Reads any number of files. Dumps of one JVM share chunks, and a chunk counts only once."""

    def __init__(self) -> None:
        self._types: dict[bytes, Types] = {}
        self._seen: set[tuple[int, int]] = set()

    def read(self, pieces: Iterable[bytes]) -> Recording:
        recording = Recording("jfr")
        settings: dict[tuple[str, str], str] = {}
        allocators: set[int] = set()
        for offset, header, data in _chunks(_Stream(pieces), recording):
            identity = (header.start_ns, header.start_ticks)
            if identity in self._seen:
                continue
            try:
                events = ChunkEvents(Chunk(data, self._types), settings, allocators)
            except DAMAGE as error:
                recording.gap("profile_damaged", f"the chunk at byte {offset} is damaged and was skipped ({error})")
                continue
            self._seen.add(identity)
            events.add_to(recording)
        return recording


class _Stream:
    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces, self._buffer = iter(pieces), bytearray()

    def read(self, size: int) -> bytes:
        """Up to `size` bytes: a damaged size allocates no more than the file holds."""
        while len(self._buffer) < size and (piece := next(self._pieces, None)) is not None:
            self._buffer += piece
        taken = bytes(self._buffer[: max(size, 0)])
        del self._buffer[: len(taken)]
        return taken


def _chunks(stream: _Stream, recording: Recording) -> Iterator[tuple[int, Header, bytes]]:
    offset = 0
    while head := stream.read(HEADER.size):
        if not MAGIC.startswith(head[: len(MAGIC)]):
            recording.gap("profile_damaged", f"no chunk starts at byte {offset}; the rest was skipped")
            return
        header = Header._make(HEADER.unpack(head.ljust(HEADER.size, b"\0")))
        if len(head) == HEADER.size and header.major not in (1, 2):
            recording.gap("profile_damaged", f"JFR format {header.major}.{header.minor} is not supported")
            return
        data = head + stream.read(header.size - HEADER.size)
        if len(data) < header.size or header.size <= HEADER.size or not header.metadata_at:
            recording.gap("profile_cut", f"cut short in the chunk at byte {offset}, whose samples are lost")
            return
        yield offset, header, data
        if header.unfinished:
            recording.gap("profile_cut", "the JVM was still writing it; samples after its last flush are lost")
            return
        offset += header.size
