"""What a converter is asked for, and what it answers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pcmamba.datasets.kinds import how_to_prepare
from pcmamba.datasets.prepared import Split
from pcmamba.datasets.splits import SplitRules
from pcmamba.errors import PcmError
from pcmamba.records import Record
from pcmamba.scans.handling import Axis, InputHandling
from pcmamba.scans.scan import Scan


@dataclass(frozen=True)
class SourceOptions:
    kind: str
    source: Path  # a folder or a file; an archive has been unpacked
    seed: int = 0
    up: Axis = "y"
    variant: str = ""
    encoding: str = "utf-8"
    file_column: str | None = None  # a catalogue's headings, where they are not the usual ones
    label_column: str | None = None
    statue_column: str | None = None
    figures: int | None = None
    pieces: int = 40
    points: int | None = None
    validation: int | None = None
    textures: bool = False

    def wrong_source(self, cause: str = "the expected files are not there") -> PcmError:
        return PcmError(f"{self.source}: {cause}.\n{how_to_prepare(self.variant or self.kind)}")


class Skipped(Record):
    file: str
    error: str


@dataclass(frozen=True)
class Entry:
    """A sample that is not converted yet. It travels to a worker, so it must pickle."""

    id: str
    source: str
    content: Scan | Callable[[], Scan]  # its `labels` are the parts, in a set that has parts
    label: str | None  # the name of its class
    split: Split | None = None  # where the source puts it
    group: str = ""
    tags: dict[str, str] = field(default_factory=dict)
    figure: np.ndarray | None = None  # the fingerprint of the whole figure that it is cut from

    def scan(self) -> Scan:
        return self.content if isinstance(self.content, Scan) else self.content()


@dataclass(frozen=True)
class Conversion:
    entries: Iterable[Entry]
    total: int
    handling: InputHandling
    classes: list[str] | None = None  # None: the labels that occur, sorted
    rules: SplitRules = field(default_factory=SplitRules)
    part_offsets: list[int] = field(default_factory=list)
    point_labels: list[str] = field(default_factory=list)
    # The published count of each split, where `val` is part of `train` unless it is listed.
    official: dict[str, int] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)  # before any file was read
    divide: Callable[[Entry], list[Entry]] | None = None  # cuts a whole figure into pieces
    isolate: bool = False  # each scan is one fragment, perhaps on a table or beside a scale bar
    groups_are_folders: bool = False  # which may each hold a piece, and not a statue
