"""The gradient of reading neighbours, without atomics: each point sums its edges in order."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.tiles import as_rows, launch, load, own_tile, tiling


def sum_incoming(
    grad: Tensor, neighbours: Tensor, sums: Tensor, winners: Tensor | None = None
) -> None:
    """sums[b, p] = Σ grad[b, i, j] over the edges with neighbours[b, i, j] = p.

    With `winners`, grad is (batch, queries, channels), and each element follows its winning edge.
    """
    (batch, n, channels), (_, queries, k) = sums.shape, neighbours.shape
    targets, order = neighbours.flatten(1).int().contiguous().sort(stable=True)
    points = torch.arange(n + 1, dtype=torch.int32, device=sums.device).repeat(batch, 1)
    starts = torch.searchsorted(targets, points, out_int32=True)
    programs, tile = tiling(batch * n, channels, 512)
    sizes = batch * n, n, queries, k, channels
    launch(_sum_incoming, programs, *as_rows(grad), winners, order, starts, sums, *sizes, **tile)


@triton.jit
def _sum_incoming(
    grad: tensor, stride: tensor, winners: tensor, order: tensor, starts: tensor, sums: tensor,
    rows: tensor, n: tensor, queries: tensor, k: tensor, channels: tensor,
    ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    _, row, c = own_tile(channels, ROWS, CHANNELS)
    cloud = row // n
    first = tl.load(starts + row + cloud, row < rows, 0)  # a cloud has n + 1 starts
    degree = tl.load(starts + row + cloud + 1, row < rows, 0) - first
    summed = tl.full((ROWS, CHANNELS), 0.0, tl.float32)
    for turn in range(tl.max(tl.max(degree, 1), 0)):
        edge = tl.load(order + cloud * queries * k + first + turn, turn < degree, 0).to(tl.int32)
        present = (turn < degree) & (c < channels)
        if winners is None:
            summed += load(grad + (cloud * queries * k + edge) * stride + c, present)
        else:
            query = cloud * queries + edge // k
            won = load(winners + query * channels + c, present) == (edge % k).to(tl.float32)
            summed += tl.where(won, load(grad + query * stride + c, present), 0.0)
    tl.store(sums + row * channels + c, summed, (row < rows) & (c < channels))
