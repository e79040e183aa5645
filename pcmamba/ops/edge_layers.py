"""Whole layers on the edges. The CPU's kernels keep no wide tensor with a row for each edge.

`neighbours` is (batch, queries, k) indices, and `offsets` their (batch, queries, k, 3) positions
less the query's.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcmamba.ops.edges import edge_sum, neighbour_attention
from pcmamba.ops.norm import norm_arguments, norm_relu, require_rows, update_running
from pcmamba.ops.operation import Fused, fuses, product_dtype, require_shape
from pcmamba.ops.products import takes_weights

Norms = tuple[nn.BatchNorm1d, nn.BatchNorm1d]
_CONV, _ATTENTION = Fused("edge_conv", "edge_conv"), Fused("vector_attention", "vector_attention")


def edge_conv(
    own: Tensor, other: Tensor, neighbours: Tensor, offsets: Tensor, weight: Tensor, norms: Norms
) -> Tensor:
    """max_j relu(norm(weight [relu(norm(own_i + other_j)) ; -offset_ij])), with the two `norms`."""
    if not _takes(own, offsets, norms, weight):
        edges = norm_relu(edge_sum(own, other, neighbours), norms[0])
        if edges.is_cuda:  # tensor cores read eight channels at a time
            offsets, weight = F.pad(offsets.to(edges.dtype), (0, 5)), F.pad(weight, (0, 5))
        edges = torch.cat((edges, -offsets.to(edges.dtype)), 3)
        return norm_relu(F.linear(edges, weight), norms[1], pool=True)
    _require_edges(own, other, neighbours, offsets, norms[0].num_features)
    require_shape("weight", weight, norms[1].num_features, own.shape[2] + 3)
    return _with_norms(_CONV, (own, other, neighbours, offsets, weight), norms, neighbours)


def vector_attention(
    values: Tensor,
    own: Tensor,
    other: Tensor,
    neighbours: Tensor,
    offsets: Tensor,
    weights: tuple[Tensor, Tensor, Tensor, Tensor],
    norms: Norms,
) -> Tensor:
    """Σ_j softmax_j(L relu(norm(own_i + other_j + M place_ij))) ⊙ (values_j + E place_ij).

    place_ij is relu(norm(W offset_ij)). `weights` are L and E, (width, narrow); W, (narrow, 3);
    and M, (narrow, narrow). The first of the `norms` is the place's.
    """
    to_logits, to_encoding, to_place, mix = weights
    narrow = mix.shape[0]
    if narrow < 3 or not _takes(own, offsets, norms, *weights):
        place = norm_relu(F.linear(offsets, to_place), norms[0])
        related = norm_relu(edge_sum(own, other, neighbours) + F.linear(place, mix), norms[1])
        with _widened((related, to_logits), (place, to_encoding)) as (logits, encoding):
            return neighbour_attention(logits, encoding, values, neighbours)
    _require_edges(own, other, neighbours, offsets, narrow)
    require_shape("values", values, *other.shape[:2], None)
    shapes = (values.shape[2], narrow), (values.shape[2], narrow), (narrow, 3), (narrow, narrow)
    for weight, shape in zip(weights, shapes):
        require_shape("a weight", weight, *shape)
    for norm in norms:
        require_shape("a norm", norm.weight, narrow)
    tensors = values, own, other, neighbours, offsets, *weights
    return _with_norms(_ATTENTION, tensors, norms, neighbours)


def _takes(own: Tensor, offsets: Tensor, norms: Norms, *weights: Tensor) -> bool:
    # Offsets count as a weight: they must be float32. The kernels give them no gradient.
    return (
        fuses(own)
        and takes_weights(own, offsets, *weights, norms[0].weight, norms[1].weight)
        and not offsets.requires_grad
    )


def _require_edges(
    own: Tensor, other: Tensor, neighbours: Tensor, offsets: Tensor, channels: int
) -> None:
    require_shape("own", own, None, None, channels)
    require_shape("other", other, own.shape[0], None, channels)
    require_shape("neighbours", neighbours, *own.shape[:2], None)
    require_shape("offsets", offsets, *neighbours.shape, 3)


def _with_norms(operation: Fused, tensors: tuple, norms: Norms, neighbours: Tensor) -> Tensor:
    for norm in norms:
        require_rows(norm, neighbours.numel())
    arguments = *tensors, *norm_arguments(norms[0]), *norm_arguments(norms[1])
    result, *kept = operation(*arguments, product_dtype(tensors[0]))
    for norm, moments in zip(norms, kept):
        update_running(norm, moments, neighbours.numel())
    return result


@contextmanager
def _widened(*factors: tuple[Tensor, Tensor]) -> Iterator[list[Tensor]]:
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
