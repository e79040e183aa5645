"""The prepared set: a folder of memory-mapped arrays, +y up, with a table of its samples."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from pcmamba.datasets import identity
from pcmamba.datasets.kinds import how_to_prepare
from pcmamba.errors import PcmError
from pcmamba.models.base import require_sound_classes
from pcmamba.records import Record
from pcmamba.scans.handling import InputHandling
from pcmamba.storage import surviving_folder
from pcmamba.versioning import read_record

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
    twin_of: int | None = None  # the row of the first sample that is the same piece
    figure: int | None = None  # the row in figures.npy of the whole figure that it was cut from


class SetIndex(Record):
    """What `set.json` holds."""

    kind: str
    source: str = ""  # what it was prepared from
    classes: list[str]
    handling: InputHandling
    part_offsets: list[int] = []  # class c owns the parts from offsets[c] up to offsets[c + 1]
    given_split: bool | None = None  # the test split is the source's own; format 1 does not say
    samples: list[Sample]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_sound_classes(self.classes, self.part_offsets)
        if not all(UNLABELLED <= sample.label < len(self.classes) for sample in self.samples):
            raise ValueError("a sample's label is not one of the classes")
        return self


@dataclass(frozen=True)
class PreparedSet:
    path: Path
    index: SetIndex
    points: np.ndarray  # (samples, points, 3) float32; any prefix of a cloud covers its shape
    parts: np.ndarray | None  # (samples, points) uint8
    stored_fingerprints: np.ndarray | None = None  # format 1 has none
    figures: np.ndarray | None = None  # fingerprints of the whole figures, see `Sample.figure`

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def labels(self) -> np.ndarray:
        return np.array([sample.label for sample in self.index.samples], np.int64)

    def rows(self, *splits: str) -> np.ndarray:
        return np.flatnonzero([sample.split in splits for sample in self.index.samples])

    @property
    def split_is_given(self) -> bool:
        """Whether the test split is a benchmark's or the arrays' own, and must stay whole."""
        if self.index.given_split is None:
            return self.index.kind not in ("terracotta", "folder", "figures", "synthetic")
        return self.index.given_split

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """(samples, FINGERPRINT_SIZE) float32."""
        if self.stored_fingerprints is None:
            return identity.fingerprints(self.points)
        return self.stored_fingerprints

    def shapes_of(self, rows: np.ndarray) -> np.ndarray:
        """Fingerprints of what a model sees in `rows`: the pieces, and their whole figures."""
        pieces = self.fingerprints[rows]
        if self.figures is None:
            return pieces
        figures = {self.index.samples[row].figure for row in rows}
        return np.r_[pieces, self.figures[sorted(each for each in figures if each is not None)]]

    def among(self, shapes: np.ndarray) -> np.ndarray:
        """For each sample, whether it or its whole figure has a twin among `shapes`."""
        found = identity.has_twin(self.fingerprints, shapes)
        if self.figures is not None:
            figures = set(np.flatnonzero(identity.has_twin(self.figures, shapes)))
            found |= [sample.figure in figures for sample in self.index.samples]
        return found


def data_folder(data_dir: str | Path | None = None) -> Path:
    return Path(data_dir or os.environ.get("PCM_DATA") or "data").expanduser()


def open_set(name: str | Path, data_dir: str | Path | None = None) -> PreparedSet:
    """Open a prepared set by its name in the data folder, or by its path."""
    for path in (data_folder(data_dir) / name, Path(name).expanduser()):
        folder = surviving_folder(path)
        if (folder / "set.json").is_file():
            break
    else:
        advice = how_to_prepare(Path(name).name)
        raise PcmError(f"No prepared set '{name}' in {data_folder(data_dir)}.\n{advice}")
    index = read_record(SetIndex, folder / "set.json")
    shape = len(index.samples), index.handling.points
    points = _mapped(folder / "points.npy", (*shape, 3), np.float32)
    parts = _mapped(folder / "parts.npy", shape, np.uint8) if index.part_offsets else None
    if parts is not None and parts.max(initial=0) >= index.part_offsets[-1]:
        raise _damaged(folder / "parts.npy", "it does not match set.json")
    return PreparedSet(path, index, points, parts)


def _mapped(file: Path, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(file, mode="r")  # which refuses pickled objects
    except Exception as error:  # numpy parses the header as Python, and fails in as many ways
        raise _damaged(file, str(error)) from None
    if (array.shape, array.dtype) != (shape, dtype):
        raise _damaged(file, "it does not match set.json")
    return array


def _damaged(file: Path, cause: str) -> PcmError:
    return PcmError(f"{file}: damaged ({cause}). Run `pcm prepare` again.")
