"""A published PointMamba checkpoint as a model. It holds only weights; the set tells the rest."""

from pathlib import Path

import torch

from pcmamba.datasets.prepared import PreparedSet
from pcmamba.errors import PcmError
from pcmamba.models.architectures import model_settings
from pcmamba.models.file import ModelCard, StoredModel
from pcmamba.models.published import published_weights
from pcmamba.progress import log

POINTS_PER_PATCH = 16


def load_checkpoint(path: Path, prepared: PreparedSet, device: torch.device) -> StoredModel:
    weights, index = published_weights(path), prepared.index
    outputs = len(weights.get("output.bias", ()))
    if outputs not in (0, len(index.classes)):
        raise PcmError(
            f"{path}: has {outputs} classes, and {prepared.path} has {len(index.classes)}. "
            "Name the set that it was trained on with --data."
        )
    points = 2048 if index.kind == "scanobjectnn" else 1024  # as its authors train
    card = ModelCard(
        name="pointmamba",
        task="classes" if outputs else "reconstruction",
        model=model_settings("pointmamba", patches=points // POINTS_PER_PATCH),
        classes=index.classes if outputs else [],
        handling=index.handling.model_copy(update={"points": points}),
    )
    network = card.build()
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        raise PcmError(f"{path}: its weights do not fit PointMamba's published size.") from None
    log.info(
        f"{path} holds no settings. Taking {points} points, {points // POINTS_PER_PATCH} patches "
        f"and the classes of {prepared.name}, in that set's order."
    )
    return StoredModel(path, card, network.to(device).eval())
