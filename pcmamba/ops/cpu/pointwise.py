"""Layer norms, RMS norms and activations, each in one pass that also changes the precision."""

from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.functions import (
    LOG2_E,
    add_to,
    ceil_div,
    exp2,
    scratch,
    sigmoid,
    signed,
    silu_slope,
)
from pcmamba.ops.cpu.kernel import Kernel, inlined
from pcmamba.ops.cpu.lanes import (
    WIDTH,
    Lanes,
    fma,
    greater,
    item,
    load,
    prefetch,
    root,
    splat,
    store,
    totals,
    where,
)
from pcmamba.ops.cpu.linear import rows_of

ROWS = 512  # to a partial sum
MEAN, INVERSE, ALONG, PLAIN = range(4)  # vectors with a lane for each of 16 rows
_NO_BIAS = np.empty(0, np.float32)


def row_norm(
    x: Tensor, weight: Tensor, bias: Tensor | None, eps: float, dtype: torch.dtype
) -> tuple[Tensor]:
    y = torch.empty(x.shape, dtype=dtype)
    _row_norm(rows_of(x), weight, _NO_BIAS if bias is None else bias, eps, rows_of(y))
    return (y,)


def row_norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float, _: torch.dtype
) -> tuple[Tensor, ...]:
    return _norm_gradients(rows_of(grad), x, weight, eps, bias is not None)


def beside_gates(gates: Tensor, *given: Any) -> tuple[Tensor]:
    joined = gates.new_empty(*gates.shape[:-1], 2 * gates.shape[-1])
    columns, halves = _in_parts(joined, 4), _in_parts(gates, 2)
    for way in range(2):
        x, weight, eps = given[3 * way : 3 * way + 3]
        _row_norm(rows_of(x), weight, _NO_BIAS, eps, columns[2 * way])
        _activate(halves[way], False, columns[2 * way + 1])
    return (joined,)


def beside_gates_backward(grad: Tensor, gates: Tensor, *given: Any) -> list[Tensor]:
    gradients = [gates.new_empty(gates.shape)]
    columns, halves, grad_halves = (
        _in_parts(grad, 4),
        _in_parts(gates, 2),
        _in_parts(gradients[0], 2),
    )
    for way in range(2):
        x, weight, eps = given[3 * way : 3 * way + 3]
        gradients += _norm_gradients(columns[2 * way], x, weight, eps, False)[:2]
        _activate_backward(columns[2 * way + 1], halves[way], False, grad_halves[way])
    return gradients


def gelu(x: Tensor) -> tuple[Tensor]:
    y = x.new_empty(x.shape)
    _activate(rows_of(x), True, rows_of(y))
    return (y,)


def gelu_backward(grad: Tensor, x: Tensor) -> tuple[Tensor]:
    grad_x = x.new_empty(x.shape)
    _activate_backward(rows_of(grad), rows_of(x), True, rows_of(grad_x))
    return (grad_x,)


def _in_parts(x: Tensor, parts: int) -> ndarray:
    return rows_of(x).reshape(-1, parts, x.shape[-1] // parts).swapaxes(0, 1)


def _norm_gradients(
    grad: ndarray, x: Tensor, weight: Tensor, eps: float, centred: bool
) -> tuple[Tensor, ...]:
    """Of x, the weight and the bias."""
    grad_x = x.new_empty(x.shape)
    sums = np.zeros((-(-len(grad) // ROWS), 2, grad.shape[1]), np.float32)
    _row_norm_backward(grad, rows_of(x), weight, centred, eps, rows_of(grad_x), sums)
    return grad_x, *map(torch.from_numpy, sums.sum(0))


@inlined
def _moments(x: ndarray, first: int, count: int, centred: bool, eps: float, work: ndarray) -> None:
    """The MEAN (or else 0) and INVERSE deviation of up to 16 rows, into work[2]."""
    if centred:
        for row in range(count):
            summed = splat(0.0)
            for c in range(0, x.shape[1], WIDTH):
                summed += load(x, (first + row, c))
            store(work, (0, row), summed)
        store(work, (2, MEAN), totals(work, (0, 0)) / x.shape[1])
    for row in range(count):
        squares, mean = splat(0.0), item(work, (2, MEAN, row))
        for c in range(0, x.shape[1], WIDTH):
            value = where(
                load(work, (3, 0)) < x.shape[1] - c, load(x, (first + row, c)) - mean, 0.0
            )
            squares = fma(value, value, squares)
            prefetch(x, (first + row + 2 * WIDTH, c))
        store(work, (0, row), squares)
    store(work, (2, INVERSE), 1.0 / root(totals(work, (0, 0)) / x.shape[1] + eps))


@inlined
def _work() -> ndarray:
    """Two tables of sums to be totalled, the rows' figures, and each lane's number."""
    work = scratch(4, WIDTH)
    for lane in range(WIDTH):
        work[3, 0, lane] = lane
    return work


@Kernel
def _row_norm(x: ndarray, weight: ndarray, bias: ndarray, eps: float, y: ndarray) -> None:
    """A layer norm; or with an empty bias, an RMS norm."""
    for part in prange(ceil_div(len(x), ROWS)):
        work, start = _work(), signed(part) * ROWS
        for first in range(start, min(start + ROWS, len(x)), WIDTH):
            count = min(WIDTH, len(x) - first)
            _moments(x, first, count, len(bias) > 0, eps, work)
            for c in range(0, x.shape[1], WIDTH):
                gain, shift = load(weight, (c,)), load(bias, (c,))
                for row in range(count):
                    centred = load(x, (first + row, c)) - item(work, (2, MEAN, row))
                    store(
                        y,
                        (first + row, c),
                        fma(centred * item(work, (2, INVERSE, row)), gain, shift),
                    )
                    prefetch(y, (first + row + 2 * WIDTH, c))


@Kernel
def _row_norm_backward(
    grad: ndarray,
    x: ndarray,
    weight: ndarray,
    centred: bool,
    eps: float,
    grad_x: ndarray,
    sums: ndarray,
) -> None:
    for part in prange(len(sums)):
        work, start = _work(), signed(part) * ROWS
        for first in range(start, min(start + ROWS, len(x)), WIDTH):
            count = min(WIDTH, len(x) - first)
            _moments(x, first, count, centred, eps, work)
            for row in range(count):
                along, plain, mean = splat(0.0), splat(0.0), item(work, (2, MEAN, row))
                for c in range(0, x.shape[1], WIDTH):
                    passed = load(grad, (first + row, c)) * load(weight, (c,))
                    along, plain = (
                        fma(passed, load(x, (first + row, c)) - mean, along),
                        plain + passed,
                    )
                    prefetch(grad, (first + row + 2 * WIDTH, c))
                store(work, (0, row), along)
                store(work, (1, row), plain)
            store(work, (2, ALONG), totals(work, (0, 0)) * load(work, (2, INVERSE)) / x.shape[1])
            if centred:
                store(work, (2, PLAIN), totals(work, (1, 0)) / x.shape[1])
            for c in range(0, x.shape[1], WIDTH):
                gain, weighted, plain = load(weight, (c,)), splat(0.0), splat(0.0)
                for row in range(count):
                    at, inverse = (first + row, c), item(work, (2, INVERSE, row))
                    normal = (load(x, at) - item(work, (2, MEAN, row))) * inverse
                    passed = load(grad, at)
                    weighted, plain = fma(passed, normal, weighted), plain + passed
                    shared = fma(normal, item(work, (2, ALONG, row)), item(work, (2, PLAIN, row)))
                    store(grad_x, at, (passed * gain - shared) * inverse)
                    prefetch(grad_x, (first + row + 2 * WIDTH, c))
                add_to(sums, (part, 0, c), weighted)
                add_to(sums, (part, 1, c), plain)


@inlined
def _normal_distribution(x: Lanes) -> tuple[Lanes, Lanes]:
    """Its integral, within 2e-7 (Abramowitz and Stegun, 26.2.17), and its density."""
    density = exp2(x * x * (-LOG2_E / 2)) * 0.3989422804
    t = 1.0 / fma(greater(0.0 - x, x), 0.2316419, 1.0)
    series = fma(fma(fma(1.330274429, t, -1.821255978), t, 1.781477937), t, -0.356563782)
    tail = density * t * fma(series, t, 0.319381530)
    return where(x > 0.0, 1.0 - tail, tail), density


@Kernel
def _activate(x: ndarray, is_gelu: bool, y: ndarray) -> None:
    """GELU or SiLU."""
    for row in prange(len(x)):
        for c in range(0, x.shape[1], WIDTH):
            value = load(x, (row, c))
            share = _normal_distribution(value)[0] if is_gelu else sigmoid(value)
            store(y, (row, c), value * share)
            prefetch(x, (row + WIDTH, c))
            prefetch(y, (row + WIDTH, c))


@Kernel
def _activate_backward(grad: ndarray, x: ndarray, is_gelu: bool, grad_x: ndarray) -> None:
    for row in prange(len(x)):
        for c in range(0, x.shape[1], WIDTH):
            value = load(x, (row, c))
            if is_gelu:
                integral, density = _normal_distribution(value)
                slope = fma(value, density, integral)
            else:
                slope = silu_slope(value, sigmoid(value))
            store(grad_x, (row, c), load(grad, (row, c)) * slope)
            prefetch(x, (row + WIDTH, c))
            prefetch(grad, (row + WIDTH, c))
            prefetch(grad_x, (row + WIDTH, c))
