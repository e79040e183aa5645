"""Operations on the edges from each point to its neighbours.

`neighbours` is always (batch, queries, k) indices into a (batch, n, channels) tensor.
"""

import torch
from torch import Tensor

from pcmamba.ops.operation import Fused, Operation, at_least_float32, fuses, require_shape


def gather(values: Tensor, index: Tensor) -> Tensor:
    """(batch, n, channels), (batch, ...) indices -> (batch, ..., channels)."""
    batch, n, channels = values.shape
    if values.requires_grad and fuses(values):  # torch's backward pass is the slow part
        require_shape("index", index.flatten(1), batch, None)
        return _MIX(values, index.flatten(1)[:, :, None], None)[0].view(*index.shape, channels)
    rows = index.flatten(1) + n * torch.arange(batch, device=index.device)[:, None]
    return values.reshape(-1, channels).index_select(0, rows.flatten()).view(*index.shape, channels)


def gather_neighbours(values: Tensor, neighbours: Tensor) -> Tensor:
    """`gather`, for rows that several queries read. A GPU sums their gradients in a fixed order."""
    if values.is_cpu:
        return gather(values, neighbours)
    nothing = values.new_zeros(values.shape[2]).expand(*neighbours.shape[:2], -1)
    return edge_sum(nothing, values, neighbours)


def weighted_sum(values: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
    """Σ_j weights_ij values_j: (batch, queries, channels)."""
    _require_graph(values, neighbours)
    require_shape("weights", weights, *neighbours.shape)
    if fuses(values) and weights.dtype == torch.float32 and not weights.requires_grad:
        return _MIX(values, neighbours, weights)[0]
    return (gather_neighbours(values, neighbours) * weights[..., None].to(values.dtype)).sum(2)


def in_orders(
    features: Tensor, position: Tensor, orders: Tensor, gain: Tensor, shift: Tensor
) -> Tensor:
    """features * gain + shift + position, in each order: (batch, orders, tokens, channels).

    orders: (batch, orders, tokens) indices; gain, shift: (orders, 1, channels).
    """
    if not (fuses(features) and gain.dtype == shift.dtype == torch.float32):
        return torch.addcmul(shift, gather(features, orders), gain) + gather(position, orders)
    _require_graph(features, orders)
    require_shape("position", position, *features.shape)
    require_shape("gain", gain, orders.shape[1], 1, features.shape[2])
    require_shape("shift", shift, *gain.shape)
    return _IN_ORDERS(features, position, orders, gain, shift)[0]


def neighbour_offsets(queries: Tensor, points: Tensor, neighbours: Tensor) -> Tensor:
    """points_j - queries_i for each edge: (batch, queries, k, 3)."""
    is_plain = all(x.dtype == torch.float32 and not x.requires_grad for x in (queries, points))
    if not (is_plain and fuses(points)):
        return gather(points, neighbours) - queries[:, :, None]
    require_shape("points", points, neighbours.shape[0], None, 3)
    require_shape("queries", queries, *neighbours.shape[:2], 3)
    with torch.no_grad():
        return _OFFSETS(queries, points, neighbours)[0]


def edge_sum(own: Tensor, other: Tensor, neighbours: Tensor) -> Tensor:
    """own_i + other_j for each edge: (batch, queries, k, channels)."""
    _require_graph(other, neighbours)
    require_shape("own", own, *neighbours.shape[:2], other.shape[2])
    return _SUM(own, other, neighbours)


def neighbour_max(values: Tensor, neighbours: Tensor) -> Tensor:
    """max_j values_j, per channel: (batch, queries, channels)."""
    _require_graph(values, neighbours)
    return _MAX(values, neighbours)


def neighbour_attention(
    logits: Tensor, encoding: Tensor, values: Tensor, neighbours: Tensor
) -> Tensor:
    """Σ_j softmax_j(logits_ij) (values_j + encoding_ij), per channel: (batch, queries, channels).

    logits, encoding: (batch, queries, k, channels).
    """
    _require_graph(values, neighbours)
    require_shape("logits", logits, *neighbours.shape, values.shape[2])
    require_shape("encoding", encoding, *logits.shape)
    return _ATTENTION(logits, encoding, values, neighbours)


def _require_graph(values: Tensor, neighbours: Tensor) -> None:
    require_shape("values", values, None, None, None)
    require_shape("neighbours", neighbours, values.shape[0], None, None)


def _sum_definition(own: Tensor, other: Tensor, neighbours: Tensor) -> Tensor:
    return own[:, :, None] + gather(other, neighbours)


def _max_definition(values: Tensor, neighbours: Tensor) -> Tensor:
    return gather(values, neighbours).max(2).values


def _attention_definition(
    logits: Tensor, encoding: Tensor, values: Tensor, neighbours: Tensor
) -> Tensor:
    weights = at_least_float32(logits).softmax(2)
    return (weights * (gather(values, neighbours) + encoding)).sum(2).to(values.dtype)


def _per_query(values: Tensor, neighbours: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return values.new_empty(*neighbours.shape[:2], values.shape[2], dtype=dtype)


_IN_ORDERS = Fused("in_orders", "rows")
_MIX = Fused("mix_rows", "rows")
_OFFSETS = Fused("neighbour_offsets", "edges")
_SUM = Operation(
    "edge_sum",
    "Tensor own, Tensor other, Tensor neighbours",
    _sum_definition,
    lambda own, other, neighbours: [own.new_empty(*neighbours.shape, own.shape[2])],
    ("numba", "triton"),
)
_MAX = Operation(
    "neighbour_max",
    "Tensor values, Tensor neighbours",
    _max_definition,
    # The second buffer says which neighbour won.
    lambda values, to: [_per_query(values, to), _per_query(values, to, torch.float32)],
    ("numba", "triton"),
)
_ATTENTION = Operation(
    "neighbour_attention",
    "Tensor logits, Tensor encoding, Tensor values, Tensor neighbours",
    _attention_definition,
    lambda logits, encoding, values, neighbours: [_per_query(values, neighbours)],
    ("numba", "triton"),
)
