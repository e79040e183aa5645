"""Edge operations that read neighbours in place instead of gathering them.

Backward kernels scatter, so each gives a whole cloud to one thread.
"""

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.functions import LOG2_E, exp2, scratch, signed
from pcmamba.ops.cpu.kernel import Kernel, as_array, inlined
from pcmamba.ops.cpu.lanes import (
    WIDTH,
    Lanes,
    fma,
    greater,
    item,
    load,
    prefetch,
    splat,
    store,
    where,
)


def checked(neighbours: Tensor | ndarray, values: Tensor | ndarray) -> ndarray:
    """Kernels do not test their indices."""
    indices = as_array(neighbours) if isinstance(neighbours, Tensor) else neighbours
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))  # where a negative one is huge
    if indices.size and unsigned.max() >= values.shape[1]:
        raise IndexError(f"a neighbour index is outside the {values.shape[1]} points")
    return indices


def neighbour_offsets(queries: Tensor, points: Tensor, neighbours: Tensor) -> tuple[Tensor]:
    offsets = points.new_empty(*neighbours.shape, 3)
    _offsets(queries, points, checked(neighbours, points), offsets)
    return (offsets,)


def edge_sum(own: Tensor, other: Tensor, neighbours: Tensor, edges: Tensor) -> None:
    _sum(own, other, checked(neighbours, other), edges)


def edge_sum_backward(grad: Tensor, *given: Tensor) -> None:
    _, _, neighbours, grad_own, grad_other = given
    scattered = torch.zeros(grad_other.shape, dtype=torch.float32)
    _sum_backward(grad, neighbours, grad_own, scattered)
    grad_other.copy_(scattered)


def neighbour_max(values: Tensor, neighbours: Tensor, best: Tensor, winners: Tensor) -> None:
    _max(values, checked(neighbours, values), best, winners)


def neighbour_max_backward(grad: Tensor, _: Tensor, *given: Tensor) -> None:
    neighbours, winners, grad_values = given
    _max_backward(grad, neighbours, winners, grad_values.zero_())


def neighbour_attention(*given: Tensor) -> None:
    logits, encoding, values, neighbours, mixed = given
    _attend(logits, encoding, values, checked(neighbours, values), mixed)


def neighbour_attention_backward(grad: Tensor, *given: Tensor) -> None:
    *operands, grad_values = given
    scattered = torch.zeros(grad_values.shape, dtype=torch.float32)
    _attend_backward(grad, *operands, scattered)
    grad_values.copy_(scattered)


@Kernel
def _offsets(queries: ndarray, points: ndarray, neighbours: ndarray, offsets: ndarray) -> None:
    batch, count, k = neighbours.shape
    for b in prange(batch):
        for i in range(count):
            query = load(queries, (b, i, 0))
            for j in range(k):
                store(
                    offsets, (b, i, j, 0), load(points, (b, item(neighbours, (b, i, j)), 0)) - query
                )


@Kernel
def _sum(own: ndarray, other: ndarray, neighbours: ndarray, edges: ndarray) -> None:
    batch, queries, k, channels = edges.shape
    for row in prange(batch * queries):
        b, i = signed(row) // queries, signed(row) % queries
        for j in range(k):
            to = item(neighbours, (b, i, j))
            for c in range(0, channels, WIDTH):
                store(edges, (b, i, j, c), load(own, (b, i, c)) + load(other, (b, to, c)))


@Kernel
def _sum_backward(
    grad: ndarray, neighbours: ndarray, grad_own: ndarray, grad_other: ndarray
) -> None:
    batch, queries, k, channels = grad.shape
    for b in prange(batch):
        for i in range(queries):
            for c in range(0, channels, WIDTH):
                summed = splat(0.0)
                for j in range(k):
                    edge, at = load(grad, (b, i, j, c)), (b, item(neighbours, (b, i, j)), c)
                    summed += edge
                    prefetch(grad, (b, i + 1, j, c))
                    store(grad_other, at, load(grad_other, at) + edge)
                store(grad_own, (b, i, c), summed)


@Kernel
def _max(values: ndarray, neighbours: ndarray, best: ndarray, winners: ndarray) -> None:
    batch, queries, k = neighbours.shape
    for row in prange(batch * queries):
        b, i = signed(row) // queries, signed(row) % queries
        for c in range(0, values.shape[2], WIDTH):
            record, winner = load(values, (b, item(neighbours, (b, i, 0)), c)), splat(0.0)
            for j in range(1, k):
                value = load(values, (b, item(neighbours, (b, i, j)), c))
                winner, record = where(value > record, j, winner), greater(value, record)
            store(best, (b, i, c), record)
            store(winners, (b, i, c), winner)


@Kernel
def _max_backward(
    grad: ndarray, neighbours: ndarray, winners: ndarray, grad_values: ndarray
) -> None:
    batch, queries, k = neighbours.shape
    for b in prange(batch):
        for i in range(queries):
            for c in range(0, grad.shape[2], WIDTH):
                winner, prize = load(winners, (b, i, c)), load(grad, (b, i, c))
                for j in range(k):
                    at = (b, item(neighbours, (b, i, j)), c)
                    store(grad_values, at, load(grad_values, at) + where(winner == j, prize, 0.0))


@inlined
def _top_logit(logits: ndarray, b: int, i: int, c: int) -> Lanes:
    top = splat(-np.inf)
    for j in range(logits.shape[2]):
        top = greater(load(logits, (b, i, j, c)), top)
    return top


@inlined
def _edge(
    logits: ndarray, encoding: ndarray, values: ndarray, neighbours: ndarray, at: tuple, top: Lanes
) -> tuple[Lanes, Lanes]:
    """One edge's softmax weight, not yet normalised, and its value."""
    b, i, j, c = at
    prefetch(logits, (b, i + 1, j, c))
    prefetch(encoding, (b, i + 1, j, c))
    weight = exp2((load(logits, at) - top) * LOG2_E)
    return weight, load(values, (b, item(neighbours, (b, i, j)), c)) + load(encoding, at)


@Kernel
def _attend(
    logits: ndarray, encoding: ndarray, values: ndarray, neighbours: ndarray, mixed: ndarray
) -> None:
    batch, queries, k, channels = logits.shape
    for row in prange(batch * queries):
        b, i = signed(row) // queries, signed(row) % queries
        for c in range(0, channels, WIDTH):
            top, weights, summed = _top_logit(logits, b, i, c), splat(0.0), splat(0.0)
            for j in range(k):
                weight, value = _edge(logits, encoding, values, neighbours, (b, i, j, c), top)
                weights, summed = weights + weight, fma(weight, value, summed)
            store(mixed, (b, i, c), summed / weights)


@Kernel
def _attend_backward(
    grad: ndarray,
    logits: ndarray,
    encoding: ndarray,
    values: ndarray,
    neighbours: ndarray,
    grad_logits: ndarray,
    grad_encoding: ndarray,
    grad_values: ndarray,
) -> None:
    batch, queries, k, channels = logits.shape
    for b in prange(batch):
        kept = scratch(k, 2)  # each edge's weight and value
        for i in range(queries):
            for c in range(0, channels, WIDTH):
                top, weights, summed = _top_logit(logits, b, i, c), splat(0.0), splat(0.0)
                for j in range(k):
                    weight, value = _edge(logits, encoding, values, neighbours, (b, i, j, c), top)
                    weights, summed = weights + weight, fma(weight, value, summed)
                    store(kept, (j, 0), weight)
                    store(kept, (j, 1), value)
                    prefetch(grad_logits, (b, i + 1, j, c))
                    prefetch(grad_encoding, (b, i + 1, j, c))
                mixed, scale = summed / weights, load(grad, (b, i, c)) / weights
                for j in range(k):
                    share, at = load(kept, (j, 0)) * scale, (b, item(neighbours, (b, i, j)), c)
                    store(grad_logits, (b, i, j, c), share * (load(kept, (j, 1)) - mixed))
                    store(grad_encoding, (b, i, j, c), share)
                    store(grad_values, at, load(grad_values, at) + share)
