"""Layers that several models share. Channels are always the last axis."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcmamba import ops


class Dense(nn.Module):
    """Linear, batch norm, ReLU; with `pool`, then the max over the axis before the channels."""

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias)
        self.norm = nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor, pool: bool = False) -> Tensor:
        return ops.norm_relu(self.linear(x), self.norm, pool)

    def on_joined(self, shared: Tensor, each: Tensor) -> Tensor:
        """The layer on [shared ; each], multiplying `shared` once for all the rows of `each`.

        shared: (..., channels); each: (..., rows, channels).
        """
        on_shared, on_each = self.linear.weight.split((shared.shape[-1], each.shape[-1]), 1)
        once = F.linear(shared, on_shared, self.linear.bias)
        return ops.norm_relu(F.linear(each, on_each).add_(once[..., None, :]), self.norm)


def dense_stack(widths: Sequence[int], bias: bool = False, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Sequential(Dense(*pair, bias), nn.Dropout(dropout)) for pair in pairwise(widths))
    )


def gelu_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def add_branch(x: Tensor, branch: Tensor, drop: float, training: bool) -> Tensor:
    """x + branch; in training, each cloud loses the branch with probability `drop`."""
    if not (training and drop):
        return x + branch
    kept = x.new_empty(len(x), 1, 1).bernoulli_(1 - drop) / (1 - drop)
    return torch.addcmul(x, branch, kept)


@contextmanager
def widened(*factors: tuple[Tensor, Tensor]) -> Iterator[list[Tensor]]:
    """Yield `F.linear` of each narrow input and its weight.

    An operation in the block that keeps one for backward keeps the narrow factors instead.
    """
    products = [F.linear(*pair) for pair in factors]
    if torch.compiler.is_compiling():  # the compiler makes this choice itself
        yield products
        return
    recipes = {id(product): pair for product, pair in zip(products, factors)}

    def restore(kept: Tensor | tuple[Tensor, Tensor]) -> Tensor:
        return kept if isinstance(kept, Tensor) else F.linear(kept[0], kept[1].to(kept[0].dtype))

    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: recipes.get(id(tensor)) or tensor.detach(), restore
    ):
        yield products


def max_over_rows(x: Tensor) -> Tensor:
    """(..., rows, channels) -> (..., channels). Several times as fast as `x.max(-2)`."""
    groups = x.flatten(0, -3)
    rows = torch.arange(x.shape[-2], device=x.device).expand(len(groups), 1, -1)
    return ops.neighbour_max(groups, rows).view(*x.shape[:-2], -1)


def farthest_point_sample(points: Tensor, count: int) -> Tensor:
    """The `count` farthest points, or all of them if there are no more than that."""
    return ops.farthest_points(points, min(count, points.shape[1]))


def neighbourhood(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each query's nearest points: their indices (batch, queries, k), and offsets from it."""
    neighbours = ops.nearest_neighbours(queries, points, min(k, points.shape[1]))
    return neighbours, ops.gather(points, neighbours) - queries[:, :, None]


def interpolate(features: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """Carry features from `sources` to `targets`, weighting the 3 nearest by 1 / distance²."""
    neighbours, offsets = neighbourhood(targets, sources, 3)
    weights = F.normalize(1 / (offsets.square().sum(3) + 1e-8), 1, dim=2)
    return (ops.gather(features, neighbours) * weights[..., None].to(features.dtype)).sum(2)


class LocalStep(nn.Module):
    """max_j g_j - g_i over near tokens, then an MLP, as in DeLA: no product on any edge."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.compare = nn.Linear(width, width, bias=False)
        self.norm = nn.BatchNorm1d(width)
        self.mlp = nn.Sequential(Dense(width, 2 * width), nn.Linear(2 * width, width))

    def forward(self, x: Tensor, neighbours: Tensor) -> Tensor:
        g = self.compare(x)
        x = x + self.norm((ops.neighbour_max(g, neighbours) - g).flatten(0, 1)).view(x.shape)
        return x + self.mlp(x)
