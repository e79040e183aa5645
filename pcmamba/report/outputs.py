"""Checks, before any work is done, that a result can be written and would destroy nothing."""

import os
from pathlib import Path
from tempfile import TemporaryFile

from pcmamba.errors import UsageError
from pcmamba.inference.files import begins_with


def check_file(option: str, path: Path, our_start: str) -> None:
    """`path` must be new, empty or an earlier output of ours, which begins with `our_start`."""
    if os.path.lexists(path):
        is_empty = path.is_file() and not path.stat().st_size
        if not (is_empty or begins_with(path, our_start)):
            raise UsageError(
                f"{option} {path}: exists, and is not an earlier result of `pcm classify {option}`,"
                " so it is left alone. Choose another name."
            )
        try:
            path.open("rb+").close()
        except OSError as error:
            raise UsageError(
                f"{option} {path}: cannot be written ({error.strerror}). Close it if another "
                "program has it open, or choose another name."
            ) from None
    check_folder(option, path.parent)


def check_folder(option: str, folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(
            f"{option}: cannot write in {nearest} ({error.strerror}). Choose another place."
        ) from None
