"""Batch normalisation with the ReLU, and the max over neighbours, that follow it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcmamba.errors import PcmError
from pcmamba.ops.operation import Operation, require_shape


def norm_relu(x: Tensor, norm: nn.BatchNorm1d, pool: bool = False) -> Tensor:
    """relu(norm(x)) over the last axis; with `pool`, also the max over the axis before it.

    In training it updates `norm`'s running statistics, as calling `norm` would.
    """
    groups = x.reshape(-1, x.shape[-2] if pool else 1, x.shape[-1])
    require_shape("x", groups, None, None, norm.num_features)
    rows = groups.shape[0] * groups.shape[1]
    require_rows(norm, rows)
    if (backend := _NORM.backend(groups)) == "reference":
        y = _definition(groups, norm)
    else:
        y, moments, _ = _NORM.forward(groups, *norm_arguments(norm), backend)
        update_running(norm, moments, rows)
    return y.view(*x.shape[: -2 if pool else -1], x.shape[-1])


def require_rows(norm: nn.BatchNorm1d, rows: int) -> None:
    if norm.training and rows < 2:
        raise PcmError(
            "A model in training mode needs at least 2 clouds in a batch, for its batch "
            "normalisation. Call `model.eval()` to run it on one."
        )


def norm_arguments(norm: nn.BatchNorm1d) -> tuple[Tensor, Tensor, Tensor | None, float]:
    """A norm as kernels take it: weight, bias, running mean and variance if they apply, and eps."""
    assert norm.running_mean is not None and norm.running_var is not None
    running = None if norm.training else torch.stack((norm.running_mean, norm.running_var))
    return norm.weight, norm.bias, running, norm.eps


def update_running(norm: nn.BatchNorm1d, moments: Tensor, rows: int) -> None:
    """`moments` begins with the batch's mean and its variance."""
    assert norm.running_mean is not None and norm.running_var is not None
    assert norm.momentum is not None
    if norm.training:
        norm.running_mean.lerp_(moments[0], norm.momentum)
        norm.running_var.lerp_(moments[1] * (rows / (rows - 1)), norm.momentum)


def _definition(groups: Tensor, norm: nn.BatchNorm1d) -> Tensor:
    statistics = norm.running_mean, norm.running_var, norm.weight, norm.bias
    y = F.batch_norm(
        groups.flatten(0, 1), *statistics, norm.training, norm.momentum or 0.0, norm.eps
    ).relu_()
    return y if groups.shape[1] == 1 else y.view(groups.shape).max(1).values


def _buffers(x: Tensor, *_: Tensor | float | None) -> list[Tensor]:
    groups, members, channels = x.shape
    # The result; the mean and variance; each group's winning value and its place in the group.
    winners = (2, groups if members > 1 else 0, channels)
    return [
        x.new_empty(groups, channels),
        x.new_empty(2, channels, dtype=torch.float32),
        x.new_empty(winners, dtype=torch.float32),
    ]


_NORM = Operation(
    "norm_relu",
    "Tensor x, Tensor weight, Tensor bias, Tensor? running, float eps",
    _definition,
    _buffers,
    ("numba", "triton"),
)
