"""One file or endpoint, as readers see it."""

import codecs
import io
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING

from obsdk._errors import raise_if_fatal
from obsdk._ingest.sources.codecs import CHUNK, Bytes, decoder_for
from obsdk._ingest.sources.limits import Expansion, LimitError, Limits

if TYPE_CHECKING:
    from obsdk._model.application import Application

HEAD_BYTES = 1 << 16
_FIRST_READ = 1 << 13
_LAYERS = 4
_REMEDIES = {
    "cut_frame": "copy the file again, once its writer has finished",
    "damaged_frame": "copy the file again",
    "unreadable": "check the file and its storage, then try again",
}


class Source:
    """A file with its compression and archives taken off, or a server's URL that has no content until it is asked."""

    def __init__(
        self,
        name: str,
        opener: Callable[[], IO[bytes]],
        limits: Limits,
        *,
        local_path: Path | None = None,
        url: str | None = None,
        stored_bytes: int | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> None:
        self.name = name
        """Where it is, for messages: free of secrets, and with an archive as a directory."""
        self.path = PurePosixPath(name)
        """The name as a path, to group and order files by."""
        self.folder = self.path.parent
        """The directory that it is in. An archive of this one file counts as compression, and not as a directory."""
        self.local_path = local_path
        """The file itself, if it is on this machine and in no archive."""
        self.url = url
        """The URL as it was given, secrets included, if it is a server's."""
        self._opener, self._limits, self._progress = opener, limits, progress
        self._stored_bytes = stored_bytes
        self._damage: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"<Source {self.name}>"

    @cached_property
    def head(self) -> bytes:
        """The first 64 KiB, as `chunks` gives them; empty for a URL."""
        if self.url:
            return b""
        return Bytes(self._text(self._plain(None))).peek(HEAD_BYTES)

    def chunks(self) -> Iterator[bytes]:
        """The content in pieces. Text with a byte-order mark arrives as UTF-8 without one."""
        return self._text(self._plain(self._progress))

    def read(self) -> bytes:
        """The whole content, for formats that cannot be streamed. It counts as one line for the limits."""
        content = bytearray()
        for chunk in self.chunks():
            content += chunk
            self._check_line(len(content))
        return bytes(content)

    def blocks(self) -> Iterator[bytes]:
        """Whole lines with their endings, a few hundred kilobytes at a time. The last line may have no ending."""
        partial = bytearray()
        for chunk in self.chunks():
            if not chunk:  # Only while a growing file has nothing more.
                yield chunk
            end = chunk.rfind(b"\n") + 1
            self._check_line(len(partial) + (chunk.find(b"\n") if end else len(chunk)))
            if len(chunk) > self._limits.max_line_bytes:
                self._check_line(max(map(len, chunk.split(b"\n"))))
            if end:
                yield b"".join((partial, memoryview(chunk)[:end]))
                partial.clear()
            partial += memoryview(chunk)[end:]
        if partial:
            yield bytes(partial)

    def line_blocks(self, *, keep_ends: bool = False) -> Iterator[list[bytes]]:
        """Every line, blank ones too, a list for each block. Keeping the line feeds is several times as fast."""
        for block in self.blocks():
            yield io.BytesIO(block).readlines() if keep_ends else block.removesuffix(b"\n").split(b"\n")

    def lines(self) -> Iterator[bytes]:
        """Every line, without its line ending."""
        for block in self.line_blocks():
            for line in block:
                yield line.removesuffix(b"\r")

    def report_damage(self, app: "Application") -> None:
        """After reading, record any cut or damaged frames as gaps of the application that they belong to."""
        for message, code in self._damage.items():
            app.add_gap(code, f"{self.name}: {message}", _REMEDIES[code])
        self._damage = {}

    def _plain(
        self, progress: Callable[[int], None] | None, layers: int = _LAYERS, look_ahead: bool = True
    ) -> Iterator[bytes]:
        """The content with up to `layers` of compression taken off. The expansion limit holds for each."""
        whole = Expansion(self.name, self._limits)

        def counted(chunks: Iterator[bytes], depth: int) -> Bytes:
            return Bytes(self._within_limit(chunks, whole, depth if look_ahead else None))

        data = counted(self._stored(whole, progress), 0)
        for depth in range(1, layers + 1):
            yield from data.wait_for(8)
            if not (decode := decoder_for(data.peek(8))):
                break
            data = counted(decode(data, self._note_damage), depth)
        yield from data

    def _within_limit(self, chunks: Iterator[bytes], whole: Expansion, look_ahead_depth: int | None) -> Iterator[bytes]:
        expansion = Expansion(self.name, self._limits)
        for chunk in chunks:
            expansion.stored = whole.stored
            expansion.count(len(chunk))
            if look_ahead_depth is not None and expansion.is_suspect:
                # Unpacking alone reaches the limit in a second, where a reader or the next layer could take an hour.
                deque(self._plain(None, look_ahead_depth, look_ahead=False), maxlen=0)
                look_ahead_depth = None
            yield chunk

    def _stored(self, expansion: Expansion, progress: Callable[[int], None] | None) -> Iterator[bytes]:
        read = 0
        try:
            with self._opener() as file:
                while chunk := file.read(min(max(read, _FIRST_READ), CHUNK)):
                    read += len(chunk)
                    expansion.stored = min(read, self._stored_bytes or read)
                    if progress:
                        progress(len(chunk))
                    yield chunk
        except Exception as error:  # Archives and remote file systems each raise their own kinds.
            raise_if_fatal(error)
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            self._note_damage("unreadable", f"cannot be read past byte {read:,}: {cause}" if read else cause)

    def _note_damage(self, code: str, message: str) -> None:
        self._damage[message] = code

    @staticmethod
    def _text(chunks: Iterator[bytes]) -> Iterator[bytes]:
        data = Bytes(chunks)
        yield from data.wait_for(3)
        if data.peek(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            decode = codecs.getincrementaldecoder("utf-16")("replace").decode
            yield from (text.encode() for chunk in data if (text := decode(chunk)) or not chunk)
        else:
            data.skip(3 if data.peek(3) == codecs.BOM_UTF8 else 0)
            yield from data

    def _check_line(self, size: int) -> None:
        if size > self._limits.max_line_bytes:
            raise LimitError(
                f"{self.name}: has a line of over {self._limits.max_line_bytes:,} bytes; "
                "if it is a real log, raise --max-line-bytes"
            )
