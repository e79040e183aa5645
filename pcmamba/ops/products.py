"""Linear layers, on our own products where those of torch's libraries are slower."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from pcmamba.ops.operation import Fused, product_dtype, require_shape

_VECTOR = 16
_LINEAR = Fused("linear", "linear")


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, beside: Tensor | None = None
) -> Tensor:
    """`F.linear` of x; or of [x ; beside], where `beside` is a few columns, such as offsets."""
    is_ours = _LINEAR.runs_on(x) and has_faster_products() and takes_weights(x, weight, bias)
    if beside is not None and not (is_ours and _fits_beside(x, beside)):
        x, beside = torch.cat((x, beside.to(x.dtype)), -1), None
    if not is_ours:
        return F.linear(x, weight, bias)
    require_shape("weight", weight, None, x.shape[-1] + (0 if beside is None else beside.shape[-1]))
    require_shape("bias", bias, len(weight))
    return _LINEAR(x, weight, bias, beside, product_dtype(x))[0]


def takes_weights(x: Tensor, *weights: Tensor | None) -> bool:
    """Whether a fused product can: it needs some rows, and weights that are kept in float32."""
    return x.numel() > 0 and all(
        weight is None or (weight.dtype == torch.float32 and weight.is_cpu) for weight in weights
    )


@cache
def has_faster_products() -> bool:
    """On AMD processors with AVX-512, which torch's float32 library (MKL) does not use there."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bw") and capabilities.get("sse4a"))  # only AMD has SSE4a


def _fits_beside(x: Tensor, beside: Tensor) -> bool:
    return (
        x.shape[-1] % _VECTOR == 0
        and beside.shape[-1] <= _VECTOR
        and beside.shape[:-1] == x.shape[:-1]
        and beside.dtype == torch.float32
        and not beside.requires_grad
    )
