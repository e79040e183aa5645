"""Where a run's first weights come from."""

from pathlib import Path

import torch.nn.functional as F
from torch import Tensor, nn

from pcmamba.errors import PcmError
from pcmamba.models.file import ModelCard, load_model
from pcmamba.models.manbo import MAX_POOLED_LAYER
from pcmamba.models.published import is_published_checkpoint, published_weights
from pcmamba.models.relief import RELIEF_LAYERS
from pcmamba.scans.attributes import Attribute

_OUTPUTS = ("output.weight", "output.bias")  # a row for each class
# Layers that may be on one side alone: MANBO's pooling head, LMGA on PointMamba, MLGTM's relief.
_OPTIONAL = (MAX_POOLED_LAYER, "lmga", *RELIEF_LAYERS)


def load_start(network: nn.Module, card: ModelCard, start: str) -> str:
    """Copy what `start` has into the fresh `network`, and say what was loaded and what was not."""
    if start == "scratch":
        return "Starting from scratch."
    inputs: list[Attribute] = []
    if is_published_checkpoint(Path(start)):
        # It names no classes: if it has as many as the run, they are taken to be the same.
        given = published_weights(Path(start).expanduser())
        classes = card.classes if len(given.get("output.bias", ())) == len(card.classes) else []
    else:
        stored = load_model(start)
        given, classes = stored.network.state_dict(), stored.card.classes
        inputs = stored.card.model.inputs
    fresh = network.state_dict()
    if inputs != card.model.inputs:
        given = _with_added_inputs(start, given, fresh, inputs, card.model.inputs)
    outputs = {name: given.pop(name) for name in _OUTPUTS if name in given}
    _require_same_backbone(start, given, fresh)

    # A layer is loaded whole or not at all.
    misfits = {_layer(n) for n, t in fresh.items() if n not in given or given[n].shape != t.shape}
    loaded = {name: given[name] for name in fresh if _layer(name) not in misfits}
    unused = {_layer(name) for name in given if name not in loaded}
    shared = [name for name in card.classes if name in classes]
    if outputs and shared and "output.weight" in fresh and "head" not in misfits:
        for name, rows in outputs.items():
            for each in shared:
                fresh[name][card.classes.index(each)] = rows[classes.index(each)]
        misfits.remove("output")
        if added := [name for name in card.classes if name not in shared]:
            misfits.add(f"the outputs for {', '.join(added)}")
    network.load_state_dict(fresh | loaded)
    notes = {"Reset": misfits, "Not used": unused}
    listed = "".join(
        f" {what}: {', '.join(sorted(names))}." for what, names in notes.items() if names
    )
    return f"Starting from the weights of {start}.{listed}"


def _with_added_inputs(
    start: str,
    given: dict[str, Tensor],
    fresh: dict[str, Tensor],
    before: list[Attribute],
    now: list[Attribute],
) -> dict[str, Tensor]:
    """New channels get weights of zero, so that training begins from the same answers."""
    if before != now[: len(before)]:
        raise PcmError(
            f"--from {start}: was trained with {' and '.join(before)}. "
            f"Add --set model.inputs=[{','.join(before)}], or use --from scratch."
        )
    channels, added = 3 + 3 * len(before), 3 * (len(now) - len(before))
    widened = dict(given)
    for name, weight in given.items():
        if weight.ndim == 2 and name in fresh and name.startswith("backbone."):
            ends = weight.shape[1] // channels  # an edge has the channels of both its ends
            wanted = len(weight), ends * (channels + added)
            if weight.shape[1] == ends * channels and fresh[name].shape == wanted:
                widened[name] = F.pad(weight.unflatten(1, (ends, channels)), (0, added)).flatten(1)
    return widened


def _layer(name: str) -> str:
    path = name.split(".")
    return path[1] if path[0] == "backbone" else path[0]


def _require_same_backbone(start: str, given: dict[str, Tensor], fresh: dict[str, Tensor]) -> None:
    for name in sorted(given.keys() | fresh.keys()):
        theirs, ours = (
            tuple(side[name].shape) if name in side else "absent" for side in (given, fresh)
        )
        optional = "absent" in (theirs, ours) and _layer(name) in _OPTIONAL
        if name.startswith("backbone.") and theirs != ours and not optional:
            raise PcmError(
                f"--from {start}: its weights do not fit ({name} is {theirs} there and {ours} "
                "here). Use the same model and settings, or --from scratch."
            )
