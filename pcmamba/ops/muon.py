"""Muon's update (Jordan et al., 2024): momentum, made orthogonal by Newton-Schulz steps."""

from collections import defaultdict
from importlib import import_module

import torch
from torch import Tensor

from pcmamba.ops.operation import fuses
from pcmamba.ops.products import has_faster_products

MOMENTUM = 0.9
ITERATIONS = 4
COEFFICIENTS = 3.4445, -4.775, 2.0315  # of x, (x xᵀ) x and (x xᵀ)² x
UPDATE_SIZE = 0.2  # the root mean square of AdamW's usual update, so that both share a rate


@torch.no_grad()
def muon_update(
    weights: list[Tensor], momenta: list[Tensor], lr: float, decay: float, dtype: torch.dtype
) -> None:
    """Move each matrix and its momentum by its `grad`. The products are rounded to `dtype`."""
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
