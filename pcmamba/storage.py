"""Stored data: written whole or not at all, by one command at a time."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pcmamba.errors import PcmError


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Blame `path` where the system names no file, as on a full disk, or a hidden one of ours."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or f".{path.stem}" in str(error.filename)):
            error.filename = str(path)
        raise


def _flush(file: Path) -> None:
    with file.open("rb+") as written:
        os.fsync(written.fileno())


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, which becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        with _naming(path):
            yield draft
            _flush(draft)
            draft.replace(path)
    finally:
        with suppress(OSError):  # it was renamed, or never made
            draft.unlink()


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding=encoding, newline="")


@contextmanager
def write_lock(folder: Path) -> Iterator[None]:
    """Refuse a second command that writes to `folder`. The lock dies with its process."""
    from filelock import FileLock, Timeout

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.parent / f".{folder.name}.lock")
    try:
        with _naming(folder):
            lock.acquire(timeout=0)
    except Timeout:
        raise PcmError(f"{folder}: another pcm command is writing here. Let it finish.") from None
    try:
        yield
    finally:
        lock.release()


def surviving_folder(folder: Path) -> Path:
    """`folder`, or its previous version if a kill fell between `atomic_folder`'s two renames."""
    previous = _previous(folder)
    return previous if previous.is_dir() and not folder.exists() else folder


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `folder` if the block ends well."""
    draft, previous = folder.with_name(f".{folder.name}.partial"), _previous(folder)
    with write_lock(folder), _naming(folder):
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
            for file in draft.iterdir():
                _flush(file)
            if folder.exists():
                shutil.rmtree(previous, ignore_errors=True)
                folder.rename(previous)
            draft.rename(folder)
            shutil.rmtree(previous, ignore_errors=True)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _previous(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.previous")
