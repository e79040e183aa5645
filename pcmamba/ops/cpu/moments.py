"""Batch normalisation's per-channel arithmetic, for the kernels that contain one.

Those kernels sum over parts of the batch whose size the shapes fix, so that no result depends on
the thread count. The parts are combined here, in float64.
"""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.kernel import Kernel, inlined
from pcmamba.ops.cpu.lanes import Lanes, fma, load

# A part sums distances from its first value, which keeps a large mean from swamping the variance.
FIRST, PLAIN, SQUARE = range(3)
MEAN, VARIANCE, PRECISION, GAIN, BIAS = range(5)  # rows of the constants
# A part sums the gradient that passes the ReLU, and that times the centred input.
PASSED, WEIGHTED = range(2)
# Through the batch's moments, every input gets the gradient OFFSET + SLOPE * its centred value.
GRAD_BIAS, GRAD_WEIGHT, OFFSET, SLOPE = range(4)

Norm = tuple[Tensor, Tensor, Tensor | None, float]  # as `ops.norm.norm_arguments` gives it


def moment_sums(parts: int, channels: int) -> ndarray:
    return np.zeros((parts, 3, channels), np.float32)


def gradient_sums(parts: int, channels: int) -> ndarray:
    return np.zeros((parts, 2, channels), np.float32)


def constants_of(norm: Norm, sums: ndarray, each: int, rows: int) -> ndarray:
    """From the running moments if they apply; else from `sums`, of `each` of the `rows`."""
    weight, bias, running, eps = norm
    constants = np.empty((5, weight.shape[0]), np.float32)
    if running is None:
        _combine(sums, each, rows, constants)
    else:
        constants[:PRECISION] = running.float().numpy()
    _scale(weight.float(), bias.float(), eps, constants)
    return constants


def gradient_terms(norm: Norm, constants: ndarray, sums: ndarray, rows: int) -> ndarray:
    terms = np.empty((4, constants.shape[1]), np.float32)
    _terms(sums, constants, 1 / rows if norm[2] is None else 0.0, terms)
    return terms


def norm_gradients(norm: Norm, terms: ndarray) -> list[Tensor | None]:
    """One for each of the norm's tensors."""
    gradients = [torch.from_numpy(terms[row]) for row in (GRAD_WEIGHT, GRAD_BIAS)]
    return [*gradients] if norm[2] is None else [*gradients, None]


@inlined
def norm_at(constants: ndarray, c: int) -> tuple[Lanes, Lanes, Lanes]:
    """The mean, gain and bias of 16 channels."""
    return load(constants, (MEAN, c)), load(constants, (GAIN, c)), load(constants, (BIAS, c))


@inlined
def normal(x: Lanes, norm: tuple[Lanes, Lanes, Lanes]) -> Lanes:
    return fma(x - norm[0], norm[1], norm[2])


@Kernel
def _combine(sums: ndarray, each: int, rows: int, constants: ndarray) -> None:
    for c in range(sums.shape[2]):
        origin, plain, square = np.float64(sums[0, FIRST, c]), 0.0, 0.0
        for part in range(len(sums)):
            count, shift = min(each, rows - part * each), sums[part, FIRST, c] - origin
            plain += sums[part, PLAIN, c] + count * shift
            square += sums[part, SQUARE, c] + shift * (2 * sums[part, PLAIN, c] + count * shift)
        variance = square / rows - (plain / rows) * (plain / rows)
        constants[MEAN, c] = origin + plain / rows
        constants[VARIANCE, c] = 0.0 if variance < 0 else variance


@Kernel
def _scale(weight: ndarray, bias: ndarray, eps: float, constants: ndarray) -> None:
    for c in range(len(weight)):
        precision = 1 / np.sqrt(constants[VARIANCE, c] + eps)
        constants[PRECISION, c] = precision
        constants[GAIN, c] = weight[c] * precision
        constants[BIAS, c] = bias[c]


@Kernel
def _terms(sums: ndarray, constants: ndarray, share: float, terms: ndarray) -> None:
    for c in range(sums.shape[2]):
        passed, weighted, precision = 0.0, 0.0, constants[PRECISION, c]
        for part in range(len(sums)):
            passed += sums[part, PASSED, c]
            weighted += sums[part, WEIGHTED, c]
        terms[GRAD_BIAS, c] = passed
        terms[GRAD_WEIGHT, c] = weighted * precision
        terms[OFFSET, c] = -share * constants[GAIN, c] * passed
        terms[SLOPE, c] = -share * constants[GAIN, c] * weighted * precision * precision
