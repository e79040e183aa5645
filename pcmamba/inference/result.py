"""What a model says about one piece."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from pcmamba.models.calibration import Verdict


@dataclass(frozen=True, eq=False)
class Result(Mapping[str, Any]):
    """Read it as `result.label` or `result["label"]`; `dict(result)` is its row of `--json`."""

    file: str | None  # None for an array or an object
    label: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] | None = None
    verdict: Verdict | None = None  # None for a model without calibration
    error: str | None = None
    dropped: int = 0  # vertices that were not finite
    piece: int | None = None  # its number in the scan, from 1 for the largest
    removed: list[str] = field(default_factory=list)  # what was set aside in the scan
    reason: str | None = None  # why the verdict is not `confident`
    shares: dict[str, float] | None = None  # of the surface, from a model that labels points
    length: float | None = None  # this and the next four are in the file's unit
    width: float | None = None
    depth: float | None = None
    area: float | None = None
    thickness: float | None = None  # None without two walls
    output: str | None = None  # the PLY that was written for it
    your_label: str | None = None  # from the catalogue that `labels` names
    your_cells: list[str] | None = field(default=None, repr=False)  # its other columns
    content: str | None = field(default=None, repr=False)  # a digest of the file, once it is kept
    coordinates: str | None = field(default=None, repr=False)  # their hash, as in a prepared set
    cloud: np.ndarray | None = field(default=None, repr=False)  # the first of the model's points
    piece_count: int = field(default=1, repr=False)  # in its scan
    features: np.ndarray | None = field(default=None, repr=False)  # for `Classifier.similar`
    picture: bytes | None = field(default=None, repr=False)
    labels: np.ndarray | None = field(default=None, repr=False)  # (vertices,), if asked for

    @property
    def name(self) -> str:
        """The file, and which piece of it if there are several."""
        file = self.file or "the scan"
        return f"{file}, piece {self.piece}" if self.piece_count > 1 else file

    @property
    def answer(self) -> str | None:
        """The label, unless the piece is unfamiliar and so its label means nothing."""
        return None if self.verdict == "unfamiliar" else self.label

    @property
    def ranking(self) -> list[tuple[str, float]]:
        """(class, probability), likeliest first."""
        return sorted((self.probabilities or {}).items(), key=lambda pair: -pair[1])

    @property
    def surface(self) -> str:
        """The shares in words, the largest first: "head 61 %, other 39 %"."""
        ranked = sorted((self.shares or {}).items(), key=lambda pair: -pair[1])
        return ", ".join(f"{name} {100 * share:.0f} %" for name, share in ranked if share >= 0.02)

    @property
    def cause(self) -> str:
        """The error without the file's name."""
        return (self.error or "").removeprefix(f"{self.file}: ")

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in fields(self) if each.repr)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: str) -> Any:
        if key not in iter(self):
            raise KeyError(key)
        return getattr(self, key)


@dataclass(frozen=True, eq=False)
class PartResult(Result):
    """A part model's result. Its `label` is the category that it was told."""

    parts: dict[str, int] | None = None  # the points in each part of the category
