"""Hilbert codes."""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.tiles import ceil_div, launch

POINTS = 256  # to a program


def hilbert_codes(cells: Tensor, depth: int, codes: Tensor) -> None:
    count = codes.numel()
    launch(_codes, ceil_div(count, POINTS), cells.contiguous(), codes, count, depth, POINTS)


@triton.jit
def _turn(x: tensor, other: tensor, bit: constexpr) -> tuple:
    """Invert x's lower bits where `other` has `bit`; else exchange the lower bits of the two."""
    lower = (1 << bit) - 1
    is_set = (other >> bit) & 1
    exchanged = (x ^ other) & lower & (is_set - 1)
    return x ^ exchanged ^ (is_set * lower), other ^ exchanged


@triton.jit
def _codes(
    cells: tensor, codes: tensor, count: tensor, DEPTH: constexpr, POINTS: constexpr
) -> None:
    point = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)
    inside = point < count
    x = tl.load(cells + 3 * point, inside, 0).to(tl.int32)
    y = tl.load(cells + 3 * point + 1, inside, 0).to(tl.int32)
    z = tl.load(cells + 3 * point + 2, inside, 0).to(tl.int32)
    gray = tl.full((POINTS,), 0, tl.int64)
    for bit in tl.static_range(DEPTH - 1, -1, -1):  # a turn changes lower bits only
        gray = gray << 3 | (x >> bit & 1) << 2 | (y >> bit & 1) << 1 | (z >> bit & 1)
        x, _ = _turn(x, x, bit)
        x, y = _turn(x, y, bit)
        x, z = _turn(x, z, bit)
    for doubling in tl.static_range(6):
        gray ^= gray >> (1 << doubling)
    tl.store(codes + point, gray, inside)
