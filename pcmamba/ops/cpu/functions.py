"""Elementary functions on vectors. A call into libm would work one lane at a time."""

import math

import numpy as np

from pcmamba.ops.cpu.kernel import inlined
from pcmamba.ops.cpu.lanes import (
    WIDTH,
    Lanes,
    add_to_exponent,
    fma,
    greater,
    lesser,
    load,
    store,
    table_like,
    where,
)

LOG2_E = math.log2(math.e)
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits


@inlined
def split_exponent(x: Lanes) -> tuple[Lanes, Lanes]:
    """The fraction and the nearest integer. A floor of -64 keeps products clear of denormals."""
    x = lesser(126.0, greater(-64.0, x))
    rounded = x + _ROUNDER
    return x - (rounded - _ROUNDER), rounded


@inlined
def power_of_two(exponent: tuple[Lanes, Lanes]) -> Lanes:
    f, rounded = exponent
    power = fma(fma(1.3264727e-3, f, 9.6715128e-3), f, 5.5507337e-2)  # a minimax fit on ±1/2
    power = fma(fma(fma(power, f, 0.24022242), f, 0.69314698), f, 1.0)
    return add_to_exponent(power, rounded)


@inlined
def exp2(x: Lanes) -> Lanes:
    """2 ** x, within 2e-7."""
    return power_of_two(split_exponent(x))


@inlined
def sigmoid(x: Lanes) -> Lanes:
    return 1.0 / (1.0 + exp2(x * -LOG2_E))


@inlined
def silu_slope(x: Lanes, sigmoid_x: Lanes) -> Lanes:
    return sigmoid_x * fma(x, 1.0 - sigmoid_x, 1.0)


@inlined
def softplus(x: Lanes) -> Lanes:
    """max(x, 0) + log(1 + e) with e = exp(-|x|); the logarithm is 2 atanh(e / (2 + e))."""
    e = exp2(x * where(x > 0.0, -LOG2_E, LOG2_E))
    s = e / (2.0 + e)
    q = s * s
    series = fma(fma(fma(fma(fma(2 / 13, q, 2 / 11), q, 2 / 9), q, 2 / 7), q, 2 / 5), q, 2 / 3)
    return fma(fma(series, q, 2.0), s, greater(0.0, x))


@inlined
def add_to(array: np.ndarray, index: tuple, vector: Lanes) -> None:
    store(array, index, load(array, index) + vector)


@inlined
def flat(table: np.ndarray) -> np.ndarray:
    """A table of vectors as a plain matrix."""
    return table.reshape(len(table), table.shape[1] * WIDTH)


@inlined
def signed(turn: int) -> np.int64:
    """A `prange` index is unsigned, and numba makes floats of sums with mixed signs."""
    return np.int64(turn)


@inlined
def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


@inlined
def scratch(rows: int, columns: int) -> np.ndarray:
    """A table of zero vectors, each on a cache line of its own."""
    return table_like(np.float32(0), rows, columns)
