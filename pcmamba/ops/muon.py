"""Muon's update (Jordan et al., 2024): momentum, made orthogonal by Newton-Schulz steps."""

import math
from collections import defaultdict
from functools import cache
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.sgd import sgd

from pcmamba.ops.operation import fuses
from pcmamba.ops.products import has_faster_products

MOMENTUM = 0.9
ITERATIONS = 4
COEFFICIENTS = 3.4445, -4.775, 2.0315  # of x, (x xᵀ) x and (x xᵀ)² x
UPDATE_SIZE = 0.2  # the root mean square of AdamW's usual update, so that both share a rate
LEAST_PADDED = 128  # rows; on a GPU, launching a smaller product takes longer than this one


@torch.no_grad()
def muon_update(
    weights: list[Tensor], momenta: list[Tensor], lr: Any, decay: float, dtype: torch.dtype
) -> None:
    """Move each matrix and its momentum by its `grad`. The products are rounded to `dtype`.

    On a GPU `lr` may be a tensor.
    """
    if weights and not weights[0].is_cpu:
        update_all_at_once(weights, momenta, lr, decay, dtype)
        return
    if weights and has_faster_products() and all(map(_suits_the_kernel, weights, momenta)):
        import_module("pcmamba.ops.cpu.muon").muon_update(weights, momenta, lr, decay, dtype)
        return
    by_shape = defaultdict(list)
    for weight, momentum in zip(weights, momenta):
        assert weight.grad is not None
        ahead = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
        wide = (weight, ahead) if len(weight) <= weight.shape[1] else (weight.T, ahead.T)
        by_shape[wide[0].shape].append(wide)
    for shape, pairs in by_shape.items():
        updates = _orthogonalised(torch.stack([ahead for _, ahead in pairs]), dtype)
        for (weight, _), update in zip(pairs, updates):
            weight.mul_(1 - lr * decay).add_(update, alpha=-lr * UPDATE_SIZE * shape[1] ** 0.5)


@torch.no_grad()
def update_all_at_once(
    weights: list[Tensor], momenta: list[Tensor], lr: Any, decay: float, dtype: torch.dtype
) -> None:
    """The same in a few dozen launches. Padding a matrix with zeros changes nothing in it."""
    shapes, sizes = tuple(w.shape for w in weights), [w.numel() for w in weights]
    stacks, back, factors = _padded_layout(shapes, weights[0].device)
    grad = torch.cat([weight.grad.flatten() for weight in weights if weight.grad is not None])
    flat_momenta = [momentum.view(-1) for momentum in momenta]
    momentum = torch.cat(flat_momenta).lerp_(grad, 1 - MOMENTUM)
    torch.split_with_sizes_copy(momentum, sizes, out=flat_momenta)
    ahead = F.pad(grad.lerp_(momentum, MOMENTUM), (0, 1))
    padded = torch.cat([_orthogonalised(ahead[stack], dtype).flatten() for stack in stacks])
    updates = [
        part.view(shape) for part, shape in zip((padded[back] * factors).split(sizes), shapes)
    ]
    plain: Any = {"momentum": 0.0, "dampening": 0.0, "nesterov": False, "maximize": False}
    sgd(weights, updates, [None] * len(weights), fused=True, lr=lr, weight_decay=decay, **plain)


@cache
def _padded_layout(
    shapes: tuple[torch.Size, ...], device: torch.device
) -> tuple[list[Tensor], Tensor, Tensor]:
    """Indices from the matrices, end to end, into a few stacks, and back; and each element's rate.

    Padding reads the element past the end. They are kept for good, as recorded steps read them.
    """
    sizes = [shape.numel() for shape in shapes]
    total, by_rows = sum(sizes), defaultdict(list)
    for places, shape in zip(torch.arange(total).split(sizes), shapes):
        wide = places.view(shape) if shape[0] <= shape[1] else places.view(shape).T
        by_rows[LEAST_PADDED * math.ceil(len(wide) / LEAST_PADDED)].append(wide)
    stacks = []
    for rows, matrices in by_rows.items():
        columns = 8 * math.ceil(max(wide.shape[1] for wide in matrices) / 8)
        stacks.append(torch.full((len(matrices), rows, columns), total))
        for slot, wide in zip(stacks[-1], matrices):
            slot[: len(wide), : wide.shape[1]] = wide
    places, back = torch.cat([stack.flatten() for stack in stacks]), torch.arange(total + 1)
    back[places] = torch.arange(len(places))
    rates = [torch.full((shape.numel(),), UPDATE_SIZE * max(shape) ** 0.5) for shape in shapes]
    stacks = [stack.to(device, torch.int32) for stack in stacks]
    return stacks, back[:total].to(device, torch.int32), torch.cat(rates).to(device)


def _orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """(count, rows, columns >= rows), with singular values moved near 1."""
    a, b, c = COEFFICIENTS
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _suits_the_kernel(weight: Tensor, momentum: Tensor) -> bool:
    """It is given bare addresses."""
    return fuses(weight) and all(
        each is not None
        and each.is_cpu
        and each.dtype == torch.float32
        and each.shape == weight.shape
        and each.is_contiguous()
        for each in (weight, weight.grad, momentum)
    )
