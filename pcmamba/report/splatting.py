"""Surface splatting (Zwicker et al., 2001).

Each point is a small disc in the plane of its neighbours. Discs at nearly the same depth blend
their normals, so a sparse cloud reads as a lit solid.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from pcmamba.ops.cpu.kernel import Kernel, inlined
from pcmamba.ops.cpu.lanes import WIDTH, bits, greater, load, store, where
from pcmamba.ops.process import one_thread

LIGHT = (-0.42, 0.57, 0.71)
LEAST_FACING = 0.45  # a disc seen edge on keeps some width, or a thin wall would vanish
COVER, WEIGHT, NORMAL, COLOUR = 0, 1, 2, 5  # where a pixel's sums begin


def splat(centres: ndarray, normals: ndarray, radii: ndarray, paint: ndarray, size: int) -> ndarray:
    """A (size, size, 3) picture. `centres` and `normals` are (3, n): right, up and towards the eye,
    in pixels from the middle of the frame."""
    normals = np.where(normals[2] < 0, -normals, normals)
    discs = np.ascontiguousarray(np.vstack([centres, radii, normals, paint.T]).T, np.float32)
    picture = np.full((size, size, 3), 255, np.uint8)
    front = np.full((size, size), -np.inf, np.float32)
    sums = np.zeros((size, 8, size), np.float32)
    with one_thread():
        _blend(discs, np.arange(WIDTH, dtype=np.float32), front, sums)
        _shade(front, sums, max(2, round(radii.mean() / 2)), picture)
    return picture


@Kernel
def _blend(discs: ndarray, lane_numbers: ndarray, front: ndarray, sums: ndarray) -> None:
    """The first sweep finds the front at each pixel, and the second sums the discs just behind."""
    size, lanes = len(front), load(lane_numbers, (0,))
    for sweep in range(2):
        for n in range(len(discs)):
            x, y = size / 2 + discs[n, 0], size / 2 - discs[n, 1]
            z, radius = discs[n, 2], discs[n, 3]
            facing, falloff = max(discs[n, 6], LEAST_FACING), 1 / (radius * radius)
            slope_x, slope_y = discs[n, 4] / facing, discs[n, 5] / facing
            top, bottom = max(int(y - radius + 0.5), 0), min(int(y + radius + 0.5), size)
            left, end = max(int(x - radius + 0.5), 0), min(int(x + radius + 0.5), size)
            for column in range(left, end, WIDTH):
                right = lanes + (column + 0.5 - x)
                for row in range(top, bottom):
                    up = y - row - 0.5
                    rise = right * -slope_x - slope_y * up
                    weight = greater(1.0 - (right * right + rise * rise + up * up) * falloff, 0.0)
                    nearest = load(front, (row, column))
                    if not sweep:
                        depth = where(weight > 0.0, rise + z, nearest)
                        store(front, (row, column), greater(depth, nearest))
                        _add(sums, row, COVER, column, weight * weight)
                        continue
                    weight = where(rise + (z + radius) > nearest, weight * weight, 0.0)
                    if bits(weight > 0.0):
                        _add(sums, row, WEIGHT, column, weight)
                        for value in range(6):
                            _add(sums, row, NORMAL + value, column, weight * discs[n, 4 + value])


@inlined
def _add(sums: ndarray, row: int, plane: int, column: int, values: Any) -> None:
    store(sums, (row, plane, column), load(sums, (row, plane, column)) + values)


@Kernel
def _shade(front: ndarray, sums: ndarray, step: int, picture: ndarray) -> None:
    size = len(front)
    for row in range(size):
        for column in range(size):
            own = sums[row, :, column]
            if not own[WEIGHT]:
                continue
            x, y, z = own[NORMAL], own[NORMAL + 1], own[NORMAL + 2]
            length = np.sqrt(x * x + y * y + z * z) + 1e-30
            lit = max(LIGHT[0] * x + LIGHT[1] * y + LIGHT[2] * z, 0.0)
            light = 0.42 + (0.5 * lit + 0.2 * z) / length
            # It is darker just behind a nearer surface, so that overlaps stand apart.
            hidden = 0.0
            for i in range(row - step, row + step + 1, step):
                for j in range(column - step, column + step + 1, step):
                    if 0 <= i < size and 0 <= j < size:
                        ahead = (front[i, j] - front[row, column]) / (4 * step)
                        hidden += min(max(ahead - 0.4, 0.0), 1.0)
            light *= max(1 - 0.09 * hidden, 0.55)
            opacity = min(16 * own[COVER], 1.0)  # a disc's rim fades, which smooths the outline
            for channel in range(3):
                colour = min(own[COLOUR + channel] / own[WEIGHT] * light, 255.0)
                picture[row, column, channel] = int(opacity * colour + (1 - opacity) * 255 + 0.5)
