"""Order along a Hilbert curve (J. Skilling, Programming the Hilbert curve, 2004)."""

import torch
from torch import Tensor

from pcmamba.ops.operation import Fused, Operation, fuses, require_shape

CELL = 0.02
DEPTH = 10  # fixed, so that a cloud's order does not depend on its batch mates


def hilbert_order(points: Tensor, transposed: bool = False) -> Tensor:
    """(batch, n, 3) -> (batch, n) indices along the curve; `transposed` swaps x and y first."""
    return hilbert_keys(points, transposed).argsort(stable=True)


def hilbert_keys(points: Tensor, transposed: bool = False) -> Tensor:
    """Each point's place on the curve, below 2 ** (3 * DEPTH)."""
    points = points.detach().float()
    require_shape("points", points, None, None, 3)
    if fuses(points) and points.numel():
        with torch.no_grad():
            return _KEYS(points, transposed)[0]
    extent = (points.amax(1) - points.amin(1)).amax(1)[:, None, None]
    cell = (extent / (2**DEPTH - 2)).clamp(min=CELL)  # grows only for a cloud past the grid
    cells = (points / cell).floor()
    x, y, z = (cells - cells.amin(1, keepdim=True)).long().unbind(2)
    return hilbert_codes(torch.stack((y, x, z) if transposed else (x, y, z), 2))


def hilbert_codes(cells: Tensor, depth: int = DEPTH) -> Tensor:
    """(batch, n, 3) integer cells below 2 ** depth -> (batch, n) codes."""
    require_shape("cells", cells, None, None, 3)
    return _CODES(cells.long(), depth)


def _definition(cells: Tensor, depth: int) -> Tensor:
    axes = list(cells.unbind(2))
    for bit in range(depth - 1, 0, -1):
        lower = (1 << bit) - 1
        for axis in range(3):
            is_set = (axes[axis] >> bit) & 1
            exchanged = ((axes[0] ^ axes[axis]) & lower) * (1 - is_set)
            axes[axis] = axes[axis] ^ exchanged
            axes[0] = axes[0] ^ exchanged ^ (lower * is_set)
    code = torch.zeros_like(axes[0])
    for bit in range(depth - 1, -1, -1):
        for coordinate in axes:  # interleave, decoding the Gray code on the way
            code = (code << 1) | ((code ^ (coordinate >> bit)) & 1)
    return code


_KEYS = Fused("hilbert_keys", "hilbert")
_CODES = Operation(
    "hilbert_codes",
    "Tensor cells, int depth",
    _definition,
    lambda cells, depth: [cells.new_empty(cells.shape[:2])],
    ("numba", "triton"),
    differentiable=False,
)
