"""The order of patches in the sequence: MANBO's PAOS (section 3.4) and its rivals."""

import math
from functools import partial
from typing import Annotated

import torch
from pydantic import AfterValidator
from torch import Tensor

from pcmamba import ops
from pcmamba.errors import PcmError
from pcmamba.models.layers import neighbourhood
from pcmamba.ops.operation import is_traced
from pcmamba.registry import known_name, register, registered

Order = Annotated[str, AfterValidator(partial(known_name, "order"))]
NEAR_CENTRES = 8  # K_c


def entropy_priority(attention: Tensor) -> Tensor:
    """Equation 6: 0 for uniform attention, 1 for attention on one point."""
    entropy = -(attention * (attention + 1e-8).log()).sum(-1)
    return (1 - entropy / math.log(max(attention.shape[-1], 2))).clamp(0, 1)


def gini_priority(attention: Tensor) -> Tensor:
    """The Gini coefficient, scaled to the same ends as `entropy_priority`."""
    k = attention.shape[-1]
    weights = torch.arange(1 - k, k, 2, device=attention.device) / max(k - 1, 1)
    return (attention.sort(-1).values * weights).sum(-1)


def _near_centres(centres: Tensor) -> tuple[Tensor, Tensor]:
    """Each centre's nearest others, and the weights w_ij of equation 7."""
    neighbours, offsets = neighbourhood(centres, centres, NEAR_CENTRES + 1)
    squared = offsets[:, :, 1:].square().sum(3)
    return neighbours[:, :, 1:], (-squared / (squared.mean(2, keepdim=True) + 1e-12)).softmax(2)


def smooth_priority(priority: Tensor, centres: Tensor, smoothing: float) -> Tensor:
    """Equation 7, with λ = `smoothing`."""
    if not smoothing:
        return priority
    neighbours, weights = _near_centres(centres)
    around = (weights * ops.gather(priority[..., None], neighbours)[..., 0]).sum(2)
    return priority.lerp(around, smoothing)


def priority_groups(priority: Tensor) -> Tensor:
    """0, 1 or 2 for the lowest fifth, the next three fifths and the rest."""
    patches = priority.shape[1]
    rank = priority.argsort(stable=True).argsort()
    return (rank >= patches // 5).long() + (rank >= patches // 5 + 3 * patches // 5)


def two_orders(order: Order, centres: Tensor, priority: Tensor | None, training: bool) -> Tensor:
    """The patches of the forward and of the backward pass: (batch, 2, patches) indices."""
    entry = registered("order", order)
    if priority is None and "priority" in entry.parameters:
        raise PcmError(f"The order '{order}' asks for `priority`, which needs model.lmga=true.")
    found = entry(centres, priority=priority, training=training)
    if entry.digest and not is_traced(centres):  # a user's order, on real values
        _require_permutations(order, found, centres)
    return found if found.ndim == 3 else torch.stack((found, found.flip(1)), 1)


def _require_permutations(order: str, found: Tensor, centres: Tensor) -> None:
    batch, n, _ = centres.shape
    if not (
        isinstance(found, Tensor)
        and found.dtype == torch.int64
        and found.shape in ((batch, n), (batch, 2, n))
        and (found.sort().values == torch.arange(n, device=found.device)).all()
    ):
        raise PcmError(
            f"The order '{order}' must give each of {n} indices once for each cloud, as an "
            f"argsort does: int64, of shape ({batch}, {n}) or ({batch}, 2, {n})."
        )


def _two_curves(centres: Tensor) -> Tensor:
    return torch.stack((ops.hilbert_keys(centres), ops.hilbert_keys(centres, True)), 1)


@register("order", "paos")
def _paos(centres: Tensor, priority: Tensor) -> Tensor:
    groups = priority_groups(priority)
    keys = _two_curves(centres) + (torch.stack((groups, 2 - groups), 1) << 32)
    return keys.argsort(stable=True)


@register("order", "hilbert")
def _hilbert(centres: Tensor) -> Tensor:
    return _two_curves(centres).argsort(stable=True)


@register("order", "bidirectional")
def _bidirectional(centres: Tensor) -> Tensor:
    return ops.hilbert_keys(centres).argsort(stable=True)


@register("order", "spectral")
def _spectral(centres: Tensor) -> Tensor:
    return _fiedler_vector(centres).argsort(stable=True)


@register("order", "priority")
def _by_priority(centres: Tensor, priority: Tensor) -> Tensor:
    return priority.argsort(stable=True)


@register("order", "random")
def _random(centres: Tensor, training: bool) -> Tensor:
    if training:
        return torch.rand_like(centres[..., 0]).argsort(stable=True)
    # One fixed shuffle, so that a cloud's result repeats.
    key = torch.rand(centres.shape[1], generator=torch.Generator().manual_seed(0))
    return key.to(centres.device).expand(len(centres), -1).argsort(stable=True)


def _fiedler_vector(centres: Tensor) -> Tensor:
    """The smoothest non-constant function on the centres' graph, with a fixed sign."""
    neighbours, weights = _near_centres(centres.double())
    adjacency = weights.new_zeros(*centres.shape[:2], centres.shape[1])
    adjacency = adjacency.scatter(2, neighbours, weights) + 1e-6  # joins separate pieces
    adjacency = adjacency + adjacency.mT
    vector = torch.linalg.eigh(adjacency.sum(2).diag_embed() - adjacency).eigenvectors[:, :, 1]
    return vector * vector[:, :1].sign()
