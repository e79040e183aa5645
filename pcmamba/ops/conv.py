"""The causal depthwise convolution in front of each scan."""

import torch.nn.functional as F
from torch import Tensor

from pcmamba.ops.operation import Operation, require_shape

KERNEL_WIDTH = 4  # the most that the CPU's kernels take


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """silu(bias + Σ_w weight_w x_{t-width+1+w}).

    x: (batch, length, channels); weight: (channels, width); bias: (channels,).
    """
    require_shape("x", x, None, None, None)
    require_shape("weight", weight, x.shape[2], None)
    require_shape("bias", bias, x.shape[2])
    if weight.shape[1] > KERNEL_WIDTH and _CONV.backend(x) == "numba":
        return _definition(x, weight, bias)
    return _CONV(x, weight, bias)


def _definition(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    channels, width = weight.shape
    padded = F.pad(x, (0, 0, width - 1, 0)).mT
    mixed = F.conv1d(padded, weight[:, None].to(x.dtype), bias.to(x.dtype), groups=channels)
    return F.silu(mixed).mT


_CONV = Operation(
    "causal_conv",
    "Tensor x, Tensor weight, Tensor bias",
    _definition,
    lambda x, weight, bias: [x.new_empty(x.shape)],
    ("numba", "triton"),
)
