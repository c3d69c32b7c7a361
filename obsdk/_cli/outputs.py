"""Files that a command is told to write."""

import os
from collections.abc import Iterable
from pathlib import Path

import click

from obsdk._errors import InputError

OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def check_output(flag: str, file: Path | None, sources: Iterable[str]) -> None:
    """Refuse, before a long read, a file that cannot be made or that would replace a source."""
    if file is None:
        return
    if not file.parent.is_dir():
        raise InputError(f"{file}: No such file or directory; make {file.parent}, or give {flag} another name")
    if file.is_file() and any(os.path.isfile(source) and file.samefile(source) for source in sources):
        raise InputError(f"{file} is also a source, and would be overwritten: give {flag} another name")
