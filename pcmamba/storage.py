"""Stored data: written whole or not at all, by one command at a time."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from pcmamba.errors import PcmError

STEM_LENGTH = 50  # of a draft's name, which must fit where the final name does


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Blame `path` where the system names no file, as on a full disk, or a hidden one of ours."""
    hidden = f".{_target(path).stem[:STEM_LENGTH]}"
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or hidden in str(error.filename)):
            error.filename = str(path)
        raise


def _target(path: Path) -> Path:
    """Where a link leads. It is the target that we replace, so that the link stays."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def is_stream(path: Path) -> bool:
    """Whether `path` is a device or a pipe, which is written to and never replaced."""
    return path.is_fifo() or path.is_char_device()


def _flush(file: Path) -> None:
    with file.open("rb+") as written:
        os.fsync(written.fileno())


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary name, whose content becomes that of `path` if the block ends well.

    A link, a device or a pipe is written through, and an existing file keeps its mode.
    """
    with _naming(path), (_streamed if is_stream(path) else _replaced)(path) as draft:
        yield draft


@contextmanager
def _replaced(path: Path) -> Iterator[Path]:
    target = _target(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    writer = f"{os.getpid()}-{threading.get_native_id()}"
    draft = target.with_name(f".{target.stem[:STEM_LENGTH]}.{writer}.partial{target.suffix}")
    try:
        if target.is_file():
            draft.touch(0o600)  # the file may be private
        yield draft
        _flush(draft)
        if target.is_file():
            _copy_mode(target, draft)
        draft.replace(target)
    finally:
        with suppress(OSError):  # it was renamed, or never made
            draft.unlink()


@contextmanager
def _streamed(path: Path) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        draft = Path(folder, path.name)
        yield draft
        with draft.open("rb") as written, path.open("wb") as stream:
            shutil.copyfileobj(written, stream)


def _copy_mode(old: Path, new: Path) -> None:
    with suppress(OSError):  # memory sticks and some network drives have no modes
        shutil.copymode(old, new)


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding=encoding, newline="")


@contextmanager
def write_lock(folder: Path) -> Iterator[None]:
    """Refuse a second command that writes to `folder`. The lock dies with its process."""
    from filelock import FileLock, Timeout

    target = _target(folder)
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.parent / f".{target.name}.lock")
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
    previous = _previous(_target(folder))
    return previous if previous.is_dir() and not folder.exists() else folder


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `folder` if the block ends well.

    A link is written through. The folder keeps its mode and its hidden entries, such as `.git`.
    """
    target = _target(folder)
    draft, previous = target.with_name(f".{target.name}.partial"), _previous(target)
    with write_lock(folder), _naming(folder):
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            if target.exists():
                _copy_mode(target, draft)
            yield draft
            for file in draft.iterdir():
                _flush(file)
            if target.exists():
                _retire(previous, target)
                target.rename(previous)
            draft.rename(target)
            _retire(previous, target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _retire(previous: Path, folder: Path) -> None:
    """Delete an earlier version of `folder`, once its hidden entries have moved over."""
    for entry in list(previous.glob(".*")):
        if not os.path.lexists(folder / entry.name):
            entry.rename(folder / entry.name)
    shutil.rmtree(previous, ignore_errors=True)


def _previous(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.previous")
