"""Which files a list of paths stands for, and the names of the files that we write."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from os.path import realpath
from pathlib import Path

from pcmamba.errors import PcmError
from pcmamba.progress import log
from pcmamba.scans.documents import is_document
from pcmamba.scans.folders import UNREADABLE, walk
from pcmamba.scans.own_files import is_results_csv
from pcmamba.scans.read import SCAN_SUFFIXES, UNREAD_SUFFIXES, is_scan, read_scan, scan_suffix
from pcmamba.scans.scan import Scan

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

LABELLED_COPY = ".parts.ply"
OUTPUT_ENDING = re.compile(r"\.(parts|piece-\d+)\.ply$")
NAMES_SHOWN = 20  # of each kind of file that is left out; the sheet names them all


@dataclass(frozen=True)
class Listing:
    files: list[Path] = field(default_factory=list)  # each gets a row, if only with an error
    left_out: dict[str, list[Path]] = field(default_factory=dict)  # by the reason

    def announce(self) -> None:
        for reason, paths in self.left_out.items():
            names = ", ".join(map(str, paths[:NAMES_SHOWN]))
            if len(paths) > NAMES_SHOWN:
                names += f" and {len(paths) - NAMES_SHOWN:,} more"
            log.warning(f"Left out {len(paths):,} ({reason}): {names}")


def list_files(paths: Paths, outputs: Sequence[Path] = ()) -> Listing:
    """Each file once, with folders opened. `outputs` are the files and folders to be written.

    A missing path, a folder without scans and a scan that we cannot read all stay in the list.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    named = [Path(path).expanduser() for path in given]
    own = {Path(realpath(output)) for output in outputs}
    reasons: dict[Path, str | None] = {}
    for path in named:
        if path.is_dir():
            found = _opened(path, own)
            reasons |= {file: why for file, why in found.items() if file not in reasons}
            if all(found.values()):
                reasons[path] = None
        else:  # `*` names our outputs too, the second time
            is_output = len(named) > 1 and Path(realpath(path)) in own
            reasons[path] = "an earlier result" if is_output else None
    listing = Listing()
    for path, reason in reasons.items():
        (listing.left_out.setdefault(reason, []) if reason else listing.files).append(path)
    return listing


def _opened(folder: Path, own: set[Path]) -> dict[Path, str | None]:
    """Everything in `folder`, with the reason to leave it out if there is one."""
    files, passed_over = walk(folder)
    top = Path(realpath(folder))
    written = {folder / each.relative_to(top) for each in own if each.is_relative_to(top)}
    found = {file: _why_not(file, written) for file in files}
    return found | {path: None if why == UNREADABLE else why for path, why in passed_over.items()}


def _why_not(file: Path, written: set[Path]) -> str | None:
    is_output = file in written or (file.parent in written and OUTPUT_ENDING.search(file.name))
    is_table = file.suffix.lower() in (".csv", ".txt")
    if is_output or file.name.endswith(LABELLED_COPY) or (is_table and is_results_csv(file)):
        return "an earlier result"
    if is_document(file):
        return "a catalogue or notes"
    if is_scan(file) or scan_suffix(file) in UNREAD_SUFFIXES:
        return None
    return f"{file.suffix.lower() or 'no extension'} is no kind of scan"


def read_listed(file: Path, textures: bool = False) -> Scan:
    if file.is_dir():
        try:
            os.scandir(file).close()
        except OSError as error:
            raise PcmError(f"{file}: cannot look inside this folder ({error.strerror}).") from None
        raise PcmError(f"{file}: holds no scans. They end in one of: {' '.join(SCAN_SUFFIXES)}")
    scan = read_scan(file, textures=textures)  # first, as its refusals say more
    if is_document(file):
        raise PcmError(f"{file}: a catalogue, not a scan. If it holds points, head them x, y, z.")
    return scan


def free_stems(files: Iterable[Path], folder: Path) -> Iterator[Path]:
    """For each of `files`, a name that no output in `folder` begins with: `a`, then `a-2`."""
    names = (path.name.casefold() for path in folder.glob("*"))
    taken = {OUTPUT_ENDING.sub("", name) for name in names if OUTPUT_ENDING.search(name)}
    tried: Counter[str] = Counter()
    for file in files:
        # The cut leaves room for the ending.
        stem = os.fsencode(file.stem)[:200].decode(errors="ignore")
        name = stem
        while name.casefold() in taken:
            tried[stem] += 1
            name = f"{stem}-{tried[stem] + 1}"
        taken.add(name.casefold())
        yield folder / name
