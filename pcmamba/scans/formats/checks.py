"""The limits and errors that all readers share."""

import os
from importlib.util import find_spec
from pathlib import Path

from pcmamba.errors import PcmError

MAX_VERTICES = 250_000_000
MAX_FACES = 500_000_000
MAX_FILE_BYTES = 32 * 10**9
DISK_BLOCK = 4096


class NotAScan(PcmError):
    """A text file with no points in it, such as notes or a catalogue."""


def check_size(vertices: int = 0, faces: int = 0) -> None:
    """Call with the counts that a header declares, before allocating for them."""
    for count, limit, what in (vertices, MAX_VERTICES, "points"), (faces, MAX_FACES, "faces"):
        if count > limit:
            raise PcmError(
                f"declares {count:,} {what}, and the limit is {limit:,}. Subsample the scan."
            )


def check_count(found: float, declared: int) -> None:
    if found < declared:
        raise incomplete(f"the {declared:,} points that its header declares")
    if found > declared:
        raise damaged("it holds more data than its header declares")


def check_zero_tail(path: Path) -> None:
    """For binary clouds, where zeros may be points at the origin.

    A copy that was given its full size and then stopped turns to zeros at the start of a disk
    block. Padding starts anywhere.
    """
    with path.open("rb") as file:
        blocks = file.seek(0, os.SEEK_END) // DISK_BLOCK
        for index in reversed(range(blocks)):
            file.seek(index * DISK_BLOCK)
            last = index == blocks - 1
            data = file.read(-1 if last else DISK_BLOCK)
            if data.count(0) < len(data):
                if not last and data[-1]:
                    raise ends_in_zeros()
                return


def incomplete(declared: str) -> PcmError:
    return PcmError(f"incomplete: it ends before {declared}. Copy or export it again.")


def cut_short(sign: str) -> PcmError:
    return PcmError(f"incomplete: it seems cut short, as {sign}. Copy or export it again.")


def ends_in_zeros() -> PcmError:
    return cut_short("its end is all zeros")


def damaged(cause: str) -> PcmError:
    return PcmError(f"damaged: {cause}. Export it again.")


def unreadable(suffix: str, cause: str) -> PcmError:
    kind = suffix.lstrip(".").upper()
    return PcmError(f"damaged, incomplete or not {kind} ({cause}). Copy or export it again.")


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:120] or type(error).__name__


def require(module: str, package: str | None = None, extra: str = "formats") -> None:
    """Each reader asks for its own library, so a missing one costs one format."""
    if find_spec(module) is None:
        raise PcmError(
            f"this format needs {package or module}. Export it as PLY or, in the pcmamba checkout, "
            f'run: pip install ".[{extra}]"'
        )
