"""DGCNN (Wang et al., 2019): edge convolutions on graphs that are rebuilt in feature space.

The result is the paper's, but no tensor has a row for each edge: see `EdgeConv`.
"""

from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.models.base import Architecture, Backbone, Neighbours, Size
from pcmamba.models.fusable import BatchNorm, Linear, untouched
from pcmamba.models.layers import coordinates, max_over_rows
from pcmamba.models.part_head import PointSegmenter

SLOPE = 0.2  # of every LeakyReLU
DISTANCES_AT_ONCE = 1 << 25


class DgcnnSettings(Architecture):
    architecture: Literal["dgcnn"] = "dgcnn"
    neighbours: Neighbours = 20
    widths: list[Size] = Field([64, 64, 128, 256], min_length=1, max_length=8)
    pooled: Size = 1024
    hidden: tuple[Size, Size] = (512, 256)  # leaky, so they stand in for the shared `head`
    head: list[Size] = Field([], max_length=8)
    part_widths: list[Size] = Field([256, 256, 128], min_length=1, max_length=8)

    def backbone(self) -> Dgcnn:
        return Dgcnn(self)

    def segmenter(self, categories: int, parts: int) -> nn.Module:
        sizes = sum(self.widths), 2 * self.pooled, self.part_widths
        return PointSegmenter(Dgcnn(self, hidden=False), *sizes, self.dropout, categories, parts)


def nearest_features(x: Tensor, k: int) -> Tensor:
    """(batch, n, channels) -> (batch, n, k) indices of each row's nearest rows, itself too."""
    x, k = x.detach(), min(k, x.shape[1])
    if x.shape[2] == 3:
        return ops.nearest_neighbours(x, x, k)
    lengths = x.square().sum(2)[:, None]  # |x_i|² is the same for every j, and is left out
    parts = x.split(max(1, DISTANCES_AT_ONCE // lengths.numel()), 1)
    closeness = (torch.baddbmm(lengths, part, x.mT, beta=-1, alpha=2) for part in parts)
    return torch.cat([each.topk(k, sorted=False).indices for each in closeness], 1)


class EdgeConv(nn.Module):
    """max_j LeakyReLU(BN(W [f_j - f_i ; f_i])).

    An edge is own_i + other_j, one product a point. All that follows is monotonic in each channel,
    so the max (the min, where BN's gain is negative) can be taken first.
    """

    def __init__(self, inputs: int, outputs: int, neighbours: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.linear = Linear(2 * inputs, outputs, bias=False)
        self.norm = BatchNorm(outputs)

    def forward(self, x: Tensor, near_in: Tensor | None = None) -> Tensor:
        """Neighbours are near in `x`, or in the given features."""
        neighbours = nearest_features(x if near_in is None else near_in, self.neighbours)
        norm = self.norm
        if not untouched(self.linear, norm):
            f_j = ops.gather(x, neighbours)
            f_i = x[:, :, None].expand_as(f_j)
            edges = self.linear(torch.cat((f_j - f_i, f_i), 3))
            return F.leaky_relu(norm(edges.flatten(0, 2)), SLOPE).view(edges.shape).max(2).values
        on_difference, on_own = self.linear.weight.chunk(2, 1)
        own, other = ops.linear(x, on_own - on_difference), ops.linear(x, on_difference)
        mean, variance = self._moments(own, other, neighbours)
        sign = torch.ones_like(mean).copysign(norm.weight.detach())
        winner = own + sign * ops.neighbour_max(sign * other, neighbours)
        gain = norm.weight * (variance + norm.eps).rsqrt()
        return F.leaky_relu(torch.addcmul(norm.bias - gain * mean, winner, gain), SLOPE)

    def _moments(self, own: Tensor, other: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance over all edges, which also update the running ones."""
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None and norm.momentum
        if not self.training:
            return norm.running_mean, norm.running_var
        starts = other.shape[1] * torch.arange(len(other), device=other.device)
        rows = (neighbours + starts[:, None, None]).flatten(0, 1)
        powers = torch.cat((other, other.square()), 2).flatten(0, 1)
        near, near_squared = F.embedding_bag(rows, powers, mode="mean").chunk(2, 1)
        centres = own.flatten(0, 1) + near  # the mean of each point's edges
        mean = centres.mean(0)
        variance = ((centres - mean).square() + near_squared - near.square()).mean(0)
        norm.running_mean.lerp_(mean.detach(), norm.momentum)
        norm.running_var.lerp_(variance.detach() / (1 - 1 / rows.numel()), norm.momentum)
        return mean, variance


def leaky_dense(inputs: int, outputs: int, bias: bool = False) -> list[nn.Module]:
    return [Linear(inputs, outputs, bias), BatchNorm(outputs), nn.LeakyReLU(SLOPE)]


class Dgcnn(Backbone):
    def __init__(self, settings: DgcnnSettings, hidden: bool = True) -> None:
        super().__init__()
        first, self.pooled_width = settings.hidden
        widths = [settings.channels, *settings.widths]
        self.convs = nn.ModuleList(
            EdgeConv(*pair, settings.neighbours) for pair in pairwise(widths)
        )
        self.join = nn.Sequential(*leaky_dense(sum(settings.widths), settings.pooled))
        if not hidden:
            self.pooled_width, self.hidden = 2 * settings.pooled, nn.Sequential()
            return
        self.hidden = nn.Sequential(
            *leaky_dense(2 * settings.pooled, first),
            nn.Dropout(settings.dropout),
            *leaky_dense(first, self.pooled_width, bias=True),
            nn.Dropout(settings.dropout),
        )

    def forward(self, points: Tensor) -> Tensor:
        return self.hidden(self.describe(points)[1])

    def describe(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's features from all the convolutions, and the cloud's."""
        # Near features differ by less than bfloat16 resolves.
        with ops.full_precision(points):
            first, *later = self.convs
            layers = [first(points, coordinates(points))]
            for conv in later:
                layers.append(conv(layers[-1]))
        local = torch.cat(layers, 2)
        x = self.join(local.flatten(0, 1)).unflatten(0, points.shape[:2])
        return local, torch.cat((max_over_rows(x), x.mean(1)), 1)
