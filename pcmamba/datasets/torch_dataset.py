"""A prepared set for a training loop of the user's own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from pcmamba.datasets.prepared import SPLITS, open_set
from pcmamba.errors import UsageError, unknown
from pcmamba.scans.attributes import STORED, Attribute


class Dataset(torch.utils.data.Dataset):
    """Gives (cloud, label), or (cloud, category, parts) from a set with parts. Not augmented.

    `split` may be `train+val` or `all`. A cloud is its first `points`, which cover its shape.
    `inputs` adds three channels each for `normals` and `colours`.
    """

    def __init__(
        self,
        name: str | Path,
        split: str = "train",
        *,
        points: int | None = None,
        inputs: Sequence[Attribute] = (),
        data_dir: str | Path | None = None,
    ) -> None:
        splits = SPLITS if split == "all" else split.split("+")
        if not set(splits) <= set(SPLITS):
            raise unknown("split", split, (*SPLITS, "all"))
        self.prepared = open_set(name, data_dir)
        index = self.prepared.index
        self.points = index.handling.points if points is None else points
        if not 1 <= self.points <= index.handling.points:
            raise UsageError(f"points={points}: {name} holds {index.handling.points} a cloud.")
        if strange := [name for name in inputs if name not in STORED]:
            raise unknown("input", strange[0], STORED)
        self.inputs = [name for name in STORED if name in inputs]
        self.prepared.require_attributes(self.inputs)
        self.rows = self.prepared.rows(*splits)
        self.classes, self.part_offsets = index.classes, index.part_offsets
        self.labels = self.prepared.labels[self.rows]  # -1 for a sample without one
        self.ids = [index.samples[row].id for row in self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: int) -> tuple[torch.Tensor, ...]:
        row, parts = self.rows[place], self.prepared.parts
        arrays = [self.prepared.clouds(row, self.points, self.inputs), self.labels[place]]
        if parts is not None and self.part_offsets:
            arrays.append(parts[row, : self.points].astype(np.int64))
        return tuple(torch.tensor(array) for array in arrays)
