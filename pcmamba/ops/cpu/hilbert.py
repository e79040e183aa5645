"""Hilbert codes."""

from numba import prange
from numpy import ndarray

from pcmamba.ops.cpu.kernel import Kernel, inlined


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
