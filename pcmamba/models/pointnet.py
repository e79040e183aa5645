"""PointNet (Qi et al., 2017): an MLP on each point and a max, with two learnt alignments."""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.models.base import Architecture, Backbone, Rate, Size
from pcmamba.models.fusable import Linear
from pcmamba.models.layers import Dense, coordinates, dense_stack
from pcmamba.models.part_head import PointSegmenter


class PointNetSettings(Architecture):
    architecture: Literal["pointnet"] = "pointnet"
    width: Size = 64  # of the aligned features
    pooled: Size = 1024
    orthogonality: NonNegativeFloat = 0.001  # the weight of equation 2 in the loss
    head_bias: bool = True
    dropout: Rate = 0.3
    part_widths: list[Size] = Field([512, 256, 128], min_length=1, max_length=8)

    def backbone(self) -> PointNet:
        return PointNet(self)

    def segmenter(self, categories: int, parts: int) -> nn.Module:
        sizes = self.width, self.pooled, self.part_widths
        return PointSegmenter(PointNet(self), *sizes, self.dropout, categories, parts)


class Summary(nn.Module):
    """(batch, points, inputs) -> (batch, pooled): three layers on each point, then the max."""

    def __init__(self, inputs: int, settings: PointNetSettings) -> None:
        super().__init__()
        self.narrow = dense_stack([inputs, settings.width, 2 * settings.width], bias=True)
        self.wide = Dense(2 * settings.width, settings.pooled, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.wide(self.narrow(x), pool=True)


class Alignment(nn.Module):
    """The T-Net: (batch, points, size) -> a (batch, size, size) matrix, at first the identity."""

    def __init__(self, size: int, settings: PointNetSettings) -> None:
        super().__init__()
        self.summary = Summary(size, settings)
        self.hidden = dense_stack([settings.pooled, 512, 256], bias=True)
        self.matrix = Linear(256, size * size)
        with torch.no_grad():
            self.matrix.weight.zero_()
            self.matrix.bias.copy_(torch.eye(size).flatten())

    def forward(self, x: Tensor) -> Tensor:
        return self.matrix(self.hidden(self.summary(x))).unflatten(1, (x.shape[2], -1))


class PointNet(Backbone):
    def __init__(self, settings: PointNetSettings) -> None:
        super().__init__()
        self.orthogonality, self.pooled_width = settings.orthogonality, settings.pooled
        self.align_points = Alignment(3, settings)
        self.lift = dense_stack([settings.channels, settings.width, settings.width], bias=True)
        self.align_features = Alignment(settings.width, settings)
        self.summary = Summary(settings.width, settings)

    def forward(self, points: Tensor) -> Tensor:
        return self.describe(points)[1]

    def describe(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's aligned features, and the cloud's."""
        positions = coordinates(points)
        moved = positions @ self.align_points(positions)
        x = self.lift(torch.cat((moved, points[..., 3:].to(moved.dtype)), 2))
        matrix = self.align_features(x)
        self.penalty = self.orthogonality * _departure(matrix) if self.training else None
        aligned = x @ matrix
        return aligned, self.summary(aligned)


def _departure(matrix: Tensor) -> Tensor:
    """Equation 2, ‖I - AAᵀ‖², averaged over the batch. bfloat16 would round it away."""
    with ops.full_precision(matrix):
        gram = matrix.float() @ matrix.float().mT
    return (gram - torch.eye(gram.shape[1], device=gram.device)).square().sum((1, 2)).mean()
