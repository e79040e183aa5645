"""Some samples of a prepared set, and work on them a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pcmamba import distributed
from pcmamba.datasets.prepared import PreparedSet, Sample
from pcmamba.models.file import ModelCard
from pcmamba.progress import track
from pcmamba.scans.attributes import Attribute

Arrays = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Subset:
    """`held_out.py` chooses these, and nothing else does."""

    prepared: PreparedSet
    rows: np.ndarray
    classes: list[str]
    labels: np.ndarray  # into `classes`, for each of `rows`

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: slice | np.ndarray) -> Subset:
        return replace(self, rows=self.rows[places], labels=self.labels[places])

    @property
    def samples(self) -> list[Sample]:
        return [self.prepared.index.samples[row] for row in self.rows]

    def clouds(self, points: int, inputs: Sequence[Attribute] = ()) -> np.ndarray:
        """(samples, points, channels), or with all the points that the set has."""
        return self.prepared.clouds(self.rows, points, inputs)

    def model_inputs(self, card: ModelCard) -> np.ndarray:
        return self.clouds(card.handling.points, card.model.inputs)


def over_batches(
    work: Callable[[Subset], Arrays], subset: Subset, batch_size: int, description: str
) -> Arrays:
    """Join `work(batch)` in order. Processes share the batches, so none is padded."""
    batches = [subset[start : start + batch_size] for start in range(0, len(subset), batch_size)]
    processes = distributed.world_size()
    own = batches[distributed.rank() :: processes]
    shares = distributed.all_gather([work(batch) for batch in track(own, description, len(own))])
    done = [shares[n % processes][n // processes] for n in range(len(batches))]
    return tuple(np.concatenate(column) for column in zip(*done))
