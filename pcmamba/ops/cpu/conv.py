"""The causal convolution, fused with its SiLU."""

import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.functions import ceil_div, scratch, sigmoid, signed, silu_slope
from pcmamba.ops.cpu.kernel import Kernel
from pcmamba.ops.cpu.lanes import WIDTH, fma, load, splat, store


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor) -> None:
    _forward(x, weight.flip(1).T.float(), bias.float(), y)


def causal_conv_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, *grads: Tensor
) -> None:
    grad_x, grad_weight, grad_bias = grads
    per_cloud = torch.zeros(len(x), weight.shape[1] + 1, len(weight))  # the taps, then the bias
    _backward(x, weight.flip(1).T.float(), bias.float(), grad, grad_x, per_cloud)
    sums = per_cloud.sum(0)
    grad_weight.copy_(sums[:-1].T.flip(1))
    grad_bias.copy_(sums[-1])


@Kernel
def _forward(x: ndarray, taps: ndarray, bias: ndarray, y: ndarray) -> None:
    """taps: (lag, channels)."""
    batch, length, channels = x.shape
    for row in prange(batch * length):
        b, t = signed(row) // length, signed(row) % length
        for c in range(0, channels, WIDTH):
            mixed = load(bias, (c,))
            for lag in range(min(len(taps), t + 1)):
                mixed = fma(load(taps, (lag, c)), load(x, (b, t - lag, c)), mixed)
            store(y, (b, t, c), mixed * sigmoid(mixed))


@Kernel
def _backward(
    x: ndarray, taps: ndarray, bias: ndarray, grad: ndarray, grad_x: ndarray, per_cloud: ndarray
) -> None:
    batch, length, channels = x.shape
    width = len(taps)
    for b in prange(batch):
        # The gradient before the SiLU at the latest steps, going back in time; twice over, so
        # that any `width` successive steps are successive rows.
        recent = scratch(2 * width, ceil_div(channels, WIDTH))
        for t in range(length - 1, -1, -1):
            slot, lags = t % width, min(width, t + 1)
            for c in range(0, channels, WIDTH):
                mixed = load(bias, (c,))
                for lag in range(lags):
                    mixed = fma(load(taps, (lag, c)), load(x, (b, t - lag, c)), mixed)
                slope = load(grad, (b, t, c)) * silu_slope(mixed, sigmoid(mixed))
                store(recent, (slot, c // WIDTH), slope)
                store(recent, (slot + width, c // WIDTH), slope)
            for c in range(0, channels, WIDTH):
                u, summed = load(x, (b, t, c)), splat(0.0)
                for lag in range(width):
                    later = load(recent, (slot + lag, c // WIDTH))
                    summed = fma(load(taps, (lag, c)), later, summed)
                    store(per_cloud, (b, lag, c), fma(later, u, load(per_cloud, (b, lag, c))))
                store(grad_x, (b, t, c), summed)
                slope = load(recent, (slot, c // WIDTH))
                store(per_cloud, (b, width, c), load(per_cloud, (b, width, c)) + slope)
