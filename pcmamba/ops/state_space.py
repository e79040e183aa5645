"""A whole selective state space layer: convolution, projections and scan."""

from typing import NamedTuple

from torch import Tensor

from pcmamba.ops.conv import KERNEL_WIDTH, causal_conv
from pcmamba.ops.operation import Fused, fuses, product_dtype, require_shape
from pcmamba.ops.products import linear, takes_weights
from pcmamba.ops.selective import selective_scan

_SSM = Fused("ssm", "state_space")


class SsmWeights(NamedTuple):
    conv_weight: Tensor  # (channels, width)
    conv_bias: Tensor
    x_proj: Tensor  # (rank + 2 * state, channels)
    dt_proj: Tensor  # (channels, rank)
    A_log: Tensor  # (channels, state)
    D: Tensor
    dt_bias: Tensor


def ssm(x: Tensor, weights: SsmWeights, reverse: bool = False) -> Tensor:
    """x: (batch, length, channels), or twice as wide for [signal ; gate].

    `reverse` runs from the last step to the first.
    """
    conv_weight, conv_bias, x_proj, dt_proj, A_log, D, dt_bias = weights
    (channels, rank), state = dt_proj.shape, A_log.shape[1]
    is_gated = x.shape[-1] > channels
    require_shape("x", x, None, None, 2 * channels if is_gated else channels)
    if fuses(x) and takes_weights(x, *weights) and conv_weight.shape[1] <= KERNEL_WIDTH:
        require_shape("x_proj", x_proj, rank + 2 * state, channels)
        if any(weight.shape[0] != channels for weight in weights if weight is not x_proj):
            raise ValueError(f"every weight must be for the {channels} channels")
        return _SSM(x, *weights, reverse, product_dtype(x))[0]
    if reverse:
        return ssm(x.flip(1), weights).flip(1)
    x, gate = x.chunk(2, 2) if is_gated else (x, None)
    x = causal_conv(x, conv_weight, conv_bias)
    dt, B, C = linear(x, x_proj).split((rank, state, state), 2)
    return selective_scan(x, linear(dt, dt_proj), -A_log.exp(), B, C, D, gate, dt_bias)
