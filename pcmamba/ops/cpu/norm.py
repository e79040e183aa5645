"""Batch normalisation, ReLU and max in two passes over the input, forward and backward.

The normalisation and the ReLU are monotone in each channel, so the max can be taken first (the
min, where the gain is negative) and only its winner normalised.
"""

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.functions import ceil_div, signed
from pcmamba.ops.cpu.kernel import Kernel
from pcmamba.ops.cpu.lanes import WIDTH, fma, greater, load, prefetch, splat, store, where

ROWS = 512  # to a partial sum; fixed, so that sums do not depend on the thread count
TILE = 16  # rows whose sums stay in registers
MEAN, GAIN, BIAS, OFFSET, SLOPE = range(5)  # rows of the per-channel constants


def norm_relu(
    x: Tensor, weight: Tensor, bias: Tensor, running: Tensor | None, eps: float, *buffers: Tensor
) -> None:
    y, moments, winners = buffers
    moments.copy_(_batch_moments(x.flatten(0, 1)) if running is None else running)
    constants, _ = _constants(weight, bias, moments, eps)
    if x.shape[1] == 1:
        _normalise(x[:, 0], constants, y)
    else:
        _pick_winners(x, constants, winners)
        _normalise(winners[0], constants, y)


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
    constants, precision = _constants(weight, bias, moments, eps)
    sums = np.zeros((-(-len(x) // ROWS), 2, x.shape[2]), np.float32)
    _gradient_sums(x[:, 0] if x.shape[1] == 1 else winners[0], grad, constants, sums)
    plain, centred = sums.sum(0, np.float64)
    grad_bias.copy_(torch.from_numpy(plain))
    grad_weight.copy_(torch.from_numpy(centred * precision))
    if running is None:  # every row moves the batch's mean and variance
        share = constants[GAIN] / -(x.shape[0] * x.shape[1])
        constants[OFFSET], constants[SLOPE] = share * plain, share * centred * precision**2
    else:
        grad_running[0].zero_()
    _input_gradient(x, grad, winners, constants, grad_x)


def _batch_moments(rows: Tensor) -> Tensor:
    # Summing distances from a first guess keeps a large mean from swamping the variance.
    guess = rows[:: len(rows) // 32 + 1].float().mean(0).numpy()
    sums = np.zeros((-(-len(rows) // ROWS), 2, rows.shape[1]), np.float32)
    _moment_sums(rows, guess, sums)
    shift, square = sums.sum(0, np.float64) / len(rows)
    return torch.from_numpy(np.stack((guess + shift, np.maximum(square - shift**2, 0))))


def _constants(
    weight: Tensor, bias: Tensor, moments: Tensor, eps: float
) -> tuple[ndarray, ndarray]:
    mean, variance = moments.numpy()
    precision = 1 / np.sqrt(variance + eps)
    constants = np.zeros((5, len(mean)), np.float32)
    gain, offset = (value.detach().float().numpy() for value in (weight, bias))
    constants[:OFFSET] = mean, gain * precision, offset
    return constants, precision


@Kernel
def _moment_sums(x: ndarray, guess: ndarray, sums: ndarray) -> None:
    for part in prange(len(sums)):
        first = signed(part) * ROWS
        for start in range(first, min(first + ROWS, len(x)), TILE):
            for c in range(0, x.shape[1], WIDTH):
                centre = load(guess, (c,))
                plain, square = load(sums, (part, 0, c)), load(sums, (part, 1, c))
                for row in range(start, min(start + TILE, len(x))):
                    value = load(x, (row, c)) - centre
                    plain, square = plain + value, fma(value, value, square)
                    prefetch(x, (row + TILE, c))
                store(sums, (part, 0, c), plain)
                store(sums, (part, 1, c), square)


@Kernel
def _pick_winners(x: ndarray, constants: ndarray, winners: ndarray) -> None:
    groups, members, channels = x.shape
    for group in prange(groups):
        for c in range(0, channels, WIDTH):
            sign = where(load(constants, (GAIN, c)) < 0.0, -1.0, 1.0)
            record, winner = load(x, (group, 0, c)) * sign, splat(0.0)
            for j in range(1, members):
                value = load(x, (group, j, c)) * sign
                winner, record = where(value > record, j, winner), greater(value, record)
                prefetch(x, (group + 1, j, c))
            store(winners, (0, group, c), record * sign)
            store(winners, (1, group, c), winner)


@Kernel
def _normalise(x: ndarray, constants: ndarray, y: ndarray) -> None:
    for row in prange(len(x)):
        for c in range(0, x.shape[1], WIDTH):
            centred = load(x, (row, c)) - load(constants, (MEAN, c))
            normal = fma(centred, load(constants, (GAIN, c)), load(constants, (BIAS, c)))
            store(y, (row, c), greater(0.0, normal))


@Kernel
def _gradient_sums(x: ndarray, grad: ndarray, constants: ndarray, sums: ndarray) -> None:
    for part in prange(ceil_div(len(x), ROWS)):
        first = signed(part) * ROWS
        for start in range(first, min(first + ROWS, len(x)), TILE):
            for c in range(0, x.shape[1], WIDTH):
                mean, gain = load(constants, (MEAN, c)), load(constants, (GAIN, c))
                bias = load(constants, (BIAS, c))
                plain, weighted = load(sums, (part, 0, c)), load(sums, (part, 1, c))
                for row in range(start, min(start + TILE, len(x))):
                    centred = load(x, (row, c)) - mean
                    passed = where(fma(centred, gain, bias) > 0.0, load(grad, (row, c)), 0.0)
                    plain, weighted = plain + passed, fma(passed, centred, weighted)
                    prefetch(x, (row + TILE, c))
                    prefetch(grad, (row + TILE, c))
                store(sums, (part, 0, c), plain)
                store(sums, (part, 1, c), weighted)


@Kernel
def _input_gradient(
    x: ndarray, grad: ndarray, winners: ndarray, constants: ndarray, grad_x: ndarray
) -> None:
    groups, members, channels = x.shape
    for group in prange(groups):
        for c in range(0, channels, WIDTH):
            mean, gain = load(constants, (MEAN, c)), load(constants, (GAIN, c))
            offset, slope = load(constants, (OFFSET, c)), load(constants, (SLOPE, c))
            if members == 1:
                record, winner = load(x, (group, 0, c)), splat(0.0)
            else:
                record, winner = load(winners, (0, group, c)), load(winners, (1, group, c))
            normal = fma(record - mean, gain, load(constants, (BIAS, c)))
            prize = where(normal > 0.0, load(grad, (group, c)) * gain, 0.0)
            for j in range(members):
                shared = fma(load(x, (group, j, c)) - mean, slope, offset)
                store(grad_x, (group, j, c), shared + where(winner == j, prize, 0.0))
                prefetch(x, (group + 1, j, c))
                prefetch(grad_x, (group + 1, j, c))
