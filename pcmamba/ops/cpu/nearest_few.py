"""Nearest neighbours in a small cloud, from all the distances and with few branches."""

import numpy as np
from numba import prange
from numpy import ndarray

from pcmamba.ops.cpu.functions import ceil_div, scratch, signed
from pcmamba.ops.cpu.kernel import Kernel
from pcmamba.ops.cpu.lanes import (
    WIDTH,
    bits,
    compressed,
    count_bits,
    greater,
    item,
    largest,
    lesser,
    load,
    splat,
    store,
    where,
)

MOST_POINTS, MOST_NEIGHBOURS = 2048, 64
MOST_FOR_THREE = 256
_FARTHEST = float(np.finfo(np.float32).max)  # stands in for infinity and NaN
QUERIES = 256  # to a task


@Kernel
def nearest_few(queries: ndarray, points: ndarray, found: ndarray) -> None:
    """The k-th least of the minima of many groups of points is a radius that holds k points, and
    seldom many more. Those are ranked by counting.
    """
    (batch, count, k), n = found.shape, points.shape[1]
    tasks, vectors = ceil_div(count, QUERIES), ceil_div(n, WIDTH)
    groups = min(ceil_div(2 * k, WIDTH), vectors)  # vectors of groups
    for task in prange(batch * tasks):
        b, first = signed(task) // tasks, signed(task) % tasks * QUERIES
        # The axes, and each point's index. Padding is infinitely far, and loses every tie.
        cloud, work = scratch(4, vectors), scratch(4, vectors + 1)
        distances, minima = work[0], work[1]
        near, indices = work[2].reshape(-1), work[3].reshape(-1)
        ranks, ranked = scratch(1, 1)[0], np.empty(k + 1, np.int64)
        for i in range(vectors * WIDTH):
            for axis in range(3):
                cloud[axis, i // WIDTH, i % WIDTH] = points[b, i, axis] if i < n else np.inf
            cloud[3, i // WIDTH, i % WIDTH] = i
        for q in range(first, min(first + QUERIES, count)):
            x, y, z = item(queries, (b, q, 0)), item(queries, (b, q, 1)), item(queries, (b, q, 2))
            for group in range(groups):
                least = splat(np.inf)
                for v in range(group, vectors, groups):
                    dx, dy = load(cloud, (0, v)) - x, load(cloud, (1, v)) - y
                    dz = load(cloud, (2, v)) - z
                    distance = lesser(dx * dx + dy * dy + dz * dz, np.inf)  # and never NaN
                    store(distances, (v,), distance)
                    least = lesser(distance, least)
                store(minima, (group,), least)

            enough = splat(0.0)
            for group in range(groups):
                own, nearer = load(minima, (group,)), splat(0.0)
                for other in range(groups):
                    for lane in range(0, WIDTH, 2):
                        one = where(item(minima, (other, lane)) < own, 1.0, 0.0)
                        nearer += one + where(item(minima, (other, lane + 1)) < own, 1.0, 0.0)
                enough = greater(where(nearer < k, own, 0.0), enough)
            radius, candidates = largest(enough), 0

            for v in range(vectors):
                inside = load(distances, (v,)) <= radius
                store(near, (candidates,), compressed(inside, load(distances, (v,))))
                store(indices, (candidates,), compressed(inside, load(cloud, (3, v))))
                candidates += count_bits(bits(inside))

            for start in range(0, candidates, WIDTH):
                own, index, before = load(near, (start,)), load(indices, (start,)), splat(0.0)
                for other in range(candidates):
                    distance = item(near, (other,))
                    tie = where(item(indices, (other,)) < index, 1.0, 0.0)
                    before += where(distance < own, 1.0, where(distance == own, tie, 0.0))
                store(ranks, (0,), lesser(before, k))
                for lane in range(min(WIDTH, candidates - start)):
                    rank = np.uint32(item(ranks, (0, lane)))
                    ranked[rank] = np.int32(item(indices, (start + lane,)))
            for place in range(k):
                found[b, q, place] = ranked[place]


@Kernel
def nearest_three(queries: ndarray, points: ndarray, found: ndarray) -> None:
    """Or fewer. Each lane is a query, which keeps its three nearest so far in order."""
    batch, count, k = found.shape
    for b in prange(batch):
        work = scratch(2, 3)
        for first in range(0, count, WIDTH):
            lanes = min(WIDTH, count - first)
            for lane in range(lanes):
                for axis in range(3):
                    work[0, axis, lane] = item(queries, (b, first + lane, axis))
            x, y, z = load(work, (0, 0)), load(work, (0, 1)), load(work, (0, 2))
            d0 = d1 = d2 = splat(np.inf)
            i0 = i1 = i2 = index = splat(0.0)
            for i in range(points.shape[1]):
                dx, dy = item(points, (b, i, 0)) - x, item(points, (b, i, 1)) - y
                dz = item(points, (b, i, 2)) - z
                d = lesser(dx * dx + dy * dy + dz * dz, _FARTHEST)
                if k > 1:
                    i2 = where(d < d1, i1, where(d < d2, index, i2))
                    i1 = where(d < d0, i0, where(d < d1, index, i1))
                    d2, d1 = lesser(greater(d, d1), d2), lesser(greater(d, d0), d1)
                i0, d0 = where(d < d0, index, i0), lesser(d, d0)
                index += 1.0
            for place, indices in enumerate((i0, i1, i2)):
                store(work, (1, place), indices)
            for lane in range(lanes):
                for place in range(k):
                    found[b, first + lane, place] = np.int32(item(work, (1, place, lane)))
