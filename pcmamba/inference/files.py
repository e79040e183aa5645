"""Which files a list of paths stands for."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pcmamba.errors import PcmError
from pcmamba.scans.folders import is_folder
from pcmamba.scans.read import SCAN_SUFFIXES, find_scans, read_scan
from pcmamba.scans.scan import Scan

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# How our own CSV begins. Excel drops these quotes, so a copy that someone has edited is not ours.
CSV_START = '\ufeff"file","label","confidence","verdict",'
LABELLED_COPY = ".parts.ply"


def list_files(paths: Paths) -> list[Path]:
    """Each file once, with folders opened and earlier results left out.

    A missing path, or a folder without scans, stays in the list so that it gets a row.
    """
    files: list[Path] = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        files += [file for file in find_scans(path) if not _is_output(file)] or [path]
    return list(dict.fromkeys(files))


def read_listed(file: Path) -> Scan:
    if is_folder(file):
        raise PcmError(f"{file}: holds no scans. They end in one of: {' '.join(SCAN_SUFFIXES)}")
    return read_scan(file)


def begins_with(path: Path, text: str) -> bool:
    start = text.encode()
    with suppress(OSError):
        if path.is_file():  # opening a pipe would wait for ever
            with path.open("rb") as file:
                return file.read(len(start)) == start
    return False


def _is_output(file: Path) -> bool:
    is_table = file.suffix.lower() in (".csv", ".txt")
    return begins_with(file, CSV_START) if is_table else file.name.endswith(LABELLED_COPY)
