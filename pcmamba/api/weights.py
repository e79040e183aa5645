"""Networks for a training loop of the user's own, and their way back into a model file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import nn

from pcmamba import __version__
from pcmamba.datasets.torch_dataset import Dataset
from pcmamba.errors import UsageError
from pcmamba.evaluation.ancestry import lineage_of
from pcmamba.evaluation.exposure import seen_in
from pcmamba.evaluation.subset import Subset
from pcmamba.models.architectures import (
    changed_settings,
    model_settings,
    named_model,
    registered_in,
    require_class_count,
)
from pcmamba.models.base import MOST_PARTS, Architecture
from pcmamba.models.file import ModelCard, read_card, write_tensors
from pcmamba.models.lineage import Seen
from pcmamba.models.manbo import ManboSettings
from pcmamba.models.published import is_published_checkpoint
from pcmamba.presets import short_name
from pcmamba.progress import log
from pcmamba.records import first_fault
from pcmamba.registry import plugins_among
from pcmamba.runs import run_of
from pcmamba.scans.handling import InputHandling
from pcmamba.training.start import load_start

_CARD = "pcmamba_card"  # the attribute in which a network keeps what `save` needs


def create_model(
    name: str | Path,
    classes: int | Sequence[str] | None = None,
    *,
    weights: str | Path | None = None,
    parts: int | None = None,
    **changes: Any,
) -> nn.Module:
    """A classifier: (batch, points, channels) -> logits. `changes` are `model.*` settings.

    With `parts`, a segmenter: clouds and (batch,) classes -> (batch, points, parts).
    Without `classes`, the bare encoder: (batch, points, channels) -> (batch, `.pooled_width`).
    `weights` is a run, a model file, `bundled` or a PointMamba checkpoint.
    """
    name, start = str(name), str(weights or "scratch")
    stored = (
        None if start == "scratch" or is_published_checkpoint(Path(start)) else read_card(start)
    )
    if stored and stored.name == short_name(name):  # which may have been trained with --set
        settings = changed_settings(stored.model.model_dump(), changes)
    else:
        settings = model_settings(name, **changes)
    if classes is None:
        if parts is not None:
            raise UsageError("`parts` needs `classes`, the number of categories.")
        return _encoder(settings, start, stored)

    names = _class_names(classes, stored)
    if parts is not None and not 1 <= parts <= MOST_PARTS:
        raise UsageError(f"parts must be a count from 1 to {MOST_PARTS}, not {parts!r}.")
    if parts and "parts" not in named_model(name).tasks:
        raise UsageError(f"{name} cannot label parts.")
    offsets = [0] * len(names) + [parts] if parts else []  # `save` asks whose parts they are
    if stored and stored.classes == names and stored.part_offsets[-1:] == [parts]:
        offsets = stored.part_offsets
    card = _card(
        name=short_name(name),
        task="parts" if parts else "classes",
        model=settings,
        classes=names,
        part_offsets=offsets,
        handling=stored.handling if stored else InputHandling(),
        views=stored.views if stored else 1,
        origin={"start": Path(start).name},
        lineage=lineage_of(start, None),
        plugins=plugins_among(registered_in(settings)),
    )
    network = card.build()
    if weights:
        log.info(load_start(network, card, start))
    setattr(network, _CARD, card)
    return network


def _class_names(classes: int | Sequence[str], stored: ModelCard | None) -> list[str]:
    """A count stands for the weights' own classes, if they have as many."""
    if isinstance(classes, list | tuple):
        require_class_count(len(classes))
        return list(classes)
    count = require_class_count(classes)
    return stored.classes if stored and len(stored.classes) == count else _numbers(count)


def _numbers(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def _encoder(settings: Architecture, start: str, stored: ModelCard | None) -> nn.Module:
    if stored and stored.task != "classes" and isinstance(settings, ManboSettings):
        settings = settings.model_copy(update={"max_pooled": 0})  # only classifiers train it
    holder = nn.ModuleDict({"backbone": settings.backbone()})
    if start != "scratch":
        card = _card(name="", task="reconstruction", model=settings, handling=InputHandling())
        log.info(load_start(holder, card, start))
    return holder["backbone"]


def _card(**values: Any) -> ModelCard:
    try:
        return ModelCard(**values)
    except ValidationError as error:
        raise UsageError(f"Wrong model description: {first_fault(error)}.") from None


def save(
    model: nn.Module,
    path: str | Path,
    classes: Sequence[str] | None = None,
    *,
    trained_on: Dataset | None = None,
) -> Path:
    """Write a classifier or segmenter of `create_model` as a file that every command takes.

    `trained_on` gives the classes, the parts and how scans become input, and lets `eval` leave out
    what the model has seen.
    """
    file = Path(path).expanduser()
    network = next((each for each in model.modules() if hasattr(each, _CARD)), None)
    if network is None:
        raise UsageError(
            "`save` takes a classifier or segmenter from `create_model`. For a module of your own, "
            "`register` it and let `create_model` build it."
        )
    if file.suffix != ".safetensors" or run_of(file):
        raise UsageError(f"{file}: name a file that ends in .safetensors, and is not a run's own.")
    card: ModelCard = getattr(network, _CARD)
    names = list(classes or (trained_on.classes if trained_on is not None else card.classes))
    if len(names) != len(card.classes):
        raise UsageError(f"The model has {len(card.classes)} classes, and {len(names)} are named.")
    changes: dict[str, Any] = {"classes": names, "origin": card.origin | {"pcmamba": __version__}}
    if trained_on is None:
        changes["lineage"] = [*card.lineage, Seen(use="unknown", classes=names)]
    else:
        prepared, rows = trained_on.prepared, trained_on.rows
        subset = Subset(prepared, rows, trained_on.classes, trained_on.labels)
        changes["lineage"] = [*card.lineage, seen_in(subset, "training")]
        changes["handling"] = prepared.index.handling.model_copy(
            update={"points": trained_on.points}
        )
        if card.task == "parts" and trained_on.part_offsets[-1:] == card.part_offsets[-1:]:
            changes["part_offsets"] = trained_on.part_offsets
    card = _card(**dict(card) | changes)
    if len(set(card.part_offsets)) < len(card.part_offsets):
        raise UsageError("Give `trained_on`, a Dataset with these parts: it says whose they are.")
    weights = {
        name: tensor.float() if tensor.is_floating_point() else tensor
        for name, tensor in network.state_dict().items()
    }
    if _shapes(weights) != _shapes(_fresh(card).state_dict()):
        raise UsageError("The model's layers have changed since `create_model`. `register` it.")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise UsageError("Some of the model's weights are not finite, so it was not saved.")
    write_tensors(file, weights, card)
    return file


def _fresh(card: ModelCard) -> nn.Module:
    with torch.random.fork_rng([]):  # saving must not disturb the caller's training
        return card.build()


def _shapes(weights: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}
