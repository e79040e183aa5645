"""The causal convolution, fused with its SiLU. The latest steps stay in registers."""

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.conv import KERNEL_WIDTH
from pcmamba.ops.cpu.functions import sigmoid, silu_slope
from pcmamba.ops.cpu.kernel import Kernel, as_array, inlined
from pcmamba.ops.cpu.lanes import WIDTH, Lanes, fma, load, prefetch, splat, store

BIAS = KERNEL_WIDTH  # its row, after one for each lag


def causal_conv(x: Tensor | ndarray, weight: Tensor, bias: Tensor, y: Tensor | ndarray) -> None:
    _forward(x, _taps(weight, bias), y)


def causal_conv_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, *grads: Tensor
) -> None:
    for gradient, value in zip(grads[1:], conv_gradients(grad, x, weight, bias, grads[0])):
        gradient.copy_(value)


def conv_gradients(
    grad: Tensor | ndarray,
    x: Tensor | ndarray,
    weight: Tensor,
    bias: Tensor,
    grad_x: Tensor | ndarray,
) -> tuple[Tensor, Tensor]:
    """Fills `grad_x`, and returns the gradients of the weight and the bias."""
    per_cloud = np.empty((len(x), BIAS + 1, weight.shape[0]), np.float32)
    _backward(x, _taps(weight, bias), grad, grad_x, per_cloud)
    sums = per_cloud.sum(0)
    oldest_first = sums[: weight.shape[1]][::-1]
    return torch.from_numpy(oldest_first.T.copy()), torch.from_numpy(sums[BIAS])


def _taps(weight: Tensor, bias: Tensor) -> ndarray:
    taps = np.zeros((BIAS + 1, weight.shape[0]), np.float32)
    taps[: weight.shape[1]] = as_array(weight.float()).T[::-1]
    taps[BIAS] = as_array(bias.float())
    return taps


@inlined
def _taps_at(taps: ndarray, c: int) -> tuple[Lanes, ...]:
    return load(taps, (0, c)), load(taps, (1, c)), load(taps, (2, c)), load(taps, (3, c))


@inlined
def _mixed(taps: tuple[Lanes, ...], steps: tuple[Lanes, ...], start: Lanes) -> Lanes:
    older = fma(taps[2], steps[2], fma(taps[3], steps[3], start))
    return fma(taps[0], steps[0], fma(taps[1], steps[1], older))


@Kernel
def _forward(x: ndarray, taps: ndarray, y: ndarray) -> None:
    batch, length, channels = x.shape
    for b in prange(batch):
        for c in range(0, channels, WIDTH):
            weights, bias, zero = _taps_at(taps, c), load(taps, (BIAS, c)), splat(0.0)
            steps = zero, zero, zero, zero
            for t in range(length):
                steps = load(x, (b, t, c)), steps[0], steps[1], steps[2]
                mixed = _mixed(weights, steps, bias)
                store(y, (b, t, c), mixed * sigmoid(mixed))
                prefetch(x, (b + 1, t, c))
                prefetch(y, (b + 1, t, c))


@Kernel
def _backward(
    x: ndarray, taps: ndarray, grad: ndarray, grad_x: ndarray, per_cloud: ndarray
) -> None:
    batch, length, channels = x.shape
    for b in prange(batch):
        for c in range(0, channels, WIDTH):
            weights, bias, zero = _taps_at(taps, c), load(taps, (BIAS, c)), splat(0.0)
            steps = slopes = zero, zero, zero, zero  # slopes: the gradient before the SiLU
            sum0 = sum1 = sum2 = sum3 = bias_sum = zero
            # A step's gradient is whole once the three steps after it have been seen.
            for t in range(length + KERNEL_WIDTH - 1):
                slope = zero
                if t < length:
                    steps = load(x, (b, t, c)), steps[0], steps[1], steps[2]
                    mixed = _mixed(weights, steps, bias)
                    slope = load(grad, (b, t, c)) * silu_slope(mixed, sigmoid(mixed))
                    sum0, sum1 = fma(slope, steps[0], sum0), fma(slope, steps[1], sum1)
                    sum2, sum3 = fma(slope, steps[2], sum2), fma(slope, steps[3], sum3)
                    bias_sum += slope
                    prefetch(x, (b + 1, t, c))
                    prefetch(grad, (b + 1, t, c))
                    prefetch(grad_x, (b + 1, t, c))
                slopes = slopes[1], slopes[2], slopes[3], slope
                if t >= KERNEL_WIDTH - 1:
                    store(grad_x, (b, t - KERNEL_WIDTH + 1, c), _mixed(weights, slopes, zero))
            for row, summed in enumerate((sum0, sum1, sum2, sum3, bias_sum)):
                store(per_cloud, (b, row, c), summed)
