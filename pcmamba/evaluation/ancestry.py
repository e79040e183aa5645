"""The lineage of any weights: a run's, a model file's, a published checkpoint's or fresh ones."""

from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.datasets.identity import FINGERPRINT_SIZE
from pcmamba.datasets.prepared import PreparedSet, open_set
from pcmamba.evaluation.exposure import COLLECTIONS, source_of
from pcmamba.evaluation.held_out import lineage_by_digest
from pcmamba.models.file import ModelCard, read_card
from pcmamba.models.lineage import Lineage, Seen, digests
from pcmamba.models.published import is_published_checkpoint, published_weights
from pcmamba.runs import Run, run_of


def lineage_of(source: str | Path, prepared: PreparedSet | None) -> Lineage:
    """What `source` has seen. `prepared` is the set that it is about to meet, if known."""
    if source == "scratch":
        return []
    if is_published_checkpoint(Path(source)):
        # A published classifier does not name its classes, so they may be any.
        supervised = "output.bias" in published_weights(Path(source).expanduser())
        return [
            Seen(use="unknown", classes=prepared.index.classes if supervised and prepared else [])
        ]
    card = read_card(source)
    if card.lineage:
        return card.lineage
    if (run := run_of(source)) and run.lineage:
        return _completed(run, card)
    recognised = lineage_by_digest(prepared, card.origin.get("data_digest")) if prepared else []
    if recognised and card.origin.get("start") == "scratch":
        return recognised
    return [Seen(use="unknown", classes=card.classes), *recognised]


def _completed(run: Run, card: ModelCard) -> Lineage:
    """A run of format 1 lists only hashes and names. Its card and its set tell the rest."""
    record = run.record
    assert record is not None
    own = open_set(record.data_path) if Path(record.data_path, "set.json").is_file() else None
    lineage = []
    for seen in run.lineage:
        known: dict[str, Any] = {"handling": card.handling}
        if seen.use == "training" and card.task == "reconstruction":
            known["use"] = "pre-training"
        elif seen.use == "training":
            known["classes"] = card.classes
        if own:
            known |= {"source": [source_of(own)], "given_split": own.split_is_given}
        if own and own.index.kind in COLLECTIONS:
            copies = seen.has_hashes(digests(sample.hash for sample in own.index.samples))
            known["shapes"] = own.shapes_of(np.flatnonzero(copies))
            known["shape_size"] = FINGERPRINT_SIZE
        lineage.append(Seen(**dict(seen) | known))
    return lineage
