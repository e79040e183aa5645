"""The losses, each a function of a network's outputs."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pcmamba.errors import PcmError
from pcmamba.models.reconstruction import branch_weights
from pcmamba.registry import register, registered

CROSS_ENTROPY = "cross-entropy"


@register("loss", CROSS_ENTROPY)
def class_loss(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """logits: (samples, classes). A target is a class, or a share for each class."""
    return F.cross_entropy(logits, targets, label_smoothing=smoothing)


def named_loss(name: str, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    loss = registered("loss", name)(logits, targets, smoothing=smoothing)
    if not isinstance(loss, Tensor) or loss.ndim:
        raise PcmError(f"The loss '{name}' must give one number, as a tensor. Take the mean.")
    return loss


def outlier_loss(logits: Tensor, samples: int) -> Tensor:
    """Outlier exposure; the rows after the first `samples` are of foreign objects.

    It is as if there were one more class, "none of these", whose logit is always 0.
    """
    energy = logits.logsumexp(1)
    return (F.softplus(-energy[:samples]).sum() + F.softplus(energy[samples:]).sum()) / samples


def part_loss(logits: Tensor, parts: Tensor, smoothing: float) -> Tensor:
    """logits: (samples, points, parts)."""
    return F.cross_entropy(logits.flatten(0, 1), parts.flatten(), label_smoothing=smoothing)


def reconstruction_losses(chamfer: Sequence[Tensor], ratios: Sequence[float]) -> dict[str, Tensor]:
    """The weighted sum over the masking ratios as `loss`, and each ratio's own."""
    weighted = [weight * loss for weight, loss in zip(branch_weights(ratios), chamfer)]
    names = [f"loss_{place}_mask_{ratio:g}" for place, ratio in enumerate(ratios, 1)]
    return {"loss": torch.stack(weighted).sum(), **dict(zip(names, chamfer))}
