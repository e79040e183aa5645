"""Farthest points and nearest neighbours. A tie goes to the lower index on every back end."""

import torch
from torch import Tensor

from pcmamba.ops.operation import Operation, require_shape

_DISTANCES_AT_ONCE = 1 << 24


def farthest_points(points: Tensor, count: int) -> Tensor:
    """(batch, n, 3) -> (batch, count) indices: point 0, then each time the farthest one left."""
    require_shape("points", points, None, None, 3)
    _require_count("count", count, points)
    return _FARTHEST(points.detach().float(), count)


def nearest_neighbours(queries: Tensor, points: Tensor, k: int) -> Tensor:
    """(batch, queries, 3), (batch, n, 3) -> (batch, queries, k) indices, nearest first."""
    require_shape("points", points, None, None, 3)
    require_shape("queries", queries, points.shape[0], None, 3)
    _require_count("k", k, points)
    return _NEAREST(queries.detach().float(), points.detach().float(), k)


def _require_count(name: str, count: int, points: Tensor) -> None:
    if not 1 <= count <= points.shape[1]:
        raise ValueError(f"{name} is {count}; it must be from 1 to the {points.shape[1]} points")


def _squared_distances(queries: Tensor, axes: Tensor) -> Tensor:
    """(batch, queries, 3), (3, batch, 1, n) -> (batch, queries, n), rounded as the kernels do."""
    x, y, z = ((axes[axis] - queries[:, :, axis, None]).square_() for axis in range(3))
    return x.add_(y).add_(z)


def _axes(points: Tensor) -> Tensor:
    return points.permute(2, 0, 1)[:, :, None].contiguous()


def _farthest_definition(points: Tensor, count: int) -> Tensor:
    axes = _axes(points)
    nearest = torch.full_like(axes[0], torch.inf)
    chosen = [points.new_zeros(points.shape[0], 1, dtype=torch.int64)]
    for _ in range(count - 1):
        latest = points.take_along_dim(chosen[-1][:, :, None], 1)
        nearest = torch.minimum(nearest, _squared_distances(latest, axes))
        chosen.append(nearest.argmax(2))
    return torch.cat(chosen, 1)


def _nearest_definition(queries: Tensor, points: Tensor, k: int) -> Tensor:
    axes, index = _axes(points), torch.arange(points.shape[1], device=points.device)
    found = []
    for some in queries.split(max(1, _DISTANCES_AT_ONCE // max(1, axes[0].numel())), 1):
        # Non-negative floats order like their bits, so one integer holds (distance, index).
        keys = (_squared_distances(some, axes).view(torch.int32).long() << 32).add_(index)
        found.append(keys.topk(k, largest=False).indices)
    return torch.cat(found, 1)


_FARTHEST = Operation(
    "farthest_points",
    "Tensor points, int count",
    _farthest_definition,
    lambda points, count: [points.new_empty(points.shape[0], count, dtype=torch.int64)],
    ("numba", "triton", "torch-cluster"),
    differentiable=False,
)
_NEAREST = Operation(
    "nearest_neighbours",
    "Tensor queries, Tensor points, int k",
    _nearest_definition,
    lambda queries, points, k: [points.new_empty(*queries.shape[:2], k, dtype=torch.int64)],
    ("numba", "triton", "torch-cluster"),
    differentiable=False,
)
