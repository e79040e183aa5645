"""Stored data: written whole or not at all, by one command at a time, under a format version."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from pcmamba.errors import PcmError
from pcmamba.records import Record, first_fault

FORMAT_VERSION = 1
R = TypeVar("R", bound=Record)


def dump_record(record: Record) -> str:
    document = {"format_version": FORMAT_VERSION, **record.model_dump(mode="json")}
    return json.dumps(document, indent=1)


def parse_record(kind: type[R], text: str | bytes, source: Path) -> R:
    """Read back what `dump_record` wrote; `source` is the file to blame."""
    try:
        document = json.loads(text)
        version = document.pop("format_version")
        if version > FORMAT_VERSION:
            raise PcmError(
                f"{source}: written in format {version}, and this pcmamba reads up to format "
                f"{FORMAT_VERSION}. Upgrade pcmamba."
            )
        return kind.model_validate(document)
    except ValidationError as error:
        raise PcmError(f"{source}: damaged ({first_fault(error)}).") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise PcmError(f"{source}: damaged, or not written by pcmamba.") from None


def read_record(kind: type[R], file: Path) -> R:
    return parse_record(kind, file.read_bytes(), file)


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
def whole_file(path: Path) -> Iterator[Path]:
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
    with whole_file(path) as draft:
        draft.write_text(text, encoding=encoding, newline="")


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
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
    """`folder`, or its previous version if a kill fell between `whole_folder`'s two renames."""
    previous = _previous(folder)
    return previous if previous.is_dir() and not folder.exists() else folder


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `folder` if the block ends well."""
    draft, previous = folder.with_name(f".{folder.name}.partial"), _previous(folder)
    with sole_writer(folder), _naming(folder):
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
