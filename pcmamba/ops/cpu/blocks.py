"""A cloud cut into compact blocks with bounding boxes, so that searches can skip most of it."""

import numpy as np
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.kernel import Kernel, inlined
from pcmamba.ops.cpu.lanes import WIDTH, Lanes, greater, largest, load, splat

VECTORS = 8  # to a block
POINTS = VECTORS * WIDTH


def cut_into_blocks(points: Tensor) -> tuple[ndarray, ndarray, ndarray]:
    """For each cloud: coordinates (3, vectors, 16), their indices, and boxes (6, vectors, 16).

    A box is three lower bounds, then three upper ones. Padding is NaN, which no search picks.
    """
    batch, n, _ = points.shape
    blocks = -(-n // POINTS)
    axes = np.full((batch, 3, blocks * POINTS), np.nan, np.float32)
    indices = np.empty((batch, blocks * POINTS), np.int64)
    boxes = np.full((batch, 6, -(-blocks // WIDTH) * WIDTH), np.inf, np.float32)
    _sort(points, min(7, n.bit_length() // 3), axes, indices)
    vectors = axes.reshape(batch, 3, -1, WIDTH)
    _bound(vectors, boxes)
    return vectors, indices, boxes.reshape(batch, 6, -1, WIDTH)


@Kernel
def _sort(points: ndarray, depth: int, axes: ndarray, indices: ndarray) -> None:
    """A counting sort along the Morton curve of a grid with 2 ** depth cells a side."""
    n, side = points.shape[1], 1 << depth
    for b in prange(len(points)):
        spread = np.zeros(side, np.int32)  # a cell's bits, three apart
        for cell in range(1, side):
            spread[cell] = spread[cell >> 1] << 3 | cell & 1
        codes = np.zeros(n, np.int32)
        for axis in range(3):
            low = high = points[b, 0, axis]
            for i in range(n):
                low, high = min(low, points[b, i, axis]), max(high, points[b, i, axis])
            scale = np.float32(side) / (high - low)
            for i in range(n):
                place = (points[b, i, axis] - low) * scale
                cell = int(place) if 0 <= place < side else side - 1
                codes[i] |= spread[cell] << axis
        starts = np.zeros((1 << 3 * depth) + 1, np.int32)
        for i in range(n):
            starts[codes[i] + 1] += 1
        for code in range(1, len(starts)):
            starts[code] += starts[code - 1]
        for i in range(n):
            slot = starts[codes[i]]
            starts[codes[i]] += 1
            indices[b, slot] = i
            for axis in range(3):
                axes[b, axis, slot] = points[b, i, axis]


@Kernel
def _bound(axes: ndarray, boxes: ndarray) -> None:
    for b in prange(len(axes)):
        for axis in range(3):
            for block in range(axes.shape[2] // VECTORS):
                negated_low = high = splat(-np.inf)
                for v in range(block * VECTORS, (block + 1) * VECTORS):
                    values = load(axes, (b, axis, v))
                    negated_low, high = greater(0.0 - values, negated_low), greater(values, high)
                boxes[b, axis, block] = -largest(negated_low)
                boxes[b, 3 + axis, block] = largest(high)


@inlined
def to_points(axes: ndarray, b: int, v: int, x: float, y: float, z: float) -> Lanes:
    """Squared distances to the 16 points of vector v."""
    dx, dy, dz = load(axes, (b, 0, v)) - x, load(axes, (b, 1, v)) - y, load(axes, (b, 2, v)) - z
    return dx * dx + dy * dy + dz * dz


@inlined
def to_boxes(boxes: ndarray, b: int, v: int, x: float, y: float, z: float) -> Lanes:
    """Squared distances to 16 boxes. Even rounded, none exceeds that to a point inside."""
    dx = greater(greater(load(boxes, (b, 0, v)) - x, x - load(boxes, (b, 3, v))), 0.0)
    dy = greater(greater(load(boxes, (b, 1, v)) - y, y - load(boxes, (b, 4, v))), 0.0)
    dz = greater(greater(load(boxes, (b, 2, v)) - z, z - load(boxes, (b, 5, v))), 0.0)
    return dx * dx + dy * dy + dz * dz
