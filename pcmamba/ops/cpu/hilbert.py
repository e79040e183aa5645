"""Hilbert codes."""

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.kernel import Kernel, inlined
from pcmamba.ops.hilbert import CELL, DEPTH


def hilbert_keys(points: Tensor, transposed: bool) -> tuple[Tensor]:
    cells, keys = np.empty(points.shape, np.int64), np.empty(points.shape[:2], np.int64)
    _cells(points, transposed, CELL, DEPTH, cells)
    hilbert_codes(cells, DEPTH, keys)
    return (torch.from_numpy(keys),)


@Kernel
def _cells(points: ndarray, transposed: bool, least: float, depth: int, cells: ndarray) -> None:
    """Rounded as the definition is, so that both put a point into the same cell."""
    lows = np.empty(3, np.float32)
    for b in range(len(points)):
        extent = np.float32(0)
        for axis in range(3):
            low = high = points[b, 0, axis]
            for i in range(points.shape[1]):
                low, high = min(low, points[b, i, axis]), max(high, points[b, i, axis])
            lows[axis], extent = low, max(extent, high - low)
        cell = max(extent / np.float32(2**depth - 2), np.float32(least))
        for axis in range(3):
            first, place = (
                np.floor(lows[axis] / cell),
                1 - axis if transposed and axis < 2 else axis,
            )
            for i in range(points.shape[1]):
                steps = np.floor(points[b, i, axis] / cell) - first
                cells[b, i, place] = np.int64(steps) if 0 <= steps < 2**31 else 0


@inlined
def _turn(x: int, other: int, bit: int) -> tuple[int, int]:
    """Invert x's lower bits where `other` has `bit`; else exchange the lower bits of the two."""
    lower, is_set = (1 << bit) - 1, (other >> bit) & 1
    exchanged = (x ^ other) & lower & (is_set - 1)
    return x ^ exchanged ^ (lower & -is_set), other ^ exchanged


@Kernel
def hilbert_codes(cells: ndarray, depth: int, codes: ndarray) -> None:
    for b in prange(len(cells)):
        for point in range(cells.shape[1]):
            x, y, z = cells[b, point, 0], cells[b, point, 1], cells[b, point, 2]
            gray = 0
            for bit in range(depth - 1, -1, -1):  # a turn changes lower bits only
                gray = gray << 3 | (x >> bit & 1) << 2 | (y >> bit & 1) << 1 | (z >> bit & 1)
                x = _turn(x, x, bit)[0]
                x, y = _turn(x, y, bit)
                x, z = _turn(x, z, bit)
            for doubling in range(6):
                gray ^= gray >> (1 << doubling)
            codes[b, point] = gray
