"""The errors that callers are meant to catch."""

import errno

UNFINISHED = ("plugin_failed", "analysis_failed")
"""The codes of the gaps that mean that obsdk, and not the log, fell short."""


class Error(Exception):
    """A failure whose message names the cause and what to do."""


class InputError(Error):
    """A source, option or query that cannot be used."""


class MissingExtraError(InputError):
    """Something needs a dependency that comes with one of obsdk's extras."""

    def __init__(self, needed_for: str, extra: str) -> None:
        super().__init__(needed_for, extra)
        self.extra = extra

    def __str__(self) -> str:
        return f'{self.args[0]} needs the {self.extra} extra: run `pip install ".[{self.extra}]"` in obsdk\'s checkout'


class NoRoomError(InputError):
    """A temporary file cannot be written. That is no fault of one source, so reading does not go on without it."""

    def __str__(self) -> str:
        return f"a large log cannot be kept in a temporary file: {self.args[0]}; free some space, or set TMPDIR"


class TooManyTasksError(InputError):
    """Reading does not go on after it, as what has been read of the run would pass for the whole."""

    def __str__(self) -> str:
        return f"a run has over {self.args[0]:,} tasks; if there is 0.3 kB of memory for each, raise --max-tasks"


def raise_if_fatal(error: BaseException | None) -> None:
    """Raise the Ctrl-C or the lack of memory or room behind an error, which libraries report as their own."""
    while error:
        if isinstance(error, KeyboardInterrupt | MemoryError | NoRoomError | TooManyTasksError):
            raise error from None
        if isinstance(error, RuntimeError) and str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        if (
            type(error).__name__ == "OutOfMemoryException"
            or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
            or (isinstance(error, ImportError) and "failed to map segment" in str(error))
            or (isinstance(error, RuntimeError) and "Could not allocate" in str(error))
        ):
            raise MemoryError(str(error)) from error
        error = error.__context__
