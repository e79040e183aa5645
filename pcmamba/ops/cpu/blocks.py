"""A cloud cut into compact blocks with bounding boxes, so that searches can skip most of it."""

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.kernel import Kernel, inlined
from pcmamba.ops.cpu.lanes import WIDTH, Lanes, greater, item, largest, load, splat

VECTORS = 8  # to a block
POINTS = VECTORS * WIDTH


def cut_into_blocks(points: Tensor) -> tuple[ndarray, ndarray, ndarray]:
    """For each cloud: coordinates (3, vectors, 16), their indices, and boxes (6, vectors, 16).

    A box is three lower bounds, then three upper ones. Padding is NaN, which no search picks.
    """
    batch, n, _ = points.shape
    blocks = -(-n // POINTS)
    axes = torch.empty(batch, 3, blocks * POINTS, dtype=torch.float32).numpy()  # aligned
    axes[:, :, n:] = np.nan
    indices = np.empty((batch, blocks * POINTS), np.int64)
    boxes = np.full((batch, 6, -(-blocks // WIDTH) * WIDTH), np.inf, np.float32)
    _sort(points, min(7, max(0, n.bit_length() - 2) // 3), axes, indices)
    vectors = axes.reshape(batch, 3, -1, WIDTH)
    _bound(vectors, boxes)
    return vectors, indices, boxes.reshape(batch, 6, -1, WIDTH)


@inlined
def _point(points: ndarray, b: int, i: int) -> tuple[float, float, float]:
    return item(points, (b, i, 0)), item(points, (b, i, 1)), item(points, (b, i, 2))


@inlined
def _cell(offset: float, scale: float, side: int) -> np.uint32:
    place = offset * scale
    return np.uint32(np.int32(place if 0 <= place < side else np.float32(side - 1)))


@Kernel
def _sort(points: ndarray, depth: int, axes: ndarray, indices: ndarray) -> None:
    """A counting sort along the Morton curve of a grid with 2 ** depth cells a side."""
    n, side = points.shape[1], 1 << depth
    for b in prange(len(points)):
        spread = np.zeros(side, np.int32)  # a cell's bits, three apart
        for cell in range(1, side):
            spread[cell] = spread[cell >> 1] << 3 | cell & 1
        x0, y0, z0 = x1, y1, z1 = _point(points, b, 0)
        for i in range(n):
            x, y, z = _point(points, b, i)
            x0, y0, z0 = x if x < x0 else x0, y if y < y0 else y0, z if z < z0 else z0
            x1, y1, z1 = x if x > x1 else x1, y if y > y1 else y1, z if z > z1 else z1
        scale = np.float32(side) / max(x1 - x0, y1 - y0, z1 - z0)
        codes, starts = np.empty(n, np.uint32), np.zeros(1 << 3 * depth, np.uint32)
        for i in range(n):
            x, y, z = _point(points, b, i)
            code = spread[_cell(x - x0, scale, side)] | spread[_cell(y - y0, scale, side)] << 1
            codes[i] = code | spread[_cell(z - z0, scale, side)] << 2
            starts[codes[i]] += 1
        before = 0
        for code in range(len(starts)):
            starts[code], before = before, before + starts[code]
        for i in range(n):
            slot = starts[codes[i]]
            starts[codes[i]] += 1
            indices[b, slot] = i
            axes[b, 0, slot], axes[b, 1, slot], axes[b, 2, slot] = _point(points, b, i)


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
