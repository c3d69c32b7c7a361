"""The limits that keep a damaged or hostile file from exhausting the machine."""

from dataclasses import dataclass

from obsdk._errors import InputError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Input past one of these is refused. File size has no limit."""

    max_line_bytes: int = 512 << 20
    max_expansion: int = 1000
    """How many times its stored size a file may unpack to, once it is past `expansion_floor_bytes`."""
    expansion_floor_bytes: int = 1 << 30
    max_archive_depth: int = 3
    max_tasks: int = 5_000_000
    """In one application. Each takes about 0.3 kB of memory."""


class LimitError(InputError):
    """Input went past one of the `Limits`."""


class Expansion:
    """Bytes read from one stored file against bytes unpacked from it, through every layer."""

    def __init__(self, name: str, limits: Limits, stored: int = 0) -> None:
        self.name, self.limits = name, limits
        self.stored, self.unpacked = stored, 0

    @property
    def is_suspect(self) -> bool:
        """Whether it is well on its way to the limit."""
        return self.unpacked > max(1 << 20, self.stored * self.limits.max_expansion // 10)

    def count(self, unpacked: int) -> None:
        self.unpacked += unpacked
        if self.unpacked > max(self.limits.expansion_floor_bytes, self.stored * self.limits.max_expansion):
            raise LimitError(
                f"{self.name}: unpacks to over {self.limits.max_expansion:,} times its size; "
                "if it is a real log, raise --max-expansion"
            )
