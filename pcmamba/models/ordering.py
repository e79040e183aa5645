"""The order of patches in the sequence: MANBO's PAOS (section 3.4) and its rivals."""

import math
from typing import Literal

import torch
from torch import Tensor

from pcmamba import ops
from pcmamba.models.layers import neighbourhood

Order = Literal["paos", "hilbert", "bidirectional", "spectral", "priority", "random"]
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
    if order in ("paos", "hilbert"):
        keys = torch.stack((ops.hilbert_keys(centres), ops.hilbert_keys(centres, True)), 1)
        if order == "paos":
            assert priority is not None
            groups = priority_groups(priority)
            keys = keys + (torch.stack((groups, 2 - groups), 1) << 32)
        return keys.argsort(stable=True)
    if order == "bidirectional":
        key = ops.hilbert_keys(centres)
    elif order == "spectral":
        key = _fiedler_vector(centres)
    elif order == "priority":
        assert priority is not None
        key = priority
    elif training:
        key = torch.rand_like(centres[..., 0])
    else:  # one fixed shuffle, so that a cloud's result repeats
        key = torch.rand(centres.shape[1], generator=torch.Generator().manual_seed(0))
        key = key.to(centres.device).expand(len(centres), -1)
    forward = key.argsort(stable=True)
    return torch.stack((forward, forward.flip(1)), 1)


def _fiedler_vector(centres: Tensor) -> Tensor:
    """The smoothest non-constant function on the centres' graph, with a fixed sign."""
    neighbours, weights = _near_centres(centres.double())
    adjacency = weights.new_zeros(*centres.shape[:2], centres.shape[1])
    adjacency = adjacency.scatter(2, neighbours, weights) + 1e-6  # joins separate pieces
    adjacency = adjacency + adjacency.mT
    vector = torch.linalg.eigh(adjacency.sum(2).diag_embed() - adjacency).eigenvectors[:, :, 1]
    return vector * vector[:, :1].sign()
