"""Checks, before any work is done, that a result can be written and would destroy nothing."""

import os
from collections.abc import Callable
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile

from pcmamba.errors import UsageError
from pcmamba.storage import is_stream

Check = Callable[[Path], bool]


def is_free(path: Path, is_ours: Check) -> bool:
    """Whether writing to `path` would lose nothing: it is new, empty, a stream or our own."""
    if not path.exists() or is_stream(path):
        return True
    return path.is_file() and (not path.stat().st_size or is_ours(path))


def free_name(path: Path, is_ours: Check) -> Path:
    """`path`; or `name-2.csv` and so on, if it has been changed or locked since it was checked."""
    if is_free(path, is_ours) and not _why_locked(path):
        return path
    others = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(other for other in others if not os.path.lexists(other))


def _why_locked(path: Path) -> str | None:
    """On Windows, Excel locks a file that it has open."""
    try:
        if path.is_file():
            path.open("rb+").close()
    except OSError as error:
        return error.strerror
    return None


def check_file(option: str, path: Path, is_ours: Check) -> None:
    if not is_free(path, is_ours):
        raise UsageError(
            f"{option} {path}: exists, and is not an unchanged result of `pcm classify {option}`,"
            " so it is left alone. Choose another name, or delete it."
        )
    if cause := _why_locked(path):
        raise UsageError(
            f"{option} {path}: cannot be written ({cause}). Close it if another program has it "
            "open, or choose another name."
        )
    if not is_stream(path):
        check_folder(option, (Path(os.path.realpath(path)) if path.is_symlink() else path).parent)


def check_folder(option: str, folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(
            f"{option}: cannot write in {nearest} ({error.strerror}). Choose another place."
        ) from None
