"""Farthest points and nearest neighbours, exact.

Squared distances are compared by their bits, which order as they do. Fused multiply-adds are
off, so that they round as in the definitions.
"""

from math import isqrt

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.tiles import ceil_div, launch, power_of_two

IN_REGISTERS = 4096  # points; those past it are read again for each choice
INFINITY = constexpr(0x7F800000)
NONE = constexpr(0x7FFFFFFF)


def farthest_points(points: Tensor, count: int, chosen: Tensor) -> None:
    batch, n, _ = points.shape
    block = min(power_of_two(n), IN_REGISTERS)
    far_gaps = chosen.new_full((batch, n), INFINITY.value, dtype=torch.int32) if n > block else None
    operands = points.mT.contiguous(), far_gaps, chosen, n, count, block
    warps = min(max(block // 256, 1), 16)
    launch(_farthest, batch, *operands, num_warps=warps, enable_fp_fusion=False)


def nearest_neighbours(queries: Tensor, points: Tensor, k: int, found: Tensor) -> None:
    batch, count, _ = queries.shape
    n = points.shape[1]
    run = max(32, power_of_two(isqrt(n - 1) + 1))
    together = max(1, 1024 // run)
    operands = queries.contiguous(), points.mT.contiguous(), found, count, n, k
    tile = together, run, power_of_two(ceil_div(n, run))
    launch(_nearest, batch * ceil_div(count, together), *operands, *tile, enable_fp_fusion=False)


@triton.jit
def _points(axes: tensor, n: tensor, index: tensor) -> tuple:
    x, inside = axes + index, index < n
    return tl.load(x, inside, 0.0), tl.load(x + n, inside, 0.0), tl.load(x + n + n, inside, 0.0)


@triton.jit
def _distance_bits(dx: tensor, dy: tensor, dz: tensor) -> tensor:
    """NaN counts as infinitely far."""
    bits = (dx * dx + dy * dy + dz * dz).to(tl.int32, bitcast=True)
    return tl.minimum(bits & NONE, INFINITY)


@triton.jit
def _farthest(
    axes: tensor, far_gaps: tensor, chosen: tensor, n: tensor, count: tensor, BLOCK: constexpr
) -> None:
    cloud = tl.program_id(0).to(tl.int64)
    axes += cloud * 3 * n
    chosen += cloud * count
    index = tl.arange(0, BLOCK)
    x, y, z = _points(axes, n, index)
    gaps = tl.where(index < n, INFINITY, -1)  # from each point to the chosen ones
    latest = tl.full((), 0, tl.int32)
    tl.store(chosen, latest)
    for turn in range(1, count):
        to_x, to_y, to_z = _points(axes, n, latest)
        gaps = tl.minimum(gaps, _distance_bits(x - to_x, y - to_y, z - to_z))
        record, latest = tl.max(gaps, 0, return_indices=True)
        if far_gaps is not None:
            for start in range(BLOCK, n, BLOCK):
                far = start + index
                far_x, far_y, far_z = _points(axes, n, far)
                gap = tl.load(far_gaps + cloud * n + far, far < n, -1)
                gap = tl.minimum(gap, _distance_bits(far_x - to_x, far_y - to_y, far_z - to_z))
                tl.store(far_gaps + cloud * n + far, gap, far < n)
                widest, holder = tl.max(gap, 0, return_indices=True)
                latest = tl.where(widest > record, start + holder, latest)
                record = tl.maximum(widest, record)
            tl.debug_barrier()  # the next turn reads these gaps
        tl.store(chosen + turn, latest)


@triton.jit
def _to_run(axes: tensor, n: tensor, index: tensor, x: tensor, y: tensor, z: tensor) -> tensor:
    run_x, run_y, run_z = _points(axes, n, index)
    return tl.where(index < n, _distance_bits(run_x - x, run_y - y, run_z - z), NONE)


@triton.jit
def _nearest(
    queries: tensor, axes: tensor, found: tensor, count: tensor, n: tensor, k: tensor,
    QUERIES: constexpr, RUN: constexpr, RUNS: constexpr,
) -> None:  # fmt: skip
    """A tournament among about √n runs of points, each standing for its nearest one not yet taken.

    Taking a neighbour measures only its own run again, so a query costs n + k √n distances.
    """
    blocks = (count + QUERIES - 1) // QUERIES
    cloud = (tl.program_id(0) // blocks).to(tl.int64)
    query = tl.program_id(0) % blocks * QUERIES + tl.arange(0, QUERIES)[:, None]
    row, inside = cloud * count + query, query < count
    x = tl.load(queries + 3 * row, inside, 0.0)
    y = tl.load(queries + 3 * row + 1, inside, 0.0)
    z = tl.load(queries + 3 * row + 2, inside, 0.0)
    axes += cloud * 3 * n
    member, runs = tl.arange(0, RUN)[None, :], tl.arange(0, RUNS)[None, :]

    leaders = tl.full((QUERIES, RUNS), NONE, tl.int32)
    for run in range((n + RUN - 1) // RUN):
        leader = tl.min(_to_run(axes, n, run * RUN + member, x, y, z), 1)[:, None]
        leaders = tl.where(runs == run, leader, leaders)

    reach, taken = tl.full((QUERIES, 1), -1, tl.int32), tl.full((QUERIES, 1), -1, tl.int32)
    for place in range(k):
        least = tl.min(leaders, 1)[:, None]
        winner = tl.min(tl.where(leaders == least, runs, RUNS), 1)[:, None]
        index = winner * RUN + member
        distance = _to_run(axes, n, index, x, y, z)
        tied = (distance == least) & ((least > reach) | (index > taken))
        reach, taken = least, tl.min(tl.where(tied, index, NONE), 1)[:, None]
        tl.store(found + row * k + place, taken, inside)
        left = (distance > least) | (tied & (index > taken))
        successor = tl.min(tl.where(left, distance, NONE), 1)[:, None]
        leaders = tl.where(runs == winner, successor, leaders)
