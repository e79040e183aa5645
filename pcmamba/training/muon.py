"""Muon (Jordan et al., 2024): momentum, made orthogonal. Small models learn in fewer epochs."""

from typing import Any

import torch
from torch import Tensor

from pcmamba.ops.muon import muon_update

SMALLEST_SIDE = 16  # thinner matrices, and all other tensors, follow AdamW


class Muon(torch.optim.AdamW):
    """Unlike torch's, it takes the whole network, and also works without bfloat16."""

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

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        lr, decay = (self.param_groups[0][key] for key in ("lr", "weight_decay"))
        matrices = [matrix for matrix in self.matrices if matrix.grad is not None]
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
        momenta = [self.state[matrix]["momentum"] for matrix in matrices]
        muon_update(matrices, momenta, lr, decay, self.dtype)
        for matrix in matrices:
            matrix.grad = None  # so that AdamW passes it over
        super().step()
