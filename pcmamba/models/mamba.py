"""Mamba (Gu and Dao, 2023): the selective state space layer and a stack of its blocks."""

import math

import torch
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.models.fusable import Dropout, LayerNorm, Linear, untouched
from pcmamba.models.layers import add_branch

CONV_WIDTH = 4


class SelectiveSSM(nn.Module):
    """A causal convolution, then the scan: (batch, length, channels) in and out."""

    def __init__(self, channels: int, state: int, rank: int) -> None:
        super().__init__()
        self.splits = rank, state, state
        bound = CONV_WIDTH**-0.5
        self.conv_weight = nn.Parameter(torch.empty(channels, CONV_WIDTH).uniform_(-bound, bound))
        self.conv_bias = nn.Parameter(torch.empty(channels).uniform_(-bound, bound))
        self.x_proj = Linear(channels, sum(self.splits), bias=False)
        self.dt_proj = Linear(rank, channels, bias=False)
        step = torch.empty(channels).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.dt_bias = nn.Parameter(step.expm1().log())  # the inverse of softplus
        self.A_log = nn.Parameter(torch.arange(1.0, state + 1).log().repeat(channels, 1))
        self.D = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor, reverse: bool = False) -> Tensor:
        """x may be twice as wide, for [signal ; gate]. `reverse` starts from the last step."""
        if untouched(self.x_proj, self.dt_proj):
            conv = self.conv_weight, self.conv_bias
            projections = self.x_proj.weight, self.dt_proj.weight
            weights = ops.SsmWeights(*conv, *projections, self.A_log, self.D, self.dt_bias)
            return ops.ssm(x, weights, reverse)
        if reverse:
            return self.forward(x.flip(1)).flip(1)
        x, gate = x.chunk(2, 2) if x.shape[2] > len(self.D) else (x, None)
        x = ops.causal_conv(x, self.conv_weight, self.conv_bias)
        dt, B, C = self.x_proj(x).split(self.splits, 2)
        A = -self.A_log.exp()
        return ops.selective_scan(x, self.dt_proj(dt), A, B, C, self.D, gate, self.dt_bias)


class MambaBlock(nn.Module):
    """The branch of one residual block."""

    def __init__(self, width: int, expand: int, state: int) -> None:
        super().__init__()
        self.norm = LayerNorm(width)
        self.in_proj = Linear(width, 2 * expand * width, bias=False)
        self.ssm = SelectiveSSM(expand * width, state, math.ceil(width / 16))
        self.out_proj = Linear(expand * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.out_proj(self.ssm(self.in_proj(self.norm(x))))


class MambaStack(nn.Module):
    """Residual blocks, with a drop-path rate for each, and a final norm."""

    def __init__(
        self, width: int, expand: int, state: int, drop_path: list[float], dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.drop_path = drop_path
        self.layers = nn.ModuleList(MambaBlock(width, expand, state) for _ in drop_path)
        self.dropout = Dropout(dropout)
        self.norm = LayerNorm(width)
        with torch.no_grad():  # keeps the sum of all the branches near the size of one
            for layer in self.layers:
                layer.get_parameter("out_proj.weight").div_(math.sqrt(len(drop_path)))

    def forward(self, x: Tensor, taps: int = 1) -> Tensor:
        """The normalised outputs of `taps` evenly spaced blocks, side by side."""
        outputs: list[Tensor] = []
        for layer, drop in zip(self.layers, self.drop_path):
            x = self.dropout(add_branch(x, layer(x), drop, self.training))
            if taps > 1:
                outputs.append(x)
        if taps == 1:
            return self.norm(x)
        tapped = [outputs[(len(outputs) * tap - 1) // taps] for tap in range(1, taps + 1)]
        return torch.cat([self.norm(output) for output in tapped], 2)
