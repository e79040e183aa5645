"""A whole state space layer as one step of autograd: its kernels, with no copies between them."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.conv import causal_conv, conv_gradients
from pcmamba.ops.cpu.kernel import as_array
from pcmamba.ops.cpu.linear import pack, pack_transposed, product, weight_gradient
from pcmamba.ops.cpu.selective import scan, scan_backward
from pcmamba.ops.selective import CHUNK


def ssm(joined: Tensor, *given: Any) -> tuple[Tensor, ...]:
    conv_weight, conv_bias, x_weight, dt_weight, A_log, D, dt_bias, reverse, dtype = given
    x, gate = _halves(joined, D, reverse)
    (batch, length, channels), rank, states = x.shape, dt_weight.shape[1], A_log.shape[1]
    y, u, dt = (torch.empty(x.shape, dtype=dtype) for _ in range(3))
    projected = torch.empty(batch, length, rank + 2 * states, dtype=torch.float32)
    checkpoints = torch.empty(batch, -(-length // CHUNK), states, channels, dtype=torch.float32)
    # u, dt and the projection are in the order of the scan.
    u_, dt_, projected_ = as_array(u), as_array(dt), as_array(projected)
    causal_conv(x, conv_weight, conv_bias, u_)
    product(_rows(u_), pack_transposed(x_weight, dtype), dtype, _rows(projected_))
    low_rank = _rows(projected_)[:, :rank]
    product(low_rank, pack_transposed(dt_weight, dtype), dtype, _rows(dt_))
    operands = _scan_operands(u_, dt_, projected_, A_log, D, dt_bias, gate)
    scan(*operands, _walked(y, reverse), checkpoints)
    return y, u, dt, projected, checkpoints


def ssm_backward(grad: Tensor, joined: Tensor, *given: Any) -> list[Tensor]:
    conv_weight, conv_bias, x_weight, dt_weight, A_log, D, dt_bias, reverse, dtype = given[:-4]
    u, dt, projected, checkpoints = map(as_array, given[-4:])
    rank, states = dt_weight.shape[1], A_log.shape[1]
    grad_joined = torch.empty(joined.shape, dtype=joined.dtype)
    (x, gate), (grad_x, grad_gate) = _halves(joined, D, reverse), _halves(grad_joined, D, reverse)
    grad_u, grad_dt, grad_projected = np.empty_like(u), np.empty_like(dt), np.empty_like(projected)

    operands = _scan_operands(u, dt, projected, A_log, D, dt_bias, gate)
    gradients = grad_u, grad_dt, grad_gate, grad_projected[:, :, rank:]
    sums = scan_backward(operands, checkpoints, _walked(grad, reverse), *gradients)
    grad_A_log = (sums[:states] * operands[2]).T.copy()

    u, grad_u, grad_dt = _rows(u), _rows(grad_u), _rows(grad_dt)
    projected, grad_projected = _rows(projected), _rows(grad_projected)
    product(grad_dt, pack(dt_weight, dtype), dtype, grad_projected[:, :rank])
    grad_dt_weight = weight_gradient(grad_dt, projected[:, :rank], dtype)[0]
    product(grad_projected, pack(x_weight, dtype), dtype, grad_u, onto=True)
    grad_x_weight = weight_gradient(grad_projected, u, dtype)[0]
    conv = conv_gradients(grad_u.reshape(x.shape), x, conv_weight, conv_bias, grad_x)
    of_scan = map(torch.from_numpy, (grad_A_log, *sums[states:]))
    return [grad_joined, *conv, grad_x_weight, grad_dt_weight, *of_scan]


def _walked(sequence: Tensor, reverse: bool) -> ndarray:
    return as_array(sequence)[:, ::-1] if reverse else as_array(sequence)


def _halves(joined: Tensor, D: Tensor, reverse: bool) -> tuple[ndarray, ndarray | None]:
    """The signal, and the gate if there is one."""
    sequence, channels = _walked(joined, reverse), D.shape[0]
    gate = sequence[:, :, channels:] if sequence.shape[2] > channels else None
    return sequence[:, :, :channels], gate


def _rows(sequence: ndarray) -> ndarray:
    return sequence.reshape(-1, sequence.shape[2])


def _scan_operands(
    u: ndarray,
    dt: ndarray,
    projected: ndarray,
    A_log: Tensor,
    D: Tensor,
    dt_bias: Tensor,
    gate: ndarray | None,
) -> tuple:
    states = A_log.shape[1]
    A = -np.exp(as_array(A_log).T, order="C")
    B, C = projected[:, :, -2 * states : -states], projected[:, :, -states:]
    return u, dt, A, B, C, D, dt_bias, u if gate is None else gate, gate is not None
