"""Muon (Jordan et al., 2024): momentum, made orthogonal. Small models learn in fewer epochs."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
SMALLEST_SIDE = 16  # thinner matrices, and all other tensors, follow AdamW


def orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """(count, rows, columns >= rows), with singular values moved near 1 by Newton-Schulz steps."""
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(4):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


class Muon(torch.optim.AdamW):
    """Unlike torch's, it works in float32, which every CPU has, and takes the whole network."""

    __setstate__ = torch.optim.Optimizer.__setstate__  # Adam's expects its own keys in every state

    def __init__(
        self,
        groups: list[dict[str, Any]],
        lr: float,
        hidden: list[Tensor],
        dtype: torch.dtype = torch.float32,
    ) -> None:
        """`hidden` are the weights of inner layers. They belong to the first group."""
        super().__init__(groups, lr, fused=True)
        self.dtype = dtype
        self.matrices = [w for w in hidden if w.ndim == 2 and min(w.shape) >= SMALLEST_SIDE]

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        lr, decay = (self.param_groups[0][key] for key in ("lr", "weight_decay"))
        by_shape = defaultdict(list)
        for matrix in self.matrices:
            if (grad := matrix.grad) is None:
                continue
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(grad))
            ahead = grad.lerp_(momentum.lerp_(grad, 1 - MOMENTUM), MOMENTUM)
            wide = (matrix, ahead) if len(grad) <= grad.shape[1] else (matrix.T, ahead.T)
            by_shape[wide[0].shape].append(wide)
            matrix.grad = None  # so that AdamW passes it over
        for shape, pairs in by_shape.items():
            updates = orthogonalised(torch.stack([ahead for _, ahead in pairs]), self.dtype)
            for (matrix, _), update in zip(pairs, updates):
                # As large as AdamW's usual update, so that both share a learning rate.
                matrix.mul_(1 - lr * decay).add_(update, alpha=-lr * 0.2 * shape[1] ** 0.5)
        super().step()
