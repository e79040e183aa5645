"""Norms and activations of each point's own features."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pcmamba.ops.operation import Fused, fuses, product_dtype, require_shape
from pcmamba.ops.products import takes_weights

_MANY_DRAWS = 1 << 14
_NORM = Fused("row_norm", "pointwise")
_BESIDE_GATES = Fused("beside_gates", "pointwise")
_GELU = Fused("gelu", "pointwise")


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """Worked out in the weight's precision, and returned in that of the product that follows."""
    if not (fuses(x) and takes_weights(x, weight)):
        return F.rms_norm(x.to(weight.dtype), weight.shape, weight, eps).to(product_dtype(x))
    require_shape("weight", weight, x.shape[-1])
    return _NORM(x, weight, None, eps, product_dtype(x))[0]


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """Over the last axis. The CPU returns it in the precision of the product that follows."""
    if not (fuses(x) and takes_weights(x, weight, bias)):
        return F.layer_norm(x, weight.shape, weight, bias, eps)
    require_shape("weight", weight, x.shape[-1])
    require_shape("bias", bias, x.shape[-1])
    return _NORM(x, weight, bias, eps, product_dtype(x))[0]


def beside_gates(ways: list[Tensor], norms: Iterable[Any], gates: Tensor) -> Tensor:
    """[norm(ways_0) ; silu(gates_0) ; norm(ways_1) ; silu(gates_1)], for the halves of `gates`."""
    first, second = ((x, norm.weight, norm.eps or 0.0) for x, norm in zip(ways, norms))
    if not (fuses(gates) and takes_weights(gates, first[1], second[1])):
        halves = F.silu(gates).chunk(2, -1)
        return torch.cat((rms_norm(*first), halves[0], rms_norm(*second), halves[1]), -1)
    for x, weight, _ in first, second:
        require_shape("a way", x, *gates.shape[:-1], gates.shape[-1] // 2)
        require_shape("a norm", weight, x.shape[-1])
    return _BESIDE_GATES(gates, *first, *second)[0]


def gelu(x: Tensor) -> Tensor:
    return _GELU(x)[0] if fuses(x) and x.numel() and x.ndim else F.gelu(x)


def dropout(x: Tensor, rate: float) -> Tensor:
    """As in training. torch draws a CPU's numbers one at a time, so here it draws only a seed."""
    if not (fuses(x) and 0 < rate < 1 and x.numel() >= _MANY_DRAWS):
        return F.dropout(x, rate)
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(x.numel() // 2 + 1)
    kept = bits.view(np.uint32)[: x.numel()] >= int(rate * 2**32)
    factors = torch.from_numpy(kept.view(np.uint8)).to(x.dtype).div_(1 - rate)
    return x * factors.view(x.shape)
