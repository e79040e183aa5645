"""What a catalogue or a tree of folders says about a scan."""

from dataclasses import dataclass
from pathlib import Path

from pcmamba.datasets.prepared import Split
from pcmamba.scans.read import UNREAD_SUFFIXES, is_scan, scan_suffix

TEXT_SUFFIXES = (".txt", ".csv")  # outside a class folder, these are notes and not point tables


@dataclass(frozen=True)
class Labelled:
    file: Path
    label: str
    statue: str
    split: Split | None = None


def holds_shape(file: Path) -> bool:
    """A scan, or a 3D format that we do not read and that is then skipped with that cause."""
    return is_scan(file) or scan_suffix(file) in UNREAD_SUFFIXES


def is_text(file: Path) -> bool:
    return file.suffix.lower() in TEXT_SUFFIXES
