"""What a catalogue or a tree of folders says about a scan."""

from dataclasses import dataclass
from pathlib import Path

from pcmamba.datasets.prepared import Split

TEXT_SUFFIXES = (".txt", ".csv")  # outside a class folder, these are notes and not point tables


@dataclass(frozen=True)
class Labelled:
    file: Path
    label: str
    statue: str
    split: Split | None = None


def is_text(file: Path) -> bool:
    return file.suffix.lower() in TEXT_SUFFIXES
