"""Faults that the user can mend. The command line shows them as one message."""

import errno
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path


class PcmError(Exception):
    """Bad input. The message names the file or option, the cause and the remedy."""

    exit_status = 1


class UsageError(PcmError):
    """A wrong option, name or setting."""

    exit_status = 2


def unknown(what: str, name: str, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not one of `choices`; it suggests the nearest."""
    choices = list(choices)
    nearest = get_close_matches(str(name), choices, n=1)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
    return UsageError(f"Unknown {what} '{name}'. {hint}")


def no_such(what: str, path: Path) -> str:
    """Why `path` was not found. pathlib says that what it may not look at does not exist."""
    try:
        path.stat()
    except PermissionError:
        return "no permission to open a folder above it"
    except OSError, ValueError:
        pass
    return f"no such {what}"


def is_disk_fault(error: Exception) -> bool:
    """And not the fault of what a file holds. A damaged zip seeks before its own start: EINVAL."""
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)


@contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    """Turn running out of memory, on a GPU or the CPU, into one message with the `remedy`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        torch = sys.modules.get("torch")
        if torch and isinstance(error, torch.OutOfMemoryError):
            raise PcmError(f"The GPU ran out of memory. {remedy}") from None
        if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
            raise PcmError(f"The computer ran out of memory. {remedy}") from None
        raise
