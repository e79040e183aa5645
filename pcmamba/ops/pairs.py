"""A graph convolution that never stores its edges: each is a neighbour plus a few numbers."""

import torch
from torch import Tensor

from pcmamba.ops.edges import gather
from pcmamba.ops.operation import Operation, at_least_float32, require_shape


def pair_max(values: Tensor, pairs: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
    """max_j (values_j + pairs_ij @ weight), per channel: (batch, queries, channels).

    pairs: (batch, queries, k, features), which get no gradient; weight: (features, channels).
    """
    require_shape("values", values, None, None, None)
    require_shape("neighbours", neighbours, len(values), None, None)
    require_shape("pairs", pairs, *neighbours.shape, None)
    require_shape("weight", weight, pairs.shape[3], values.shape[2])
    return _PAIR_MAX(values, at_least_float32(pairs.detach()), weight, neighbours)


def _definition(values: Tensor, pairs: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
    edges = gather(values, neighbours) + pairs @ weight.to(pairs.dtype)
    return edges.max(2).values.to(values.dtype)


def _buffers(values: Tensor, pairs: Tensor, weight: Tensor, neighbours: Tensor) -> list[Tensor]:
    shape = *neighbours.shape[:2], values.shape[2]
    return [values.new_empty(shape), values.new_empty(shape, dtype=torch.float32)]  # and who won


_PAIR_MAX = Operation(
    "pair_max",
    "Tensor values, Tensor pairs, Tensor weight, Tensor neighbours",
    _definition,
    _buffers,
    ("numba", "triton"),
)
