"""Mamba's selective scan."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pcmamba.ops.operation import Operation, at_least_float32, full_precision, require_shape

CHUNK = 32  # kernels keep the state once in this many steps; backward recomputes the rest


def selective_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    gate: Tensor | None = None,
    dt_bias: Tensor | None = None,
) -> Tensor:
    """h_t = exp(Δ_t A) h_{t-1} + Δ_t B_t x_t, and y_t = (C_t · h_t + D x_t) silu(gate_t).

    The step Δ is softplus(dt + dt_bias). x, dt, gate: (batch, length, channels);
    A: (channels, state); B, C: (batch, length, state); D, dt_bias: (channels,).
    """
    require_shape("x", x, None, None, None)
    batch, length, channels = x.shape
    require_shape("dt", dt, *x.shape)
    require_shape("gate", gate, *x.shape)
    require_shape("A", A, channels, None)
    require_shape("B", B, batch, length, A.shape[1])
    require_shape("C", C, *B.shape)
    require_shape("D", D, channels)
    require_shape("dt_bias", dt_bias, channels)
    D = A.new_zeros(channels) if D is None else D
    dt_bias = A.new_zeros(channels) if dt_bias is None else dt_bias
    return _SCAN(x, dt, A, B, C, D, dt_bias, gate)


def _definition(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    dt_bias: Tensor,
    gate: Tensor | None,
) -> Tensor:
    u, dt, B, C = map(at_least_float32, (x, dt, B, C))
    step = F.softplus(dt + dt_bias)
    rates = A.T.contiguous()
    state = u.new_zeros(len(u), *rates.shape)  # (batch, state, channels): channels vectorise
    readouts = []
    with full_precision(x):
        for step_t, push_t, B_t, C_t in zip(*(v.unbind(1) for v in (step, step * u, B, C))):
            decay = torch.exp(step_t[:, None] * rates)
            state = torch.addcmul(decay * state, B_t[:, :, None], push_t[:, None])
            readouts.append(C_t[:, None] @ state)
    y = torch.cat(readouts, 1) + D * u
    return (y if gate is None else y * F.silu(at_least_float32(gate))).to(x.dtype)


def _buffers(x: Tensor, dt: Tensor, A: Tensor, *_: Tensor | None) -> list[Tensor]:
    batch, length, channels = x.shape
    checkpoints = (batch, (length + CHUNK - 1) // CHUNK, A.shape[1], channels)
    return [x.new_empty(x.shape), x.new_empty(checkpoints, dtype=torch.float32)]


_SCAN = Operation(
    "selective_scan",
    "Tensor x, Tensor dt, Tensor A, Tensor B, Tensor C, Tensor D, Tensor dt_bias, Tensor? gate",
    _definition,
    _buffers,
    ("numba", "triton", "mamba-ssm"),
)
