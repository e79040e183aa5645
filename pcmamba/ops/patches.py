"""Summaries of patches. x is (patches, k, channels): the features of each patch's k points."""

import torch
from torch import Tensor

from pcmamba.ops.operation import Fused, at_least_float32, fuses, product_dtype, require_shape
from pcmamba.ops.products import takes_weights

_MAX, _ATTENTION = Fused("linear_max", "patches"), Fused("patch_attention", "patches")


def linear_max(x: Tensor, weight: Tensor) -> Tensor:
    """max_j weight x_j, per channel: (patches, outputs)."""
    require_shape("x", x, None, None, None)
    require_shape("weight", weight, None, x.shape[2])
    if not (fuses(x) and takes_weights(x, weight)):
        return (x @ weight.T).max(1).values
    return _MAX(x, weight, product_dtype(x))[0]


def patch_attention(x: Tensor, offsets: Tensor, probes: Tensor) -> tuple[Tensor, Tensor]:
    """Σ_j α_j r_j for each head, where r_j = [x_j ; offset_j] and α = softmax_j(probe · r_j).

    offsets: (patches, k, 3); probes and the result: (heads, patches, channels + 3).
    Also returns α, (patches, k, heads), which has no gradient.
    """
    require_shape("x", x, None, None, None)
    require_shape("offsets", offsets, *x.shape[:2], 3)
    require_shape("probes", probes, None, len(x), x.shape[2] + 3)
    if fuses(x) and takes_weights(x, offsets) and not offsets.requires_grad:
        means, attention = _ATTENTION(x, offsets, probes)
        return means, attention
    rows = torch.cat((x, offsets.to(x.dtype)), 2)
    attention = at_least_float32(rows @ probes.permute(1, 2, 0)).softmax(1)
    return (attention.mT.to(rows.dtype) @ rows).transpose(0, 1), attention.detach()
