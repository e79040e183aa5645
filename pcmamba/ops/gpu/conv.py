"""The causal convolution, fused with its SiLU. Shifted tiles overlap, so they come from cache."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.tiles import (
    as_rows,
    ceil_div,
    launch,
    load,
    own_tile,
    sigmoid,
    silu_slope,
    tiling,
)


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor) -> None:
    programs, settings = _plan(x, weight)
    launch(_forward, programs, *as_rows(x), weight.contiguous(), bias.contiguous(), y, **settings)


def causal_conv_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, *grads: Tensor
) -> None:
    grad_x, grad_weight, grad_bias = grads
    programs, settings = _plan(x, weight)
    weight, blocks = weight.contiguous(), ceil_div(settings["rows"], settings["ROWS"])
    slopes = x.new_empty(x.shape, dtype=torch.float32)
    per_block = slopes.new_empty(blocks, weight.shape[1] + 1, len(weight))  # the taps, the bias
    operands = *as_rows(x), weight, bias.contiguous(), *as_rows(grad)
    launch(_slopes, programs, *operands, slopes, per_block, **settings)
    launch(_input_gradient, programs, slopes, weight, grad_x, **settings)
    sums = per_block.sum(0)
    grad_weight.copy_(sums[:-1].T)
    grad_bias.copy_(sums[-1])


def _plan(x: Tensor, weight: Tensor) -> tuple[int, dict[str, int]]:
    batch, length, channels = x.shape
    programs, tile = tiling(batch * length, channels, 2048)
    sizes = {"rows": batch * length, "length": length, "channels": channels}
    return programs, sizes | tile | {"WIDTH": weight.shape[1]}


@triton.jit
def _mix(
    x: tensor, stride: tensor, taps: tensor, room: tensor, inside: tensor, is_channel: tensor,
    WIDTH: constexpr,
) -> tensor:  # fmt: skip
    """Σ_lag taps[-1 - lag] x[-lag stride], over the lags that stay within `room` steps."""
    mixed = tl.full(inside.shape, 0.0, tl.float32)
    for lag in tl.static_range(WIDTH):
        tap = load(taps + (WIDTH - 1 - lag), is_channel)
        mixed += tap * load(x - lag * stride, inside & (room >= lag))
    return mixed


@triton.jit
def _forward(
    x: tensor, stride: tensor, weight: tensor, bias: tensor, y: tensor,
    rows: tensor, length: tensor, channels: tensor,
    ROWS: constexpr, CHANNELS: constexpr, WIDTH: constexpr,
) -> None:  # fmt: skip
    _, row, c = own_tile(channels, ROWS, CHANNELS)
    inside, time = (row < rows) & (c < channels), row % length
    mixed = _mix(
        x + row * stride + c, stride, weight + c * WIDTH, time, inside, c < channels, WIDTH
    )
    mixed += load(bias + c, c < channels)
    tl.store(y + row * channels + c, mixed * sigmoid(mixed), inside)


@triton.jit
def _slopes(
    x: tensor, stride: tensor, weight: tensor, bias: tensor, grad: tensor, grad_stride: tensor,
    slopes: tensor, per_block: tensor, rows: tensor, length: tensor, channels: tensor,
    ROWS: constexpr, CHANNELS: constexpr, WIDTH: constexpr,
) -> None:  # fmt: skip
    """The gradient before the SiLU, and this tile's share of the parameters' gradients."""
    block, row, c = own_tile(channels, ROWS, CHANNELS)
    inside, time, here = (row < rows) & (c < channels), row % length, x + row * stride + c
    mixed = _mix(here, stride, weight + c * WIDTH, time, inside, c < channels, WIDTH)
    mixed += load(bias + c, c < channels)
    slope = load(grad + row * grad_stride + c, inside) * silu_slope(mixed, sigmoid(mixed))
    tl.store(slopes + row * channels + c, slope, inside)
    sums = per_block + block * (WIDTH + 1) * channels + c
    for lag in tl.static_range(WIDTH):
        share = tl.sum(slope * load(here - lag * stride, inside & (time >= lag)), 0)
        tl.store(sums + (WIDTH - 1 - lag) * channels, share[None, :], c < channels)
    tl.store(sums + WIDTH * channels, tl.sum(slope, 0)[None, :], c < channels)


@triton.jit
def _input_gradient(
    slopes: tensor, weight: tensor, grad_x: tensor, rows: tensor, length: tensor, channels: tensor,
    ROWS: constexpr, CHANNELS: constexpr, WIDTH: constexpr,
) -> None:  # fmt: skip
    _, row, c = own_tile(channels, ROWS, CHANNELS)
    inside, left, at = (row < rows) & (c < channels), length - 1 - row % length, row * channels + c
    mixed = _mix(slopes + at, -channels, weight + c * WIDTH, left, inside, c < channels, WIDTH)
    tl.store(grad_x + at, mixed, inside)
