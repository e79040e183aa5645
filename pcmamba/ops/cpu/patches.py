"""A patch's max and its attention, from its points' features before their last linear layer."""

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.functions import LOG2_E, ceil_div, exp2, flat, scratch, signed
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
    table_like,
    where,
)
from pcmamba.ops.cpu.linear import NUMBERS, pack_transposed, summed, zeros
from pcmamba.ops.cpu.tiles import add_outer, multiply, pack_table, queries_at_once, transpose

TASK = 32  # patches
PARTS = 16  # of the weights' gradient


def linear_max(x: Tensor, weight: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    best = torch.empty(len(x), len(weight), dtype=dtype)
    winners = torch.empty(best.shape, dtype=torch.float32)
    _linear_max(x, pack_transposed(as_array(weight), dtype), NUMBERS[dtype], best, winners)
    return best, winners


def linear_max_backward(
    grad: Tensor, x: Tensor, weight: Tensor, _: torch.dtype, winners: Tensor
) -> tuple[Tensor, Tensor]:
    grad_x, sums = x.new_empty(x.shape), zeros(min(PARTS, len(x)), *weight.shape)
    _linear_max_backward(grad.float(), x, weight, winners, grad_x, sums)
    return grad_x, summed(sums, weight.shape[1])


def patch_attention(x: Tensor, offsets: Tensor, probes: Tensor) -> tuple[Tensor, Tensor]:
    means = probes.new_empty(probes.shape)
    attention = torch.empty(*x.shape[:2], len(probes), dtype=torch.float32)
    _attend(x, offsets, probes, means, attention)
    return means, attention


def patch_attention_backward(
    grad: Tensor, x: Tensor, offsets: Tensor, probes: Tensor, attention: Tensor
) -> tuple[Tensor, None, Tensor]:
    grad_x, grad_probes = x.new_empty(x.shape), probes.new_empty(probes.shape)
    _attend_backward(grad, x, offsets, probes, attention, grad_x, grad_probes)
    return grad_x, None, grad_probes


@Kernel
def _linear_max(
    x: ndarray, packed: ndarray, numbers: ndarray, best: ndarray, winners: ndarray
) -> None:
    patches, k, inputs = x.shape
    at_once, vectors = queries_at_once(k), ceil_div(inputs, WIDTH)
    for task in prange(ceil_div(patches, TASK)):
        rows, y = table_like(numbers, at_once * k, vectors), scratch(at_once * k, len(packed))
        end = min(signed(task) * TASK + TASK, patches)
        for start in range(signed(task) * TASK, end, at_once):
            count = min(at_once, end - start)
            for p in range(count):
                for v in range(vectors):
                    for j in range(k):
                        store(rows, (p * k + j, v), load(x, (start + p, j, v * WIDTH)))
                        prefetch(x, (start + p + at_once, j, v * WIDTH))
            multiply(rows, packed, y, count * k)
            for p in range(count):
                for v in range(len(packed)):
                    record, winner, place = load(y, (p * k, v)), splat(0.0), splat(0.0)
                    for row in range(p * k + 1, p * k + k):
                        value, place = load(y, (row, v)), place + 1.0
                        winner, record = (
                            where(value > record, place, winner),
                            greater(value, record),
                        )
                    store(best, (start + p, v * WIDTH), record)
                    store(winners, (start + p, v * WIDTH), winner)


@Kernel
def _linear_max_backward(
    grad: ndarray, x: ndarray, weight: ndarray, winners: ndarray, grad_x: ndarray, sums: ndarray
) -> None:
    """Only a channel's winner has a gradient, so no matrix product is needed."""
    patches, k, inputs = x.shape
    share, vectors = ceil_div(patches, len(sums)), ceil_div(inputs, WIDTH)
    for part in prange(len(sums)):
        rows, grad_rows = scratch(4 * k, vectors), scratch(4 * k, vectors)
        end = min(signed(part) * share + share, patches)
        for start in range(signed(part) * share, end, 4):  # four patches share each weight's load
            count = min(4, end - start)
            block = start, count, k
            for p in range(count):
                for j in range(k):
                    for v in range(vectors):
                        store(rows, (p * k + j, v), load(x, (start + p, j, v * WIDTH)))
                        store(grad_rows, (p * k + j, v), splat(0.0))
                        prefetch(x, (start + p + 4, j, v * WIDTH))
                        prefetch(grad_x, (start + p, j, v * WIDTH))
            for c in range(len(weight)):
                first = _winner(grad, winners, block, 0, c)
                second = _winner(grad, winners, block, 1, c)
                third = _winner(grad, winners, block, 2, c)
                fourth = _winner(grad, winners, block, 3, c)
                for v in range(vectors):
                    weights, summed = load(weight, (c, v * WIDTH)), load(sums, (part, c, v))
                    summed = _pass_back(first, v, weights, rows, grad_rows, summed)
                    summed = _pass_back(second, v, weights, rows, grad_rows, summed)
                    summed = _pass_back(third, v, weights, rows, grad_rows, summed)
                    summed = _pass_back(fourth, v, weights, rows, grad_rows, summed)
                    store(sums, (part, c, v), summed)
            for p in range(count):
                for j in range(k):
                    for v in range(vectors):
                        store(grad_x, (start + p, j, v * WIDTH), load(grad_rows, (p * k + j, v)))


@inlined
def _winner(grad: ndarray, winners: ndarray, block: tuple[int, int, int], p: int, c: int) -> tuple:
    """The row that won channel c in patch `start + p`, and its gradient: zero past the last."""
    start, count, k = block
    if p >= count:
        return p * k, np.float32(0)
    return p * k + np.int64(item(winners, (start + p, c))), item(grad, (start + p, c))


@inlined
def _pass_back(
    winner: tuple[int, float],
    v: int,
    weights: Lanes,
    rows: ndarray,
    grad_rows: ndarray,
    summed: Lanes,
) -> Lanes:
    row, grad = winner
    store(grad_rows, (row, v), fma(weights, grad, load(grad_rows, (row, v))))
    return fma(load(rows, (row, v)), grad, summed)


@inlined
def _points(x: ndarray, offsets: ndarray, p: int, rows: ndarray, columns: ndarray) -> None:
    """Fill `rows` with [x_j ; offset_j]; `columns` is the same memory as a matrix."""
    for j in range(x.shape[1]):
        for v in range(ceil_div(x.shape[2], WIDTH)):
            store(rows, (j, v), load(x, (p, j, v * WIDTH)))
            prefetch(x, (p + 2, j, v * WIDTH))
        store(columns, (j, x.shape[2]), load(offsets, (p, j, 0)))


@inlined
def _dot_each(rows: ndarray, vectors: ndarray, p: int, work: tuple, dots: ndarray) -> None:
    """dots[j, h] = rows_j · vectors[h, p]: the heads lie along the lanes."""
    by_head, packed, used = work
    for h in range(len(vectors)):
        for v in range(by_head.shape[1]):
            store(by_head, (h, v), load(vectors, (h, p, v * WIDTH)))
    for w in range(len(packed)):
        for v in range(by_head.shape[1]):
            transpose(by_head, (w * WIDTH, v), packed, (w, v * WIDTH))
    multiply(rows, used, dots, len(rows))


@inlined
def _weighted_sums(rows: ndarray, weights: ndarray, p: int, work: tuple, result: ndarray) -> None:
    """result[h, p] = Σ_j weights[j, h] rows_j."""
    left, right, sums = work
    pack_table(weights, len(rows), left)
    pack_table(rows, len(rows), right)
    add_outer(left, right, sums, len(rows))
    for h in range(len(sums)):
        for v in range(sums.shape[1]):
            store(result, (h, p, v * WIDTH), load(sums, (h, v)))
            store(sums, (h, v), splat(0.0))


@inlined
def _work(probes: ndarray, k: int) -> tuple[tuple, tuple]:
    """The scratch tables of `_dot_each` and of `_weighted_sums`."""
    heads, _, length = probes.shape
    lanes, vectors = ceil_div(heads, WIDTH), ceil_div(length, WIDTH)
    packed = scratch(lanes, vectors * WIDTH)
    for_dots = scratch(lanes * WIDTH, vectors), packed, packed[:, :length]
    return for_dots, (scratch(lanes, k + 1), scratch(vectors, k + 1), scratch(heads, vectors))


@Kernel
def _attend(
    x: ndarray, offsets: ndarray, probes: ndarray, means: ndarray, attention: ndarray
) -> None:
    patches, k, inputs = x.shape
    for task in prange(ceil_div(patches, TASK)):
        rows = scratch(k, ceil_div(inputs, WIDTH) + 1)
        columns, weights = flat(rows), scratch(k, ceil_div(len(probes), WIDTH))
        for_dots, for_sums = _work(probes, k)
        for p in range(signed(task) * TASK, min(signed(task) * TASK + TASK, patches)):
            _points(x, offsets, p, rows, columns)
            _dot_each(rows, probes, p, for_dots, weights)
            for w in range(weights.shape[1]):
                top, summed = load(weights, (0, w)), splat(0.0)
                for j in range(k):
                    top = greater(load(weights, (j, w)), top)
                for j in range(k):
                    store(weights, (j, w), exp2((load(weights, (j, w)) - top) * LOG2_E))
                    summed += load(weights, (j, w))
                inverse = 1.0 / summed
                for j in range(k):
                    store(weights, (j, w), load(weights, (j, w)) * inverse)
                    store(attention, (p, j, w * WIDTH), load(weights, (j, w)))
            _weighted_sums(rows, weights, p, for_sums, means)


@Kernel
def _attend_backward(
    grad: ndarray,
    x: ndarray,
    offsets: ndarray,
    probes: ndarray,
    attention: ndarray,
    grad_x: ndarray,
    grad_probes: ndarray,
) -> None:
    (patches, k, inputs), heads = x.shape, len(probes)
    vectors, lanes = ceil_div(inputs, WIDTH), ceil_div(heads, WIDTH)
    for task in prange(ceil_div(patches, TASK)):
        rows, grad_logits = scratch(k, vectors + 1), scratch(k, lanes)
        # A point's gradient is [its weights ; its logits' gradients] @ [grad ; probes].
        factors, sources = scratch(k, 2 * lanes), scratch(vectors, 2 * heads)
        columns, factor_columns, grad_rows = flat(rows), flat(factors), scratch(k, vectors)
        for_dots, for_sums = _work(probes, k)
        for p in range(signed(task) * TASK, min(signed(task) * TASK + TASK, patches)):
            _points(x, offsets, p, rows, columns)
            _dot_each(rows, grad, p, for_dots, grad_logits)
            for w in range(lanes):
                mean = splat(0.0)
                for j in range(k):
                    weight = load(attention, (p, j, w * WIDTH))
                    mean = fma(weight, load(grad_logits, (j, w)), mean)
                    store(factors, (j, w), weight)
                for j in range(k):
                    centred = load(grad_logits, (j, w)) - mean
                    store(grad_logits, (j, w), load(factors, (j, w)) * centred)
            for w in range(lanes):
                for j in range(k):
                    store(factor_columns, (j, heads + w * WIDTH), load(grad_logits, (j, w)))
            _weighted_sums(rows, grad_logits, p, for_sums, grad_probes)
            for v in range(vectors):
                for h in range(heads):
                    store(sources, (v, h), load(grad, (h, p, v * WIDTH)))
                    store(sources, (v, heads + h), load(probes, (h, p, v * WIDTH)))
            multiply(factors, sources, grad_rows, k)
            for j in range(k):
                for v in range(vectors):
                    store(grad_x, (p, j, v * WIDTH), load(grad_rows, (j, v)))
                    prefetch(grad_x, (p + 2, j, v * WIDTH))
