"""Linear layers, on our own products where those of torch's libraries are slower."""

from functools import cache
from importlib import import_module

import torch
import torch.nn.functional as F
from torch import Tensor

from pcmamba.ops.operation import Fused, fuses, product_dtype, require_shape

_GROUPED = Fused("grouped_linear", "linear")
_LINEAR = Fused("linear", "linear")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `F.linear`."""
    if not (has_own_products(x) and takes_weights(x, weight, bias)):
        return F.linear(x, weight, bias)
    require_shape("weight", weight, None, x.shape[-1])
    require_shape("bias", bias, weight.shape[0])
    return _LINEAR(x, weight, bias, product_dtype(x))[0]


def grouped_linear(x: Tensor, weight: Tensor, biases: Tensor) -> Tensor:
    """x: (..., rows, inputs), with a bias for each group of rows: (..., outputs)."""
    if not (has_own_products(x) and takes_weights(x, weight)):
        return F.linear(x, weight).add_(biases[..., None, :])
    require_shape("weight", weight, None, x.shape[-1])
    require_shape("biases", biases, *x.shape[:-2], weight.shape[0])
    return _GROUPED(x, weight, biases.float(), product_dtype(x))[0]


def has_own_products(x: Tensor) -> bool:
    """Ours sum each row in the same order, however many rows there are. A library's need not."""
    return fuses(x) and has_faster_products()


def takes_weights(x: Tensor, *weights: Tensor | None) -> bool:
    """Whether a fused product can: it needs some rows, and weights that are kept in float32."""
    for weight in weights:
        if weight is not None and not (weight.dtype is torch.float32 and weight.is_cpu):
            return False
    return x.numel() > 0


@cache
def has_faster_products() -> bool:
    """On AMD processors with AVX-512, where torch's MKL reaches 40 % of the float32 peak."""
    if not torch.cpu.get_capabilities().get("sse4a"):  # which only AMD has
        return False
    return import_module("pcmamba.ops.cpu.lanes").AVX512_BF16
