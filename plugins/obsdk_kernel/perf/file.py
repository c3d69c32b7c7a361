"""The framing of perf.data, as a file or as a stream: its events' attributes, its features, and where records lie."""

import struct
import sys
from array import array
from collections import defaultdict

import numpy as np

import obsdk
from obsdk_kernel._columns import Ints
from obsdk_kernel.perf import format as perf
from obsdk_kernel.perf.format import Attr, Feature, Record

_FILE_HEADER = struct.Struct("<8sQQQQQQ16x32s")
_FIRST_TOOL_RECORD = 64
_KNOWN_RECORDS = 128
_MAX_EXPANSION = 1000


class PerfFile:
    def __init__(self, data: bytes, place: str) -> None:
        self.data, self.place = data, place
        self.attrs: list[Attr] = []
        self.ids: dict[int, int] = {}  # event id -> index into attrs
        self.features: dict[int, list[bytes]] = defaultdict(list)
        self.damage: str | None = None
        self._offsets = array("q")
        self._packed = bytearray()
        if not data.startswith(perf.MAGIC):
            raise obsdk.InputError(f"{place}: big-endian perf.data is not read; use perf data convert --to-ctf")
        if data.startswith(perf.PIPE_HEADER):
            self._walk(len(perf.PIPE_HEADER), len(data))
        else:
            self._read_sections()
        if self._packed:
            self._unpack()
        if Feature.DIR_FORMAT in self.features:
            raise obsdk.InputError(f"{place}: a perf.data directory is not read; record without --threads")
        if not self.attrs:
            raise obsdk.InputError(f"{place}: this perf.data is cut or damaged before its first event; record it again")
        self.offsets: Ints = np.frombuffer(self._offsets, np.int64)

    def numbers(self, offsets: Ints, dtype: str) -> Ints:
        """The little-endian integer at each offset. One that a damaged record puts out of range reads as nonsense."""
        count = len(self.data) - np.dtype(dtype).itemsize + 1
        unaligned = np.ndarray((count,), "<" + dtype, self.data, strides=(1,))
        return np.asarray(unaligned[offsets.clip(0, count - 1)], np.int64)

    def _read_sections(self) -> None:
        data = self.data
        if len(data) < _FILE_HEADER.size:
            return
        _, _, attr_size, attrs_at, attrs_size, data_at, data_size, features = _FILE_HEADER.unpack_from(data)
        if attr_size < 80 or attrs_at + attrs_size > len(data):
            return
        for at in range(attrs_at, attrs_at + attrs_size - attr_size + 1, attr_size):
            self._add_attr(data[at : at + attr_size - 16], self._section(at + attr_size - 16))
        if data_size == 0 or data_at + data_size > len(data):
            self._walk(data_at, len(data))
            self.damage = "it is cut short, or perf was killed before it finished the file"
            return
        self._walk(data_at, data_at + data_size)
        present = [bit for bit in range(256) if int.from_bytes(features, "little") >> bit & 1]
        for index, feature in enumerate(present):
            self.features[feature].append(self._section(data_at + data_size + 16 * index))

    def _section(self, at: int) -> bytes:
        offset, size = struct.unpack("<QQ", self.data[at : at + 16].ljust(16, b"\0"))
        return self.data[offset : offset + size]

    def _add_attr(self, attr: bytes, ids: bytes) -> None:
        self.ids |= dict.fromkeys(struct.unpack_from(f"<{len(ids) // 8}q", ids), len(self.attrs))
        self.attrs.append(Attr.unpack(attr))

    def _walk(self, at: int, end: int) -> None:
        """Kernel records come by the million, so their sizes are looked up in an array, not unpacked one by one."""
        keep, sizes_by_phase = self._offsets.append, {}
        while at + 8 <= end:
            if at % 8 not in sizes_by_phase:
                sizes_by_phase[at % 8] = self._kernel_record_sizes(at % 8, end)
            sizes = sizes_by_phase[at % 8]
            while size := sizes[at >> 3]:
                keep(at)
                at += size
            kind, _, size = perf.RECORD_HEADER.unpack(self.data[at : at + 8].ljust(8, b"\0"))
            if size < 8 or at + size > end or not _FIRST_TOOL_RECORD <= kind < _KNOWN_RECORDS:
                break
            at += size + self._tool_record(kind, self.data[at + 8 : at + size], at + size)
        if at != end:
            self.damage = f"it is cut or damaged at byte {min(at, end)}"

    def _kernel_record_sizes(self, phase: int, end: int) -> memoryview:
        """For every eighth byte from `phase`: the size of a whole kernel record that could start there, or 0."""
        kind, high, _, size = np.frombuffer(self.data, "<u2", (end - phase) // 8 * 4, phase).reshape(-1, 4).T
        sizes = np.append(size * ((kind < _FIRST_TOOL_RECORD) & (high == 0) & (size & 7 == 0)), np.uint16(0))
        tail = sizes[-(2**13) :]
        tail[tail > 8 * np.arange(len(tail))[::-1]] = 0
        return sizes.data

    def _tool_record(self, kind: int, body: bytes, end: int) -> int:
        """Take a record that perf wrote itself, and return how many bytes of payload follow it."""
        if kind == Record.ATTR:
            size = Attr.unpack(body).size
            self._add_attr(body[:size], body[size:])
        elif kind == Record.FEATURE:
            self.features[int.from_bytes(body[:8], "little")].append(body[8:])
        elif kind == Record.TRACING_DATA:
            size = int.from_bytes(body[:4], "little")
            self.features[Feature.TRACING_DATA].append(self.data[end : end + size])
            return size
        elif kind == Record.AUXTRACE:
            return int.from_bytes(body[:8], "little")
        elif kind in (Record.COMPRESSED, Record.COMPRESSED2):
            self._packed += body if kind == Record.COMPRESSED else body[8 : 8 + int.from_bytes(body[:8], "little")]
        return 0

    def _unpack(self) -> None:
        """`perf record -z` spreads one zstd frame, which it never ends, over many records."""
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        unpacker, start = zstd.ZstdDecompressor(), len(self.data)
        try:
            self.data += unpacker.decompress(self._packed, _MAX_EXPANSION * len(self._packed))
            if len(self.data) - start == _MAX_EXPANSION * len(self._packed):
                raise obsdk.InputError(
                    f"{self.place}: its records unpack to over {_MAX_EXPANSION:,} times their size; record without -z"
                )
        except zstd.ZstdError:
            self.damage = "its compressed records are damaged"
        self._walk(start, len(self.data))
