"""Batch normalisation, ReLU and max. Training reads the input twice and inference once.

The normalisation and the ReLU are monotone in each channel, so the max can be taken first (the
min, where the gain is negative) and only its winner normalised.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.tiles import as_rows, ceil_div, launch, load, own_tile, tiling

PARTS = 512  # partial sums to a channel, at most; fixed, so that sums do not depend on the card


def norm_relu(
    x: Tensor, weight: Tensor, bias: Tensor, running: Tensor | None, eps: float, *buffers: Tensor
) -> None:
    y, moments, winners = buffers
    groups, members, channels = x.shape
    x_rows = as_rows(x)
    if running is None:
        guess = moments.new_empty(channels)
        shift, square = _column_sums(_moment_sums, *x_rows, guess) / (groups * members)
        torch.add(guess, shift, out=moments[0])
        torch.addcmul(square, shift, shift, value=-1, out=moments[1]).clamp_(min=0)
    else:
        moments.copy_(running)
    programs, tile = tiling(groups, channels)
    norm = moments, weight.contiguous(), bias.contiguous(), eps
    results = y, winners if members > 1 else None
    launch(_forward, programs, *x_rows, *norm, *results, *x.shape, **tile)


def norm_relu_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, running: Tensor | None, eps: float,
    *given: Tensor,
) -> None:  # fmt: skip
    moments, winners, grad_x, grad_weight, grad_bias, *grad_running = given
    groups, members, channels = x.shape
    x_rows, grad_rows = as_rows(x), as_rows(grad)
    norm = moments, weight.contiguous(), bias.contiguous(), eps
    records = as_rows(winners[0]) if members > 1 else x_rows
    sums = _column_sums(_gradient_sums, *records, *norm, *grad_rows)
    grad_bias.copy_(sums[0])
    grad_weight.copy_(sums[1])
    if running is not None:
        grad_running[0].zero_()
    programs, tile = tiling(groups, channels)
    share = 1 / (groups * members) if running is None else 0.0  # of a row in the batch's moments
    kept = winners if members > 1 else None, sums, share
    launch(_input_gradient, programs, *x_rows, *norm, *grad_rows, *kept, grad_x, *x.shape, **tile)


def _column_sums(kernel: object, values: Tensor, *arguments: object) -> Tensor:
    """(2, channels): the kernel's two sums over the rows of `values`."""
    rows, channels = values.shape
    _, tile = tiling(rows, channels, 2048)
    parts = min(PARTS, ceil_div(rows, tile["ROWS"]))
    sums = values.new_empty(parts, 2, channels, dtype=torch.float32)
    programs = parts * ceil_div(channels, tile["CHANNELS"])
    launch(kernel, programs, values, *arguments, sums, parts, rows, channels, **tile)
    return sums.sum(0)


@triton.jit
def _constants(
    moments: tensor, weight: tensor, bias: tensor, eps: tensor, c: tensor, channels: tensor
) -> tuple:
    """The mean, 1 / deviation, the whole gain and the bias."""
    precision = 1 / tl.sqrt(load(moments + channels + c, c < channels) + eps)
    gain = load(weight + c, c < channels) * precision
    return load(moments + c, c < channels), precision, gain, load(bias + c, c < channels)


@triton.jit
def _store_sums(sums: tensor, first: tensor, second: tensor, c: tensor, channels: tensor) -> None:
    tl.store(sums + c, tl.sum(first, 0)[None, :], c < channels)
    tl.store(sums + channels + c, tl.sum(second, 0)[None, :], c < channels)


@triton.jit
def _moment_sums(
    x: tensor, stride: tensor, guesses: tensor, sums: tensor,
    parts: tensor, rows: tensor, channels: tensor, ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    """Summing distances from a first guess keeps a large mean from swamping the variance."""
    part, row, c = own_tile(channels, ROWS, CHANNELS)
    spread = (row - part * ROWS) * rows // ROWS
    guess = tl.sum(load(x + spread * stride + c, c < channels), 0)[None, :] / ROWS
    if part == 0:
        tl.store(guesses + c, guess, c < channels)
    plain = tl.full((ROWS, CHANNELS), 0.0, tl.float32)
    square = tl.full((ROWS, CHANNELS), 0.0, tl.float32)
    for start in range(0, rows, parts * ROWS):
        inside = (start + row < rows) & (c < channels)
        value = tl.where(inside, load(x + (start + row) * stride + c, inside) - guess, 0.0)
        plain, square = plain + value, square + value * value
    _store_sums(sums + part * 2 * channels, plain, square, c, channels)


@triton.jit
def _forward(
    x: tensor, stride: tensor, moments: tensor, weight: tensor, bias: tensor, eps: tensor,
    y: tensor, winners: tensor, groups: tensor, members: tensor, channels: tensor,
    ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    _, group, c = own_tile(channels, ROWS, CHANNELS)
    inside, at = (group < groups) & (c < channels), group * channels + c
    mean, _precision, gain, offset = _constants(moments, weight, bias, eps, c, channels)
    record = load(x + group * members * stride + c, inside)
    if winners is not None:
        winner = tl.full((ROWS, CHANNELS), 0, tl.int32)
        for j in range(1, members):
            value = load(x + (group * members + j) * stride + c, inside)
            wins = tl.where(gain < 0, value < record, value > record) | (value != value)
            record, winner = tl.where(wins, value, record), tl.where(wins, j, winner)
        tl.store(winners + at, record, inside)
        tl.store(winners + (groups + group) * channels + c, winner.to(tl.float32), inside)
    normal = (record - mean) * gain + offset
    tl.store(y + at, tl.where(normal < 0, 0.0, normal), inside)


@triton.jit
def _gradient_sums(
    x: tensor, stride: tensor, moments: tensor, weight: tensor, bias: tensor, eps: tensor,
    grad: tensor, grad_stride: tensor, sums: tensor,
    parts: tensor, rows: tensor, channels: tensor, ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    """The gradients of the bias and the weight."""
    part, row, c = own_tile(channels, ROWS, CHANNELS)
    mean, precision, gain, offset = _constants(moments, weight, bias, eps, c, channels)
    plain = tl.full((ROWS, CHANNELS), 0.0, tl.float32)
    weighted = tl.full((ROWS, CHANNELS), 0.0, tl.float32)
    for start in range(0, rows, parts * ROWS):
        inside = (start + row < rows) & (c < channels)
        centred = load(x + (start + row) * stride + c, inside) - mean
        passed = load(grad + (start + row) * grad_stride + c, inside)
        passed = tl.where(centred * gain + offset > 0, passed, 0.0)
        plain, weighted = plain + passed, weighted + passed * centred
    _store_sums(sums + part * 2 * channels, plain, weighted * precision, c, channels)


@triton.jit
def _input_gradient(
    x: tensor, stride: tensor, moments: tensor, weight: tensor, bias: tensor, eps: tensor,
    grad: tensor, grad_stride: tensor, winners: tensor, sums: tensor, share: tensor,
    grad_x: tensor, groups: tensor, members: tensor, channels: tensor,
    ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    _, group, c = own_tile(channels, ROWS, CHANNELS)
    inside = (group < groups) & (c < channels)
    mean, precision, gain, offset = _constants(moments, weight, bias, eps, c, channels)
    level = load(sums + c, c < channels) * gain * share
    slope = load(sums + channels + c, c < channels) * precision * gain * share
    prize = load(grad + group * grad_stride + c, inside) * gain
    if winners is not None:
        winner = load(winners + (groups + group) * channels + c, inside).to(tl.int32)
    for j in range(members):
        centred = load(x + (group * members + j) * stride + c, inside) - mean
        passes = centred * gain + offset > 0
        if winners is not None:
            passes &= winner == j
        gradient = tl.where(passes, prize, 0.0) - level - centred * slope
        tl.store(grad_x + (group * members + j) * channels + c, gradient, inside)
