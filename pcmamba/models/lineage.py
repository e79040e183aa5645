"""What a model's weights and their ancestors have seen. It travels in the model file.

Only digests and short shape fingerprints are kept: no name, path or scan can be read from them.
"""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from pcmamba.records import Record
from pcmamba.scans.handling import InputHandling

# "unknown" stands for weights from a file that does not say what they were trained on.
Use = Literal["training", "pre-training", "validation", "unknown"]


def digests(names: Iterable[str]) -> np.ndarray:
    """A 64-bit number for each name."""
    encoded = (name.encode(errors="surrogatepass") for name in names)
    joined = b"".join(hashlib.blake2b(name, digest_size=8).digest() for name in encoded)
    return np.frombuffer(joined, "<u8")


def _packed_names(given: Any) -> Any:
    if isinstance(given, list | set):
        return b64encode(np.unique(digests(map(str, given))).tobytes()).decode()
    return given


def _packed_shapes(given: Any) -> Any:
    if isinstance(given, np.ndarray):
        return b64encode(given.astype("<f2").tobytes()).decode()
    return given


Names = Annotated[str, BeforeValidator(_packed_names), Field(repr=False)]
Shapes = Annotated[str, BeforeValidator(_packed_shapes), Field(repr=False)]


class Seen(Record):
    """The samples of one set that one run put to one use. Arrays are stored in base 64."""

    use: Use
    source: Names = ""  # what the set was prepared from; statues' names hold within it
    given_split: bool = False  # the set came with its own test split, as a benchmark does
    handling: InputHandling | None = None
    classes: list[str] = []  # whose labels were learnt
    hashes: Names = ""
    statues: Names = ""
    shapes: Shapes = ""
    shape_size: int = Field(1, ge=1, le=4096)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        for packed in (self.source, self.hashes, self.statues):
            _unpacked(packed, "<u8")
        if not np.isfinite(self.fingerprints).all():
            raise ValueError("a fingerprint is not finite")
        return self

    @property
    def fingerprints(self) -> np.ndarray:
        """(shapes, shape_size)."""
        return _unpacked(self.shapes, "<f2").reshape(-1, self.shape_size)

    def has_source(self, source: str) -> bool:
        return self.source == _packed_names([source])

    def has_hashes(self, hashes: np.ndarray) -> np.ndarray:
        """For each of the `digests` of samples' hashes, whether it was seen."""
        return np.isin(hashes, _unpacked(self.hashes, "<u8"))

    def has_statues(self, statues: np.ndarray) -> np.ndarray:
        """The same for the `digests` of statues' names."""
        return np.isin(statues, _unpacked(self.statues, "<u8"))


Lineage = list[Seen]  # the oldest ancestor first


def _unpacked(packed: str, dtype: str) -> np.ndarray:
    return np.frombuffer(b64decode(packed), dtype)
