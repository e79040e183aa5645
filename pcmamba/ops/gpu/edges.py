"""Edge operations that read neighbours in place instead of gathering them.

Refusing an index outside the cloud would make the host wait, so such a neighbour reads as NaN.
"""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.incoming import sum_incoming
from pcmamba.ops.gpu.tiles import LOG2_E, as_rows, launch, load, own_tile, tiling


def edge_sum(own: Tensor, other: Tensor, neighbours: Tensor, edges: Tensor) -> None:
    over_queries(_sum, other, neighbours, *as_rows(own), edges)


def edge_sum_backward(grad: Tensor, *given: Tensor) -> None:
    _, _, neighbours, grad_own, grad_other = given
    grad_own.copy_(grad.sum(2))
    sum_incoming(grad, neighbours, grad_other)


def neighbour_max(values: Tensor, neighbours: Tensor, best: Tensor, winners: Tensor) -> None:
    over_queries(_max, values, neighbours, best, winners)


def neighbour_max_backward(grad: Tensor, _: Tensor, *given: Tensor) -> None:
    neighbours, winners, grad_values = given
    sum_incoming(grad, neighbours, grad_values, winners)


def neighbour_attention(*given: Tensor) -> None:
    logits, encoding, values, neighbours, mixed = given
    edges = *as_rows(logits), *as_rows(encoding)
    over_queries(_attend, values, neighbours, *edges, mixed, None, None)


def neighbour_attention_backward(grad: Tensor, *given: Tensor) -> None:
    logits, encoding, values, neighbours, grad_logits, grad_encoding, grad_values = given
    edges = *as_rows(logits), *as_rows(encoding)
    over_queries(_attend, values, neighbours, *edges, grad.contiguous(), grad_logits, grad_encoding)
    sum_incoming(grad_encoding, neighbours, grad_values)


def over_queries(kernel: object, values: Tensor, neighbours: Tensor, *arguments: object) -> None:
    (batch, queries, k), (_, n, channels) = neighbours.shape, values.shape
    programs, tile = tiling(batch * queries, channels)
    graph = *as_rows(values), neighbours.contiguous(), batch * queries, queries, n, k, channels
    launch(kernel, programs, *graph, *arguments, **tile)


@triton.jit
def neighbour(
    cloud: tensor, stride: tensor, n: tensor, edge: tensor, is_row: tensor, is_channel: tensor
) -> tensor:
    to = tl.load(edge, is_row, 0).to(tl.int64)
    exists = is_row & (to >= 0) & (to < n)
    return tl.where(exists, load(cloud + to * stride, exists & is_channel), float("nan"))


@triton.jit
def _sum(
    values: tensor, stride: tensor, neighbours: tensor,
    rows: tensor, queries: tensor, n: tensor, k: tensor, channels: tensor,
    own: tensor, own_stride: tensor, edges: tensor, ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    _, row, c = own_tile(channels, ROWS, CHANNELS)
    inside, cloud = (row < rows) & (c < channels), values + row // queries * n * stride + c
    centre = load(own + row * own_stride + c, inside)
    for j in range(k):
        other = neighbour(cloud, stride, n, neighbours + row * k + j, row < rows, c < channels)
        tl.store(edges + (row * k + j) * channels + c, centre + other, inside)


@triton.jit
def _max(
    values: tensor, stride: tensor, neighbours: tensor,
    rows: tensor, queries: tensor, n: tensor, k: tensor, channels: tensor,
    best: tensor, winners: tensor, ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    _, row, c = own_tile(channels, ROWS, CHANNELS)
    inside, cloud = (row < rows) & (c < channels), values + row // queries * n * stride + c
    record = tl.full((ROWS, CHANNELS), float("-inf"), tl.float32)
    winner = tl.full((ROWS, CHANNELS), 0, tl.int32)
    for j in range(k):
        value = neighbour(cloud, stride, n, neighbours + row * k + j, row < rows, c < channels)
        wins = (value > record) | (value != value)
        record, winner = tl.where(wins, value, record), tl.where(wins, j, winner)
    tl.store(best + row * channels + c, record, inside)
    tl.store(winners + row * channels + c, winner.to(tl.float32), inside)


@triton.jit
def _attend(
    values: tensor, stride: tensor, neighbours: tensor,
    rows: tensor, queries: tensor, n: tensor, k: tensor, channels: tensor,
    logits: tensor, logits_stride: tensor, encoding: tensor, encoding_stride: tensor,
    per_query: tensor, grad_logits: tensor, grad_encoding: tensor,
    ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    """Writes the result to `per_query`; going backward, reads the result's gradient from it."""
    _, row, c = own_tile(channels, ROWS, CHANNELS)
    inside, cloud = (row < rows) & (c < channels), values + row // queries * n * stride + c
    top = tl.full((ROWS, CHANNELS), -3e38, tl.float32)  # finite, so that a logit may be -inf
    weights = tl.full((ROWS, CHANNELS), 0.0, tl.float32)
    summed = tl.full((ROWS, CHANNELS), 0.0, tl.float32)
    for j in range(k):  # a softmax in one pass: the sums shrink whenever the top rises
        edge = row * k + j
        logit = load(logits + edge * logits_stride + c, inside)
        value = load(encoding + edge * encoding_stride + c, inside)
        value += neighbour(cloud, stride, n, neighbours + edge, row < rows, c < channels)
        rises, ratio = logit > top, tl.exp2(tl.abs(logit - top) * -LOG2_E)
        kept, weight = tl.where(rises, ratio, 1.0), tl.where(rises, 1.0, ratio)
        top = tl.maximum(top, logit)
        weights, summed = weights * kept + weight, summed * kept + weight * value
    mixed = summed / weights

    if grad_logits is None:
        tl.store(per_query + row * channels + c, mixed, inside)
    else:
        scale = load(per_query + row * channels + c, inside) / weights
        for j in range(k):
            edge = row * k + j
            logit = load(logits + edge * logits_stride + c, inside)
            value = load(encoding + edge * encoding_stride + c, inside)
            value += neighbour(cloud, stride, n, neighbours + edge, row < rows, c < channels)
            share = tl.exp2((logit - top) * LOG2_E) * scale
            tl.store(grad_logits + edge * channels + c, share * (value - mixed), inside)
            tl.store(grad_encoding + edge * channels + c, share, inside)
