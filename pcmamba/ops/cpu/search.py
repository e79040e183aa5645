"""Farthest points and nearest neighbours, exact, over a cloud's blocks."""

import numpy as np
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.blocks import POINTS, VECTORS, cut_into_blocks, to_boxes, to_points
from pcmamba.ops.cpu.functions import ceil_div, scratch, signed
from pcmamba.ops.cpu.kernel import Kernel, inlined
from pcmamba.ops.cpu.lanes import (
    AVX512,
    WIDTH,
    bits,
    count_bits,
    greater,
    item,
    largest,
    lesser,
    lesser_distance,
    load,
    lowest_bit,
    splat,
    store,
    where,
)
from pcmamba.ops.cpu.nearest_few import (
    MOST_FOR_THREE,
    MOST_NEIGHBOURS,
    MOST_POINTS,
    nearest_few,
    nearest_three,
)

QUERIES = 64  # to a task
MANY_TIES = 256  # past this many spare candidates, ranking them all costs more than it saves
EMPTY = 0x7FFFFFFF << 32  # above every key, with the index 0
SLACK = 12  # ranking this many candidates too many costs less than narrowing the radius again


def farthest_points(points: Tensor, count: int, chosen: Tensor) -> None:
    _farthest(points, *cut_into_blocks(points), chosen)


def nearest_neighbours(queries: Tensor, points: Tensor, k: int, found: Tensor) -> None:
    if k <= 3 and points.shape[1] <= MOST_FOR_THREE:
        nearest_three(queries, points, found)
    elif AVX512 and points.shape[1] <= MOST_POINTS and k <= MOST_NEIGHBOURS:
        nearest_few(queries, points, found)
    else:
        _nearest(queries, points.shape[1], *cut_into_blocks(points), found)


@Kernel
def _farthest(
    points: ndarray, axes: ndarray, indices: ndarray, boxes: ndarray, chosen: ndarray
) -> None:
    n, box_vectors = points.shape[1], boxes.shape[2]
    for b in prange(len(points)):
        # Each point's squared distance to the chosen ones, and the largest in each block.
        gaps = scratch(1, axes.shape[2])[0]
        widest = np.empty((box_vectors, WIDTH), np.float32)
        for v in range(len(gaps)):
            x_values = load(axes, (b, 0, v))
            store(gaps, (v,), where(x_values == x_values, np.inf, -1.0))  # padding is NaN
        for block in range(widest.size):
            widest[block // WIDTH, block % WIDTH] = np.inf if block * POINTS < n else -1.0
        latest = 0
        for turn in range(chosen.shape[1]):
            chosen[b, turn] = latest
            x, y, z = points[b, latest, 0], points[b, latest, 1], points[b, latest, 2]
            for w in range(box_vectors):
                within_reach = bits(to_boxes(boxes, b, w, x, y, z) < load(widest, (w,)))
                while within_reach:
                    lane = lowest_bit(within_reach)
                    within_reach &= within_reach - 1
                    first, in_block = (w * WIDTH + lane) * VECTORS, splat(-1.0)
                    for v in range(first, first + VECTORS):
                        gap = lesser_distance(to_points(axes, b, v, x, y, z), load(gaps, (v,)))
                        store(gaps, (v,), gap)
                        in_block = greater(gap, in_block)
                    widest[w, lane] = largest(in_block)

            overall = splat(0.0)
            for w in range(box_vectors):
                overall = greater(load(widest, (w,)), overall)
            record, latest = largest(overall), n - 1
            if record == 0:  # only copies of chosen points are left
                latest = 0
                continue
            for w in range(box_vectors):
                holders = bits(load(widest, (w,)) == record)
                while holders:
                    first = (w * WIDTH + lowest_bit(holders)) * VECTORS
                    holders &= holders - 1
                    for v in range(first, first + VECTORS, 4):
                        tied = 0
                        for part in range(4):
                            tied |= bits(load(gaps, (v + part,)) == record) << part * WIDTH
                        while tied:
                            latest = min(latest, indices[b, v * WIDTH + lowest_bit(tied)])
                            tied &= tied - 1


@inlined
def _count_within(distances: ndarray, vectors: int, radius: float) -> int:
    count = 0
    for v in range(vectors):
        count += count_bits(bits(load(distances, (v,)) <= radius))
    return count


@inlined
def _narrow(distances: ndarray, vectors: int, radius: np.float32, k: int) -> np.float32:
    """Shrink a squared radius that holds k points until it holds only a few more."""
    low, below, within = np.float32(0), 0, _count_within(distances, vectors, radius)
    for _ in range(12):
        if within <= k + SLACK:
            break
        # On a surface the count grows in proportion to the squared radius.
        guess = low + (radius - low) * np.float32((k + SLACK / 2 - below) / (within - below))
        count = _count_within(distances, vectors, guess)
        if count >= k:
            radius, within = guess, count
        else:
            low, below = guess, count
    return radius


@inlined
def _sort_nearest(near: ndarray, keys: ndarray, count: int, ranks: ndarray, best: ndarray) -> None:
    """An insertion sort of the least keys, each starting past those that are strictly nearer."""
    k = len(best)
    for start in range(0, count, WIDTH):
        own, nearer = load(near, (start,)), splat(0.0)
        for other in range(count if count < 2 * k + MANY_TIES else 0):
            nearer += where(own > item(near, (other,)), 1.0, 0.0)
        store(ranks, (start,), nearer)
    for place in range(k):
        best[place] = EMPTY
    for candidate in range(count):
        key, slot = keys[candidate], np.uint64(ranks[candidate])
        while slot < np.uint64(k) and key != EMPTY:
            best[slot], key = min(key, best[slot]), max(key, best[slot])
            slot += np.uint64(1)


@Kernel
def _nearest(
    queries: ndarray, n: int, axes: ndarray, indices: ndarray, boxes: ndarray, found: ndarray
) -> None:
    batch, count, k = found.shape
    tasks, blocks, box_vectors = ceil_div(count, QUERIES), ceil_div(n, POINTS), boxes.shape[2]
    for task in prange(batch * tasks):
        b, first = signed(task) // tasks, signed(task) % tasks * QUERIES
        to_box = np.empty((box_vectors, WIDTH), np.float32)
        distances = np.empty((blocks * VECTORS, WIDTH), np.float32)  # of the visited blocks
        visited = np.empty(blocks, np.int64)
        near, ranks = np.empty(n + WIDTH, np.float32), np.empty(n + WIDTH, np.float32)
        # Non-negative floats order like their bits, so one integer holds (distance, index).
        near_bits, keys, best = near.view(np.int32), np.empty(n, np.int64), np.empty(k, np.int64)
        for q in range(first, min(first + QUERIES, count)):
            x, y, z = queries[b, q, 0], queries[b, q, 1], queries[b, q, 2]
            least = splat(np.inf)
            for w in range(box_vectors):
                store(to_box, (w,), to_boxes(boxes, b, w, x, y, z))
                least = lesser(load(to_box, (w,)), least)
            closest, seed = -largest(0.0 - least), 0
            for w in range(box_vectors):
                holders = bits(load(to_box, (w,)) == closest)
                if holders:
                    seed = w * WIDTH + lowest_bit(holders)

            # k points in or beside the closest block give a first radius.
            seed = min(seed, (n - k) // POINTS)
            seeds = used = ceil_div(k, POINTS)
            farthest = splat(0.0)
            for v in range(seeds * VECTORS):
                visited[v // VECTORS] = seed + v // VECTORS
                store(distances, (v,), to_points(axes, b, seed * VECTORS + v, x, y, z))
                farthest = greater(load(distances, (v,)), farthest)
            radius = _narrow(distances, used * VECTORS, largest(farthest), k)
            for w in range(box_vectors):
                within_reach = bits(load(to_box, (w,)) <= radius)
                while within_reach:
                    block = w * WIDTH + lowest_bit(within_reach)
                    within_reach &= within_reach - 1
                    if block < blocks and not seed <= block < seed + seeds:
                        for v in range(VECTORS):
                            distance = to_points(axes, b, block * VECTORS + v, x, y, z)
                            store(distances, (used * VECTORS + v,), distance)
                        visited[used] = block
                        used += 1
            radius = _narrow(distances, used * VECTORS, radius, k)

            candidates = np.uint64(0)  # unsigned indices need no test for wrapping round
            for v in range(0, used * VECTORS, 4):
                inside, start = 0, visited[v // VECTORS] * POINTS + v % VECTORS * WIDTH
                for part in range(4):
                    inside |= bits(load(distances, (v + part,)) <= radius) << part * WIDTH
                while inside:
                    lane = lowest_bit(inside)
                    inside &= inside - 1
                    near[candidates] = item(distances, (v, lane))
                    index = indices[b, np.uint64(start + lane)]
                    keys[candidates] = np.int64(near_bits[candidates]) << 32 | index
                    candidates += np.uint64(1)

            _sort_nearest(near, keys, np.int64(candidates), ranks, best)
            for place in range(k):  # a place stays empty only where coordinates are NaN
                found[b, q, place] = best[place] & 0xFFFFFFFF
