"""What a model says about one scan."""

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
    features: np.ndarray | None = field(default=None, repr=False)  # for `Classifier.similar`
    picture: bytes | None = field(default=None, repr=False)

    @property
    def ranking(self) -> list[tuple[str, float]]:
        """(class, probability), likeliest first."""
        return sorted((self.probabilities or {}).items(), key=lambda pair: -pair[1])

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
    output: str | None = None  # the labelled PLY
    labels: np.ndarray | None = field(default=None, repr=False)  # (vertices,), the part of each
