"""The max over edges that are each a neighbour plus a few weighted numbers."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.edges import neighbour, over_queries
from pcmamba.ops.gpu.incoming import sum_incoming
from pcmamba.ops.gpu.tiles import as_rows, ceil_div, launch, load, own_tile, tiling


def pair_max(values: Tensor, pairs: Tensor, weight: Tensor, *given: Tensor) -> None:
    neighbours, best, winners = given
    operands = pairs.contiguous(), weight.contiguous(), best, winners, len(weight)
    over_queries(_max, values, neighbours, *operands)


def pair_max_backward(
    grad: Tensor, values: Tensor, pairs: Tensor, weight: Tensor, *given: Tensor
) -> None:
    neighbours, winners, grad_values, grad_pairs, grad_weight = given
    grad_pairs.zero_()
    if values.shape[1] == 1:  # one program would walk all of a cloud's edges
        grad_values.copy_(grad.sum(1, keepdim=True))
    else:
        sum_incoming(grad, neighbours, grad_values, winners)
    rows, (features, channels) = len(grad) * grad.shape[1], weight.shape
    programs, tile = tiling(rows, channels, 2048)
    sums = grad.new_empty(ceil_div(rows, tile["ROWS"]), features, channels, dtype=torch.float32)
    operands = *as_rows(grad), pairs.contiguous(), winners, sums
    launch(_weight_sums, programs, *operands, rows, pairs.shape[2], channels, features, **tile)
    grad_weight.copy_(sums.sum(0))


@triton.jit
def _max(
    values: tensor, stride: tensor, neighbours: tensor,
    rows: tensor, queries: tensor, n: tensor, k: tensor, channels: tensor,
    pairs: tensor, weight: tensor, best: tensor, winners: tensor,
    FEATURES: constexpr, ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    _, row, c = own_tile(channels, ROWS, CHANNELS)
    inside, cloud = (row < rows) & (c < channels), values + row // queries * n * stride + c
    weights = ()
    for f in tl.static_range(FEATURES):
        weights += (load(weight + f * channels + c, c < channels),)  # type: ignore[assignment]
    record = tl.full((ROWS, CHANNELS), float("-inf"), tl.float32)
    winner = tl.full((ROWS, CHANNELS), 0, tl.int32)
    for j in range(k):
        edge = row * k + j
        value = neighbour(cloud, stride, n, neighbours + edge, row < rows, c < channels)
        for f in tl.static_range(FEATURES):
            value += load(pairs + edge * FEATURES + f, row < rows) * weights[f]
        wins = (value > record) | (value != value)
        record, winner = tl.where(wins, value, record), tl.where(wins, j, winner)
    tl.store(best + row * channels + c, record, inside)
    tl.store(winners + row * channels + c, winner.to(tl.float32), inside)


@triton.jit
def _weight_sums(
    grad: tensor, stride: tensor, pairs: tensor, winners: tensor, sums: tensor,
    rows: tensor, k: tensor, channels: tensor,
    FEATURES: constexpr, ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    block, row, c = own_tile(channels, ROWS, CHANNELS)
    inside = (row < rows) & (c < channels)
    passed = load(grad + row * stride + c, inside)
    edge = row * k + load(winners + row * channels + c, inside).to(tl.int32)
    for f in tl.static_range(FEATURES):
        share = tl.sum(passed * load(pairs + edge * FEATURES + f, inside), 0)
        tl.store(sums + (block * FEATURES + f) * channels + c, share[None, :], c < channels)
