"""Surface splatting (Zwicker et al., 2001).

Each point is a small disc in the plane of its neighbours. Discs at nearly the same depth blend
their normals, so a sparse cloud reads as a lit solid.
"""

import numpy as np
from numpy import ndarray

from pcmamba.ops.cpu.kernel import Kernel
from pcmamba.ops.process import one_thread

LIGHT = (-0.42, 0.57, 0.71)
LEAST_FACING = 0.45  # a disc seen edge on keeps some width, or a thin wall would vanish
COVER, WEIGHT, NORMAL, COLOUR = 0, 1, 2, 5  # where a pixel's sums begin


def splat(centres: ndarray, normals: ndarray, radii: ndarray, paint: ndarray, size: int) -> ndarray:
    """A (size, size, 3) picture. `centres` and `normals` are (3, n): right, up and towards the eye,
    in pixels from the middle of the frame."""
    normals = np.where(normals[2] < 0, -normals, normals)
    discs = np.ascontiguousarray(np.vstack([centres, normals, radii, paint.T]).T, np.float64)
    front, sums = np.full((size, size), -np.inf), np.zeros((size, size, 8))
    picture = np.full((size, size, 3), 255, np.uint8)
    with one_thread():
        _blend(discs, front, sums)
        _shade(front, sums, max(2, round(radii.mean() / 2)), picture)
    return picture


@Kernel
def _blend(discs: ndarray, front: ndarray, sums: ndarray) -> None:
    """The first sweep finds the front at each pixel, and the second sums the discs just behind."""
    size = len(front)
    for sweep in range(2):
        for n in range(len(discs)):
            x, y, z, radius = size / 2 + discs[n, 0], size / 2 - discs[n, 1], discs[n, 2], discs[n, 6]
            facing, falloff = max(discs[n, 5], LEAST_FACING), 1 / (radius * radius)
            slope_x, slope_y = discs[n, 3] / facing, discs[n, 4] / facing
            for row in range(max(int(y - radius + 0.5), 0), min(int(y + radius + 0.5), size)):
                up = y - row - 0.5
                for column in range(max(int(x - radius + 0.5), 0), min(int(x + radius + 0.5), size)):
                    right = column + 0.5 - x
                    rise = -(slope_x * right + slope_y * up)
                    weight = 1 - (right * right + up * up + rise * rise) * falloff
                    if weight <= 0:
                        continue
                    weight *= weight
                    if not sweep:
                        front[row, column] = max(front[row, column], z + rise)
                        sums[row, column, COVER] += weight
                    elif z + rise > front[row, column] - radius:
                        sums[row, column, WEIGHT] += weight
                        for axis in range(3):
                            sums[row, column, NORMAL + axis] += weight * discs[n, 3 + axis]
                            sums[row, column, COLOUR + axis] += weight * discs[n, 7 + axis]


@Kernel
def _shade(front: ndarray, sums: ndarray, step: int, picture: ndarray) -> None:
    size = len(front)
    for row in range(size):
        for column in range(size):
            own = sums[row, column]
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
