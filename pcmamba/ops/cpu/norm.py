"""Batch normalisation, ReLU and max in two passes over the input, forward and backward.

The normalisation and the ReLU are monotone in each channel, so the max can be taken first (the
min, where the gain is negative) and only its winner normalised.
"""

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.functions import add_to, ceil_div, signed
from pcmamba.ops.cpu.kernel import Kernel, as_array
from pcmamba.ops.cpu.lanes import WIDTH, fma, greater, load, prefetch, splat, store, where
from pcmamba.ops.cpu.moments import (
    FIRST,
    GRAD_BIAS,
    GRAD_WEIGHT,
    OFFSET,
    PASSED,
    PLAIN,
    PRECISION,
    SLOPE,
    SQUARE,
    WEIGHTED,
    Norm,
    constants_of,
    gradient_sums,
    gradient_terms,
    moment_sums,
    norm_at,
    normal,
)

ROWS = 512  # to a partial sum
TILE = 16  # rows that are walked for one vector of channels, with its constants in registers


def norm_relu(
    x: Tensor, weight: Tensor, bias: Tensor, running: Tensor | None, eps: float, *buffers: Tensor
) -> None:
    y, moments, winners = map(as_array, buffers)
    (groups, members, channels), values = x.shape, as_array(x)
    each = max(1, ROWS // members)
    sums = moment_sums(-(-groups // each), channels)
    if members > 1:
        _pick_winners(values, weight.float(), each, winners, sums)
    elif running is None:
        _moment_sums(values[:, 0], sums)
    constants = constants_of((weight, bias, running, eps), sums, each * members, groups * members)
    moments[:] = constants[:PRECISION]
    normalise(winners[0] if members > 1 else values[:, 0], constants, y)


def norm_relu_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    running: Tensor | None,
    eps: float,
    *given: Tensor,
) -> None:
    moments, winners, grad_x, grad_weight, grad_bias, *grad_running = given
    (groups, members, _), values, grads = x.shape, as_array(x), as_array(grad)
    constants = constants_of((weight, bias, moments, eps), np.empty(0), 0, 0)
    records = values[:, 0] if members == 1 else as_array(winners)[0]
    terms = terms_of((weight, bias, running, eps), constants, records, grads, groups * members)
    grad_bias.copy_(torch.from_numpy(terms[GRAD_BIAS]))
    grad_weight.copy_(torch.from_numpy(terms[GRAD_WEIGHT]))
    for gradient in grad_running:
        gradient.zero_()
    if members == 1:
        _input_gradient(records, grads, constants, terms, as_array(grad_x)[:, 0])
    else:
        _pooled_gradient(values, grads, winners, constants, terms, grad_x)


def terms_of(norm: Norm, constants: ndarray, records: ndarray, grad: ndarray, rows: int) -> ndarray:
    """`gradient_terms`, where `records` are the inputs that reach the output, of `rows` in all."""
    sums = gradient_sums(-(-len(records) // ROWS), records.shape[1])
    _gradient_sums(records, grad, constants, sums)
    return gradient_terms(norm, constants, sums, rows)


@Kernel
def _moment_sums(x: ndarray, sums: ndarray) -> None:
    for part in prange(len(sums)):
        first = signed(part) * ROWS
        for start in range(first, min(first + ROWS, len(x)), TILE):
            for c in range(0, x.shape[1], WIDTH):
                origin, plain, square = load(x, (first, c)), splat(0.0), splat(0.0)
                for row in range(start, min(start + TILE, len(x))):
                    value = load(x, (row, c)) - origin
                    plain, square = plain + value, fma(value, value, square)
                    prefetch(x, (row + 2 * TILE, c))
                store(sums, (part, FIRST, c), origin)
                add_to(sums, (part, PLAIN, c), plain)
                add_to(sums, (part, SQUARE, c), square)


@Kernel
def _pick_winners(x: ndarray, weight: ndarray, each: int, winners: ndarray, sums: ndarray) -> None:
    """Each group's winning value and its place; and the moments' sums, `each` groups to a part."""
    groups, members, channels = x.shape
    for part in prange(len(sums)):
        first = signed(part) * each
        for group in range(first, min(first + each, groups)):
            for c in range(0, channels, WIDTH):
                sign = where(load(weight, (c,)) < 0.0, -1.0, 1.0)
                origin, plain, square = load(x, (first, 0, c)), splat(0.0), splat(0.0)
                record, winner, place = load(x, (group, 0, c)) * sign, splat(0.0), splat(0.0)
                for j in range(members):
                    value = load(x, (group, j, c))
                    winner = where(value * sign > record, place, winner)
                    record, place = greater(value * sign, record), place + 1.0
                    value -= origin
                    plain, square = plain + value, fma(value, value, square)
                    prefetch(x, (group + 1, j, c))
                store(winners, (0, group, c), record * sign)
                store(winners, (1, group, c), winner)
                store(sums, (part, FIRST, c), origin)
                add_to(sums, (part, PLAIN, c), plain)
                add_to(sums, (part, SQUARE, c), square)


@Kernel
def normalise(x: ndarray, constants: ndarray, y: ndarray) -> None:
    for tile in prange(ceil_div(len(x), TILE)):
        start = signed(tile) * TILE
        for c in range(0, x.shape[1], WIDTH):
            norm = norm_at(constants, c)
            for row in range(start, min(start + TILE, len(x))):
                store(y, (row, c), greater(0.0, normal(load(x, (row, c)), norm)))
                prefetch(x, (row + 2 * TILE, c))
                prefetch(y, (row + 2 * TILE, c))


@Kernel
def _gradient_sums(x: ndarray, grad: ndarray, constants: ndarray, sums: ndarray) -> None:
    for part in prange(len(sums)):
        first = signed(part) * ROWS
        for start in range(first, min(first + ROWS, len(x)), TILE):
            for c in range(0, x.shape[1], WIDTH):
                mean, gain, bias = norm_at(constants, c)
                plain, weighted = splat(0.0), splat(0.0)
                for row in range(start, min(start + TILE, len(x))):
                    centred = load(x, (row, c)) - mean
                    passed = where(fma(centred, gain, bias) > 0.0, load(grad, (row, c)), 0.0)
                    plain, weighted = plain + passed, fma(passed, centred, weighted)
                    prefetch(x, (row + 2 * TILE, c))
                    prefetch(grad, (row + 2 * TILE, c))
                add_to(sums, (part, PASSED, c), plain)
                add_to(sums, (part, WEIGHTED, c), weighted)


@Kernel
def _input_gradient(
    x: ndarray, grad: ndarray, constants: ndarray, terms: ndarray, grad_x: ndarray
) -> None:
    for tile in prange(ceil_div(len(x), TILE)):
        start = signed(tile) * TILE
        for c in range(0, x.shape[1], WIDTH):
            mean, gain, bias = norm_at(constants, c)
            offset, slope = load(terms, (OFFSET, c)), load(terms, (SLOPE, c))
            for row in range(start, min(start + TILE, len(x))):
                centred = load(x, (row, c)) - mean
                passed = where(fma(centred, gain, bias) > 0.0, load(grad, (row, c)), 0.0)
                store(grad_x, (row, c), fma(passed, gain, fma(centred, slope, offset)))
                prefetch(x, (row + 2 * TILE, c))
                prefetch(grad, (row + 2 * TILE, c))
                prefetch(grad_x, (row + 2 * TILE, c))


@Kernel
def _pooled_gradient(
    x: ndarray, grad: ndarray, winners: ndarray, constants: ndarray, terms: ndarray, grad_x: ndarray
) -> None:
    groups, members, channels = x.shape
    for group in prange(groups):
        for c in range(0, channels, WIDTH):
            norm = mean, gain, _ = norm_at(constants, c)
            offset, slope = load(terms, (OFFSET, c)), load(terms, (SLOPE, c))
            record, winner = load(winners, (0, group, c)), load(winners, (1, group, c))
            prize = where(normal(record, norm) > 0.0, load(grad, (group, c)) * gain, 0.0)
            place = splat(0.0)
            for j in range(members):
                shared = fma(load(x, (group, j, c)) - mean, slope, offset)
                store(grad_x, (group, j, c), shared + where(winner == place, prize, 0.0))
                place += 1.0
                prefetch(x, (group + 1, j, c))
                prefetch(grad_x, (group + 1, j, c))
