"""Layers that several models share. Channels are always the last axis."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.models.fusable import GELU, BatchNorm, Dropout, Fusable, Linear, Sequential, untouched


class Dense(Fusable):
    """Linear, batch norm, ReLU; with `pool`, then the max over the axis before the channels."""

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__()
        self.linear = Linear(inputs, outputs, bias)
        self.norm = BatchNorm(outputs)

    def forward(self, x: Tensor, pool: bool = False) -> Tensor:
        x = self.linear(x)
        if untouched(self.norm):
            return ops.norm_relu(x, self.norm, pool)
        y = self.norm(x.flatten(0, -2)).relu().view(x.shape)
        return y.max(-2).values if pool else y


def on_joined(dense: Dense, shared: Tensor, each: Tensor) -> Tensor:
    """The layer on [shared ; each], multiplying `shared` once for all the rows of `each`.

    shared: (..., channels); each: (..., rows, channels).
    """
    if not untouched(dense):
        return dense(torch.cat((shared[..., None, :].expand(*each.shape[:-1], -1), each), -1))
    on_shared, on_each = dense.linear.weight.split((shared.shape[-1], each.shape[-1]), 1)
    once = ops.linear(shared, on_shared, dense.linear.bias)
    return ops.norm_relu(ops.grouped_linear(each, on_each, once), dense.norm)


def dense_stack(widths: Sequence[int], bias: bool = False, dropout: float = 0.0) -> nn.Sequential:
    return Sequential(
        *(Sequential(Dense(*pair, bias), Dropout(dropout)) for pair in pairwise(widths))
    )


def gelu_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(Linear(inputs, hidden), GELU(), Linear(hidden, outputs))


def add_branch(x: Tensor, branch: Tensor, drop: float, training: bool) -> Tensor:
    """x + branch; in training, each cloud loses the branch with probability `drop`."""
    if not (training and drop):
        return x + branch
    kept = x.new_empty(len(x), 1, 1).bernoulli_(1 - drop) / (1 - drop)
    return torch.addcmul(x, branch, kept)


def inverse_order(order: Tensor) -> Tensor:
    """As `order.argsort()`, for permutations along the last axis."""
    places = torch.arange(order.shape[-1], device=order.device).expand_as(order)
    return torch.empty_like(places).scatter_(-1, order, places)


def max_over_rows(x: Tensor) -> Tensor:
    """(..., rows, channels) -> (..., channels). On a CPU, `x.max(-2)` is much slower."""
    if not x.is_cpu:
        return x.max(-2).values
    groups = x.flatten(0, -3)
    rows = torch.arange(x.shape[-2], device=x.device).expand(len(groups), 1, -1)
    return ops.neighbour_max(groups, rows).view(*x.shape[:-2], -1)


def coordinates(clouds: Tensor) -> Tensor:
    """Without the channels of normals and colours."""
    return clouds if clouds.shape[-1] == 3 else clouds[..., :3].contiguous()


def farthest_point_sample(points: Tensor, count: int) -> Tensor:
    """The `count` farthest points, or all of them if there are no more than that."""
    return ops.farthest_points(points, min(count, points.shape[1]))


def neighbourhood(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each query's nearest points: their indices (batch, queries, k), and offsets from it."""
    neighbours = ops.nearest_neighbours(queries, points, min(k, points.shape[1]))
    return neighbours, ops.neighbour_offsets(queries, points, neighbours)


def interpolate(features: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """Carry features from `sources` to `targets`, weighting the 3 nearest by 1 / distance²."""
    neighbours, offsets = neighbourhood(targets, sources, 3)
    x, y, z = offsets.square().unbind(3)
    closeness = 1 / (x + y + z + 1e-8)
    return ops.weighted_sum(features, neighbours, closeness / closeness.sum(2, keepdim=True))


def on_interpolated(
    stack: nn.Module, features: Tensor, places: tuple[Tensor, Tensor], own: Tensor, own_first: bool
) -> Tensor:
    """A `dense_stack` on the targets' `own` features beside those interpolated from the sources.

    Interpolation is linear, so the first product is taken at the few sources instead.
    """
    layers: Any = stack
    is_whole = untouched(stack, inner=False) and untouched(layers[0], inner=False)
    if not (is_whole and untouched(layers[0][0])):
        carried = interpolate(features, *places)
        return stack(torch.cat((own, carried) if own_first else (carried, own), 2))
    (dense, dropout), *rest = layers
    start = 0 if own_first else features.shape[2]
    on_own = dense.linear.weight[:, start : start + own.shape[2]]
    start = own.shape[2] if own_first else 0
    on_features = dense.linear.weight[:, start : start + features.shape[2]]
    x = interpolate(ops.linear(features, on_features), *places)
    x = dropout(ops.norm_relu(x + ops.linear(own, on_own, dense.linear.bias), dense.norm))
    for layer in rest:
        x = layer(x)
    return x


class LocalStep(nn.Module):
    """max_j g_j - g_i over near tokens, then an MLP, as in DeLA: no product on any edge."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.compare = Linear(width, width, bias=False)
        self.norm = BatchNorm(width)
        self.mlp = nn.Sequential(Dense(width, 2 * width), Linear(2 * width, width))

    def forward(self, x: Tensor, neighbours: Tensor) -> Tensor:
        g = self.compare(x)
        x = x + self.norm((ops.neighbour_max(g, neighbours) - g).flatten(0, 1)).view(x.shape)
        return x + self.mlp(x)
