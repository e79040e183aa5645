"""mamba-ssm's `Mamba` and `selective_scan_fn` on our kernels, with its layouts and weight names.

from pcmamba.compat import Mamba  # for: from mamba_ssm import Mamba
"""

import math
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.errors import PcmError
from pcmamba.models.fusable import Linear, untouched
from pcmamba.ops.operation import at_least_float32

__all__ = ["Mamba", "selective_scan_fn"]

_LEAST_STEP = 1e-12  # that the kernels' softplus gives exactly
_NO_STEP = -1e4  # before the softplus


def selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """u, delta, z and the result: (batch, channels, length); A: (channels, state).

    B, C: (batch, state, length), or (batch, groups, state, length) for equal runs of channels.
    The last state is (batch, channels, state).
    """
    if A.is_complex():
        raise PcmError("selective_scan_fn: a complex A is not supported.")
    B, C = _in_groups(B, C, u.shape[1])
    if not delta_softplus:
        delta, delta_bias = _before_softplus(delta, delta_bias), None
    x, dt, length = u.mT, delta.mT, u.shape[2]
    if not return_last_state:
        return _scan(x, dt, A, B, C, D, None if z is None else z.mT, delta_bias).mT

    # Further steps of length zero leave the state as it is, and each reads one of its entries.
    state = A.shape[1]
    x, B = F.pad(x, (0, 0, 0, state)), F.pad(B, (0, 0, 0, state))
    dt = F.pad(dt, (0, 0, 0, state), value=_NO_STEP)
    one_each = torch.eye(state, dtype=C.dtype, device=C.device).expand(*C.shape[:2], -1, -1)
    y = _scan(at_least_float32(x), dt, A, B, torch.cat((C, one_each), 2), D, None, delta_bias).mT
    output = y[:, :, :length] if z is None else y[:, :, :length] * F.silu(z)
    return output.to(u.dtype), y[:, :, length:]


def _in_groups(B: Tensor, C: Tensor, channels: int) -> tuple[Tensor, Tensor]:
    """Both as (batch, groups, length, state), with the same groups."""
    if B.ndim not in (3, 4) or C.ndim not in (3, 4):
        raise PcmError(
            "selective_scan_fn: B and C must be (batch, state, length) or (batch, groups, state, "
            "length). A constant one, (channels, state), is not supported."
        )
    B, C = (each[:, None] if each.ndim == 3 else each for each in (B, C))
    groups = math.lcm(B.shape[1], C.shape[1])
    if channels % groups:
        raise PcmError(f"selective_scan_fn: {groups} groups do not divide {channels} channels.")
    B, C = (each.mT.repeat_interleave(groups // each.shape[1], 1) for each in (B, C))
    return B, C


def _before_softplus(delta: Tensor, bias: Tensor | None) -> Tensor:
    """The kernels always apply a softplus, so they are given its inverse."""
    step = at_least_float32(delta) + (0 if bias is None else bias[:, None])
    if (step < 0).any():
        raise PcmError(
            "selective_scan_fn: a step (delta + delta_bias) is negative, which is not supported. "
            "Did you mean delta_softplus=True?"
        )
    step = step + _LEAST_STEP
    return step + (-(-step).expm1()).log()


def _scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    gate: Tensor | None,
    dt_bias: Tensor | None,
) -> Tensor:
    groups = B.shape[1]

    def split(tensor: Tensor | None, axis: int) -> Any:
        return [None] * groups if tensor is None else tensor.chunk(groups, axis)

    sequences = split(x, 2), split(dt, 2), split(A, 0), B.unbind(1), C.unbind(1)
    each_group = zip(*sequences, split(D, 0), split(gate, 2), split(dt_bias, 0))
    outputs = [ops.selective_scan(*arguments) for arguments in each_group]
    return outputs[0] if groups == 1 else torch.cat(outputs, 2)


class Mamba(nn.Module):
    """(batch, length, d_model) in and out. It has no cache for generating step by step."""

    def __init__(
        self,
        d_model: int,
        d_state: int = 16,
        d_conv: int = 4,
        expand: float = 2,
        dt_rank: int | str = "auto",
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init: str = "random",
        dt_scale: float = 1.0,
        dt_init_floor: float = 1e-4,
        conv_bias: bool = True,
        bias: bool = False,
        use_fast_path: bool = True,
        layer_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if dt_init not in ("random", "constant"):
            raise PcmError(f"Mamba: dt_init is '{dt_init}'; it must be 'random' or 'constant'.")
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.use_fast_path, self.layer_idx = use_fast_path, layer_idx
        self.d_inner = channels = int(expand * d_model)
        self.dt_rank = rank = math.ceil(d_model / 16) if dt_rank == "auto" else int(dt_rank)
        placed: dict[str, Any] = {"device": device, "dtype": dtype}
        self.in_proj = Linear(d_model, 2 * channels, bias, **placed)
        # It only holds the weights, as on mamba-ssm's fast path.
        self.conv1d = nn.Conv1d(
            channels, channels, d_conv, 1, d_conv - 1, groups=channels, bias=conv_bias, **placed
        )
        self.x_proj = Linear(channels, rank + 2 * d_state, bias=False, **placed)
        self.dt_proj = Linear(rank, channels, **placed)
        rates = torch.arange(1, d_state + 1, dtype=torch.float32, device=device)
        self.A_log = nn.Parameter(rates.log().repeat(channels, 1))
        self.D = nn.Parameter(rates.new_ones(channels))
        self.out_proj = Linear(channels, d_model, bias, **placed)

        bound = dt_scale / math.sqrt(rank)
        nn.init.uniform_(self.dt_proj.weight, -bound if dt_init == "random" else bound, bound)
        steps = rates.new_empty(channels).uniform_(math.log(dt_min), math.log(dt_max)).exp()
        with torch.no_grad():
            self.dt_proj.bias.copy_(steps.clamp(min=dt_init_floor).expm1().log())
        # Marks that code written for mamba-ssm looks for.
        vars(self.dt_proj.bias)["_no_reinit"] = True
        vars(self.A_log)["_no_weight_decay"] = vars(self.D)["_no_weight_decay"] = True

    def forward(self, hidden_states: Tensor, inference_params: None = None) -> Tensor:
        if inference_params is not None:
            self.step()
        x, taps = self.in_proj(hidden_states), self.conv1d.weight[:, 0]
        conv = taps, taps.new_zeros(len(taps)) if self.conv1d.bias is None else self.conv1d.bias
        A_log, D = at_least_float32(self.A_log), at_least_float32(self.D)
        if untouched(self.x_proj, self.dt_proj):
            projections = self.x_proj.weight, self.dt_proj.weight
            y = ops.ssm(x, ops.SsmWeights(*conv, *projections, A_log, D, self.dt_proj.bias))
        else:
            x, gate = x.chunk(2, 2)
            x = ops.causal_conv(x, *conv)
            dt, B, C = self.x_proj(x).split((self.dt_rank, self.d_state, self.d_state), 2)
            y = ops.selective_scan(x, self.dt_proj(dt), -A_log.exp(), B, C, D, gate)
        return self.out_proj(y)

    def step(self, *_: Any, **__: Any) -> NoReturn:
        raise PcmError("Mamba: generating step by step is not supported. Pass whole sequences.")

    allocate_inference_cache = step
