"""Two dense layers on the edges and the max over them, a few queries at a time in the cache.

Nothing is stored for an edge: the backward pass works both layers out again. A cloud is one task,
as its gradients scatter.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.edges import checked
from pcmamba.ops.cpu.functions import add_to, ceil_div, flat, scratch
from pcmamba.ops.cpu.kernel import Kernel, as_array, inlined
from pcmamba.ops.cpu.lanes import WIDTH, fma, greater, item, load, splat, store, table_like, where
from pcmamba.ops.cpu.linear import NUMBERS, pack, pack_transposed, rows_of, summed, zeros
from pcmamba.ops.cpu.moments import (
    FIRST,
    OFFSET,
    PASSED,
    PLAIN,
    SLOPE,
    SQUARE,
    WEIGHTED,
    Norm,
    constants_of,
    gradient_sums,
    gradient_terms,
    moment_sums,
    norm_at,
    norm_gradients,
    normal,
)
from pcmamba.ops.cpu.norm import normalise, terms_of
from pcmamba.ops.cpu.tiles import add_outer, multiply, pack_table, queries_at_once, steps_for


def edge_conv(*given: Any) -> tuple[Tensor, ...]:
    graph, weight, inner, outer, dtype = _unpacked(given)
    (batch, queries, k), (width, inputs) = graph[2].shape, weight.shape
    checked(graph[2], graph[1])
    sums = moment_sums(batch, inputs - 3)
    if inner[2] is None:
        _inner_moments(*graph[:3], sums)
    first = constants_of(inner, sums, queries * k, batch * queries * k)
    winners, sums = np.empty((2, batch, queries, width), np.float32), moment_sums(batch, width)
    packed = pack_transposed(weight, dtype)
    _forward(*graph, first, packed, outer[0], NUMBERS[dtype], winners, sums)
    second = constants_of(outer, sums, queries * k, batch * queries * k)
    y = torch.empty(batch, queries, width, dtype=dtype)
    normalise(winners[0].reshape(-1, width), second, rows_of(y))
    return y, *map(torch.from_numpy, (first, second, winners))


def edge_conv_backward(grad: Tensor, *given: Any) -> list[Tensor | None]:
    graph, weight, inner, outer, dtype = _unpacked(given[:-3])
    first, second, winners = map(as_array, given[-3:])
    (batch, queries, k), (width, inputs) = graph[2].shape, weight.shape
    grads, edges = as_array(grad), batch * queries * k
    records = winners[0].reshape(-1, width)
    outer_terms = terms_of(outer, second, records, grads.reshape(-1, width), edges)
    weights = pack_transposed(weight, dtype), pack(weight[:, :-3], dtype)
    passed = [np.zeros(points.shape, np.float32) for points in graph[:2]]
    weight_sums, sums = zeros(batch, width, inputs), gradient_sums(batch, inputs - 3)
    outputs = grads, winners, second, outer_terms
    _backward(*graph, first, *weights, NUMBERS[dtype], *outputs, *passed, weight_sums, sums)
    inner_terms = gradient_terms(inner, first, sums, edges)
    grad_own, grad_other = (torch.empty(x.shape, dtype=x.dtype) for x in given[:2])
    _through_inner_norm(*graph[:3], first, inner_terms, *passed, grad_own, grad_other)
    norms = *norm_gradients(inner, inner_terms), *norm_gradients(outer, outer_terms)
    return [grad_own, grad_other, None, summed(weight_sums, inputs), *norms]


def _unpacked(given: tuple) -> tuple[list[ndarray], ndarray, Norm, Norm, torch.dtype]:
    """[own, other, neighbours, offsets], the second layer's weight, both norms, and the type."""
    *graph, weight = map(as_array, given[:5])
    return graph, weight, given[5:9], given[9:13], given[13]


@Kernel
def _inner_moments(own: ndarray, other: ndarray, neighbours: ndarray, sums: ndarray) -> None:
    batch, queries, k = neighbours.shape
    for b in prange(batch):
        for c in range(0, own.shape[2], WIDTH):
            origin = load(own, (b, 0, c)) + load(other, (b, item(neighbours, (b, 0, 0)), c))
            all_plain, all_square = splat(0.0), splat(0.0)
            for i in range(queries):
                start, plain, square = load(own, (b, i, c)) - origin, splat(0.0), splat(0.0)
                for j in range(k):
                    value = start + load(other, (b, item(neighbours, (b, i, j)), c))
                    plain, square = plain + value, fma(value, value, square)
                all_plain, all_square = all_plain + plain, all_square + square
            store(sums, (b, FIRST, c), origin)
            store(sums, (b, PLAIN, c), all_plain)
            store(sums, (b, SQUARE, c), all_square)


@inlined
def _inner_layer(
    own: ndarray,
    other: ndarray,
    neighbours: ndarray,
    offsets: ndarray,
    constants: ndarray,
    block: tuple[int, int, int],
    rows: ndarray,
    columns: ndarray,
) -> None:
    """Fill `rows` with the second layer's inputs; `columns` is the same memory as a matrix."""
    (b, start, count), k, channels = block, neighbours.shape[2], own.shape[2]
    for v in range(ceil_div(channels, WIDTH)):
        mean, gain, bias = norm_at(constants, v * WIDTH)
        for q in range(count):
            centred = load(own, (b, start + q, v * WIDTH)) - mean
            for j in range(k):
                edge = centred + load(other, (b, item(neighbours, (b, start + q, j)), v * WIDTH))
                store(rows, (q * k + j, v), greater(0.0, fma(edge, gain, bias)))
    for q in range(count):
        for j in range(k):
            store(columns, (q * k + j, channels), 0.0 - load(offsets, (b, start + q, j, 0)))


@Kernel
def _forward(
    own: ndarray,
    other: ndarray,
    neighbours: ndarray,
    offsets: ndarray,
    constants: ndarray,
    packed: ndarray,
    gains: ndarray,
    numbers: ndarray,
    winners: ndarray,
    sums: ndarray,
) -> None:
    batch, queries, k = neighbours.shape
    at_once = queries_at_once(k)
    for b in prange(batch):
        rows = table_like(numbers, at_once * k, ceil_div(own.shape[2], WIDTH) + 1)
        columns, y = flat(rows), scratch(at_once * k, len(packed))
        for start in range(0, queries, at_once):
            count = min(at_once, queries - start)
            block = np.int64(b), start, count
            _inner_layer(own, other, neighbours, offsets, constants, block, rows, columns)
            multiply(rows, packed, y, count * k)
            for v in range(len(packed)):
                c = v * WIDTH
                if start == 0:
                    store(sums, (b, FIRST, c), load(y, (0, v)))
                sign = where(load(gains, (c,)) < 0.0, -1.0, 1.0)
                origin, plain, square = load(sums, (b, FIRST, c)), splat(0.0), splat(0.0)
                for q in range(count):
                    record, winner, place = load(y, (q * k, v)) * sign, splat(0.0), splat(0.0)
                    for row in range(q * k, q * k + k):
                        value = load(y, (row, v))
                        winner = where(value * sign > record, place, winner)
                        record, place = greater(value * sign, record), place + 1.0
                        value -= origin
                        plain, square = plain + value, fma(value, value, square)
                    store(winners, (0, b, start + q, c), record * sign)
                    store(winners, (1, b, start + q, c), winner)
                add_to(sums, (b, PLAIN, c), plain)
                add_to(sums, (b, SQUARE, c), square)


@Kernel
def _backward(
    own: ndarray,
    other: ndarray,
    neighbours: ndarray,
    offsets: ndarray,
    inner: ndarray,
    packed: ndarray,
    packed_back: ndarray,
    numbers: ndarray,
    grad: ndarray,
    winners: ndarray,
    outer: ndarray,
    terms: ndarray,
    passed_own: ndarray,
    passed_other: ndarray,
    weight_sums: ndarray,
    sums: ndarray,
) -> None:
    """As far as the first layer's ReLU. What passes that is summed for each end of the edges."""
    batch, queries, k = neighbours.shape
    at_once, inputs, outputs = queries_at_once(k), weight_sums.shape[2], len(packed)
    for b in prange(batch):
        size, steps = at_once * k, steps_for(at_once * k, numbers) + 1
        rows = table_like(numbers, size, len(packed_back) + 1)
        columns, grad_rows = flat(rows), scratch(size, len(packed_back))
        y, grad_y = scratch(size, outputs), table_like(numbers, size, outputs)
        left, right = table_like(packed, outputs, steps), table_like(packed, inputs, steps)
        own_sums = weight_sums[b]
        for start in range(0, queries, at_once):
            count = min(at_once, queries - start)
            block = np.int64(b), start, count
            _inner_layer(own, other, neighbours, offsets, inner, block, rows, columns)
            multiply(rows, packed, y, count * k)
            for v in range(outputs):
                c = v * WIDTH
                norm = mean, gain, _ = norm_at(outer, c)
                offset, slope = load(terms, (OFFSET, c)), load(terms, (SLOPE, c))
                for q in range(count):
                    is_live = normal(load(winners, (0, b, start + q, c)), norm) > 0.0
                    prize = where(is_live, load(grad, (b, start + q, c)) * gain, 0.0) + offset
                    winner, place = load(winners, (1, b, start + q, c)), splat(0.0)
                    for row in range(q * k, q * k + k):
                        share = where(winner == place, prize, offset)
                        store(grad_y, (row, v), fma(load(y, (row, v)) - mean, slope, share))
                        place += 1.0
            pack_table(grad_y, count * k, left)
            pack_table(rows, count * k, right)
            add_outer(left, right, own_sums, steps_for(count * k, numbers))
            multiply(grad_y, packed_back, grad_rows, count * k)
            for v in range(len(packed_back)):
                c = v * WIDTH
                mean, plain, weighted = norm_at(inner, c)[0], splat(0.0), splat(0.0)
                for q in range(count):
                    centred, of_query = load(own, (b, start + q, c)) - mean, splat(0.0)
                    for j in range(k):
                        at, row = (b, item(neighbours, (b, start + q, j)), c), q * k + j
                        passed = where(load(rows, (row, v)) > 0.0, load(grad_rows, (row, v)), 0.0)
                        of_query += passed
                        weighted = fma(passed, centred + load(other, at), weighted)
                        store(passed_other, at, load(passed_other, at) + passed)
                    store(passed_own, (b, start + q, c), of_query)
                    plain += of_query
                add_to(sums, (b, PASSED, c), plain)
                add_to(sums, (b, WEIGHTED, c), weighted)


@Kernel
def _through_inner_norm(
    own: ndarray,
    other: ndarray,
    neighbours: ndarray,
    constants: ndarray,
    terms: ndarray,
    passed_own: ndarray,
    passed_other: ndarray,
    grad_own: ndarray,
    grad_other: ndarray,
) -> None:
    batch, queries, k = neighbours.shape
    for b in prange(batch):
        incoming = scratch(1, other.shape[1])[0]
        for c in range(0, own.shape[2], WIDTH):
            mean, gain, _ = norm_at(constants, c)
            offset, slope = load(terms, (OFFSET, c)), load(terms, (SLOPE, c))
            for point in range(len(incoming)):
                store(incoming, (point,), load(passed_other, (b, point, c)) * gain)
            for i in range(queries):
                start = fma(load(own, (b, i, c)) - mean, slope, offset)
                outgoing = load(passed_own, (b, i, c)) * gain
                for j in range(k):
                    to = item(neighbours, (b, i, j))
                    share = fma(load(other, (b, to, c)), slope, start)
                    outgoing += share
                    store(incoming, (to,), load(incoming, (to,)) + share)
                store(grad_own, (b, i, c), outgoing)
            for point in range(len(incoming)):
                store(grad_other, (b, point, c), load(incoming, (point,)))
