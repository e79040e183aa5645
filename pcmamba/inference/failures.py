"""One file's fault is one row."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pcmamba.errors import PcmError, UsageError
from pcmamba.inference.result import Result

NO_MEMORY = "too large for this computer's memory. Subsample it."


@contextmanager
def row_for_failure(file: Path, kind: type[Result] = Result) -> Iterator[list[Any]]:
    """Yield a list for the block to fill. If that fails, the list holds one row with the cause."""
    rows: list[Any] = []
    try:
        yield rows
    except UsageError:  # every other file would fail too
        raise
    except Exception as error:
        rows[:] = [kind(str(file), error=_message(file, error))]


def killed(job: tuple[Path, Any], kind: type[Result] = Result) -> list[Any]:
    file, _ = job
    return [kind(str(file), error=f"{file}: ended the process that read it. It may be {NO_MEMORY}")]


def _message(file: Path, error: Exception) -> str:
    cause = str(error).partition("\n")[0]
    if isinstance(error, PcmError):
        return str(error)
    if isinstance(error, OSError) and error.filename:  # of a piece that could not be written
        return f"{file}: {error.filename}: {error.strerror}."
    if isinstance(error, MemoryError) or "memory" in cause:  # torch raises a RuntimeError
        return f"{file}: {NO_MEMORY}"
    return f"{file}: met a fault in pcmamba ({type(error).__name__}: {cause}). Please report it."
