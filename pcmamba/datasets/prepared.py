"""The prepared set: a folder of memory-mapped arrays, +y up, with a table of its samples."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from pcmamba.datasets.kinds import how_to_prepare
from pcmamba.errors import PcmError
from pcmamba.records import Record
from pcmamba.scans.handling import InputHandling
from pcmamba.storage import parse_record, surviving_folder

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
UNLABELLED = -1


class Sample(Record):
    id: str
    source: str
    hash: str  # of the content, so that a copy under another name is recognised
    label: int  # index into `classes`, or UNLABELLED
    group: str = ""  # the statue; empty where it is not known
    split: Split
    tags: dict[str, str] = {}  # such as size, kind, or a few-shot episode


class SetIndex(Record):
    """What `set.json` holds."""

    kind: str
    source: str = ""  # what it was prepared from
    classes: list[str]
    handling: InputHandling
    part_offsets: list[int] = []  # class c owns the parts from offsets[c] up to offsets[c + 1]
    samples: list[Sample]


@dataclass(frozen=True)
class PreparedSet:
    path: Path
    index: SetIndex
    points: np.ndarray  # (samples, points, 3) float32; any prefix of a cloud covers its shape
    parts: np.ndarray | None  # (samples, points) uint8

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def labels(self) -> np.ndarray:
        return np.array([sample.label for sample in self.index.samples], np.int64)

    def rows(self, *splits: str) -> np.ndarray:
        return np.flatnonzero([sample.split in splits for sample in self.index.samples])


def data_folder(data_dir: str | Path | None = None) -> Path:
    return Path(data_dir or os.environ.get("PCM_DATA") or "data")


def open_set(name: str | Path, data_dir: str | Path | None = None) -> PreparedSet:
    """Open a prepared set by its name in the data folder, or by its path."""
    for path in (data_folder(data_dir) / name, Path(name)):
        folder = surviving_folder(path)
        if (folder / "set.json").is_file():
            break
    else:
        advice = how_to_prepare(Path(name).name)
        raise PcmError(f"No prepared set '{name}' in {data_folder(data_dir)}.\n{advice}")
    index = parse_record(SetIndex, (folder / "set.json").read_bytes(), folder / "set.json")
    parts = _mapped(folder / "parts.npy", index) if index.part_offsets else None
    return PreparedSet(path, index, _mapped(folder / "points.npy", index), parts)


def _mapped(file: Path, index: SetIndex) -> np.ndarray:
    try:
        array = np.load(file, mmap_mode="r")
        if array.shape[:2] != (len(index.samples), index.handling.points):
            raise ValueError("it does not match set.json")
    except (OSError, ValueError, EOFError) as error:
        raise PcmError(f"{file}: damaged ({error}). Run `pcm prepare` again.") from None
    return array
