"""The operations on other libraries' kernels, to compare ours with."""

import torch
from torch import Tensor

from pcmamba.errors import UsageError


def selective_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    dt_bias: Tensor,
    gate: Tensor | None,
) -> Tensor:
    if not x.is_cuda:
        raise UsageError(
            f"--backend mamba-ssm runs on a GPU, not on {x.device}. Add --device cuda."
        )
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    # It wants time last, one type for all the sequences, and float32 parameters.
    u, dt, B, C = (sequence.to(x.dtype).mT for sequence in (x, dt, B, C))
    z = None if gate is None else gate.to(x.dtype).mT
    return selective_scan_fn(u, dt, A.float(), B, C, D.float(), z, dt_bias.float(), True).mT


def farthest_points(points: Tensor, count: int) -> Tensor:
    from torch_cluster import fps

    batch, n, _ = points.shape
    starts = _starts(points)
    ratio = (count - 0.5) / n  # it rounds n × ratio up, in float32
    chosen = fps(points.flatten(0, 1).contiguous(), ratio=ratio, random_start=False, ptr=starts)
    return chosen.view(batch, count) - starts[:-1, None]


def nearest_neighbours(queries: Tensor, points: Tensor, k: int) -> Tensor:
    from torch_cluster import knn

    batch, count, _ = queries.shape
    if points.is_cuda and k > 100:
        raise UsageError(f"--backend torch-cluster finds at most 100 neighbours on a GPU, not {k}.")
    clouds = torch.arange(batch, device=points.device)
    owners = clouds.repeat_interleave(points.shape[1]), clouds.repeat_interleave(count)
    _, found = knn(points.flatten(0, 1), queries.flatten(0, 1), k, *owners, batch_size=batch)
    return found.view(batch, count, k) - _starts(points)[:-1, None, None]


def _starts(points: Tensor) -> Tensor:
    """torch-cluster lays the clouds end to end: where each begins, and where the last ends."""
    return torch.arange(len(points) + 1, device=points.device) * points.shape[1]
