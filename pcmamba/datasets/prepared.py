"""The prepared set: a folder of memory-mapped arrays, +y up, with a table of its samples."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import DTypeLike
from pydantic import NonNegativeInt, model_validator

from pcmamba.datasets.identity import FINGERPRINT_SIZE, fingerprints, has_twin
from pcmamba.datasets.kinds import how_to_prepare
from pcmamba.errors import PcmError
from pcmamba.models.base import require_sound_classes
from pcmamba.records import Record
from pcmamba.scans.attributes import STORED, Attribute, with_attributes
from pcmamba.scans.handling import Axis, InputHandling
from pcmamba.storage import surviving_folder
from pcmamba.versioning import read_record

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
UNLABELLED = -1
SET_FILES = {"set.json", "points.npy", "parts.npy", "fingerprints.npy", "figures.npy"}
SET_FILES |= {f"{name}.npy" for name in STORED}


class Sample(Record):
    id: str
    source: str
    hash: str  # of its coordinates as read; its shape's is in fingerprints.npy
    label: int  # index into `classes`, or UNLABELLED
    group: str = ""  # the statue; empty where it is not known
    split: Split
    tags: dict[str, str] = {}  # such as size, kind, or a few-shot episode
    twin_of: NonNegativeInt | None = None  # the row of the first sample that is the same piece
    figure: NonNegativeInt | None = None  # the row in figures.npy of what it was cut from


class KeptOptions(Record):
    """The options of `prepare` that were given, and that hold when the set is prepared again."""

    up: Axis | None = None
    variant: str | None = None
    file_column: str | None = None
    label_column: str | None = None
    statue_column: str | None = None
    figures: int | None = None
    pieces: int | None = None
    points: int | None = None
    validation: int | None = None
    textures: bool | None = None


class SetIndex(Record):
    """What `set.json` holds."""

    kind: str
    source: str = ""  # what it was prepared from
    options: KeptOptions = KeptOptions()
    classes: list[str]
    handling: InputHandling
    part_offsets: list[int] = []  # class c owns the parts from offsets[c] up to offsets[c + 1]
    point_labels: list[str] = []  # what parts.npy holds in a set of broken figures
    attributes: list[Attribute] = []  # that every sample has; each is a file of its name
    given_split: bool | None = None  # the test split is the source's own; format 1 does not say
    missing: dict[Split, int] = {}  # the source put these in a split, but they were unusable
    samples: list[Sample]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_sound_classes(self.classes, self.part_offsets)
        if not all(UNLABELLED <= sample.label < len(self.classes) for sample in self.samples):
            raise ValueError("a sample's label is not one of the classes")
        return self

    def is_foreign(self, sample: Sample) -> bool:
        """In a set of broken figures, a piece of a plinth, a support or another find."""
        return sample.label == UNLABELLED and bool(self.point_labels)


@dataclass(frozen=True)
class PreparedSet:
    """It stays as it was opened, even if the set is prepared again meanwhile."""

    path: Path
    index: SetIndex
    points: np.ndarray  # (samples, points, 3) float32; any prefix of a cloud covers its shape
    parts: np.ndarray | None  # (samples, points) uint8
    stored_fingerprints: np.ndarray | None = None  # format 1 has none
    figures: np.ndarray | None = None  # fingerprints of the whole figures, see `Sample.figure`
    attributes: dict[Attribute, np.ndarray] = field(default_factory=dict)  # (samples, points, 3)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def labels(self) -> np.ndarray:
        return np.array([sample.label for sample in self.index.samples], np.int64)

    def clouds(
        self, rows: np.ndarray | slice | int, points: int, inputs: Sequence[Attribute] = ()
    ) -> np.ndarray:
        """(rows, points, channels) float32, or with all the points that the set has."""
        stored = {name: self.attributes[name][rows, :points] for name in inputs}
        return with_attributes(self.points[rows, :points], stored, inputs)

    def require_attributes(self, inputs: Sequence[Attribute]) -> None:
        for name in inputs:
            if name not in self.attributes:
                textures = ", with --textures for textured meshes" if name == "colours" else ""
                raise PcmError(
                    f"{self.path}: has no {name}, which the model needs (model.inputs). "
                    f"Prepare it from a source in which every sample has them{textures}."
                )

    def rows(self, *splits: str) -> np.ndarray:
        """Without foreign objects, which have no class to train on or to score."""
        index = self.index
        return np.flatnonzero(
            [s.split in splits and not index.is_foreign(s) for s in index.samples]
        )

    def foreign_rows(self, split: str) -> np.ndarray:
        index = self.index
        return np.flatnonzero([s.split == split and index.is_foreign(s) for s in index.samples])

    @property
    def split_is_given(self) -> bool:
        """Whether the test split is a benchmark's or the arrays' own, and must stay whole."""
        if self.index.given_split is None:
            return self.index.kind not in ("terracotta", "folder", "figures", "synthetic")
        return self.index.given_split

    @cached_property
    def identity(self) -> str:
        """A digest of all that training and scoring depend on, and not of names or places."""
        index = self.index
        digest = hashlib.sha256(index.handling.model_dump_json().encode())
        digest.update(repr((index.classes, index.part_offsets)).encode())
        for sample in index.samples:
            facts = sample.hash, sample.label, sample.group, sample.split, sample.tags
            digest.update(repr(facts).encode())
        for array in self.parts, *self.attributes.values():
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:32]

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """(samples, FINGERPRINT_SIZE) float32."""
        if self.stored_fingerprints is None:
            return fingerprints(self.points)
        return self.stored_fingerprints

    def shapes_of(self, rows: np.ndarray) -> np.ndarray:
        """Fingerprints of what a model sees in `rows`: the pieces, or the figures they are from.

        A figure stands for all its pieces. Among their great number, chance would find a twin for
        many a plain sherd, and they would outweigh the weights in a model file.
        """
        if self.figures is None:
            return self.fingerprints[rows]
        return self.figures[sorted({self.index.samples[row].figure or 0 for row in rows})]

    def among(self, shapes: np.ndarray) -> np.ndarray:
        """For each sample, whether it or its whole figure has a twin among `shapes`."""
        found = has_twin(self.fingerprints, shapes)
        if self.figures is not None:
            figures = set(np.flatnonzero(has_twin(self.figures, shapes)))
            found |= [sample.figure in figures for sample in self.index.samples]
        return found

    def lookalikes(self, rows: np.ndarray) -> np.ndarray:
        """For each sample, whether it has the fingerprint of one of `rows`, but is another piece.

        `prepare` could tell them apart by their clouds, or by the figures that they were cut from.
        """
        samples = self.index.samples
        if self.stored_fingerprints is None:
            return np.zeros(len(samples), bool)
        if self.figures is None:
            owners = [row if s.twin_of is None else s.twin_of for row, s in enumerate(samples)]
        else:
            owners = [sample.figure or 0 for sample in samples]
        alike = has_twin(self.fingerprints, self.fingerprints[rows])
        return alike & ~np.isin(owners, np.take(owners, rows))


def data_folder(data_dir: str | Path | None = None) -> Path:
    return Path(data_dir or os.environ.get("PCM_DATA") or "data").expanduser()


def open_set(name: str | Path, data_dir: str | Path | None = None) -> PreparedSet:
    """Open a prepared set by its name in the data folder, or by its path."""
    for path in (data_folder(data_dir) / name, Path(name).expanduser()):
        # A set that is replaced between two of its files is opened again.
        while stamp := _stamp(path):
            try:
                prepared = _open(path)
            except PcmError, OSError:
                if _stamp(path) == stamp:
                    raise
            else:
                if _stamp(path) == stamp:
                    return prepared
    advice = how_to_prepare(Path(name).name)
    raise PcmError(f"No prepared set '{name}' in {data_folder(data_dir)}.\n{advice}")


def _stamp(path: Path) -> tuple[Path, int, int] | None:
    """Changes whenever the set at `path` is replaced; None if there is no set."""
    file = surviving_folder(path) / "set.json"
    try:
        status = file.stat()
    except FileNotFoundError, NotADirectoryError:
        return None
    return file, status.st_ino, status.st_mtime_ns


def _open(path: Path) -> PreparedSet:
    folder = surviving_folder(path)
    index = read_record(SetIndex, folder / "set.json")
    shape = len(index.samples), index.handling.points
    points = _mapped(folder / "points.npy", (*shape, 3), np.float32)
    parts = prints = figures = None
    if kinds := max(index.part_offsets, default=len(index.point_labels)):
        parts = _mapped(folder / "parts.npy", shape, np.uint8)
        if parts.max(initial=0) >= kinds:
            raise _damaged(folder / "parts.npy", "it does not match set.json")
    if (folder / "fingerprints.npy").exists():
        prints = _read_fingerprints(folder / "fingerprints.npy", len(index.samples))
    if numbers := [sample.figure for sample in index.samples if sample.figure is not None]:
        figures = _read_fingerprints(folder / "figures.npy", max(numbers) + 1)
    attributes = {
        name: _mapped(folder / f"{name}.npy", (*shape, 3), STORED[name][0])
        for name in index.attributes
    }
    return PreparedSet(path, index, points, parts, prints, figures, attributes)


def _read_fingerprints(file: Path, count: int) -> np.ndarray:
    prints = np.array(_mapped(file, (count, FINGERPRINT_SIZE), np.float32))
    if not np.isfinite(prints).all():
        raise _damaged(file, "it holds numbers that are not finite")
    return prints


def _mapped(file: Path, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(file, mode="r")  # which refuses pickled objects
    except Exception as error:  # numpy parses the header as Python, and fails in as many ways
        raise _damaged(file, str(error)) from None
    if (array.shape, array.dtype) != (shape, dtype):
        raise _damaged(file, "it does not match set.json")
    return array


def _damaged(file: Path, cause: str) -> PcmError:
    return PcmError(f"{file}: damaged ({cause}). Run `pcm prepare` again.")
