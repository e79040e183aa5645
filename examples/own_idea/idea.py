"""A plug-in with one idea of each kind. docs/plugins.md explains it.

pcm --plugin idea.py ablate study.yaml
"""

import torch
import torch.nn.functional as F
from torch import nn

import pcmamba


@pcmamba.register("order", "height")
def by_height(centres):
    """(batch, n, 3) -> (batch, n): the patches from the lowest to the highest."""
    return centres[:, :, 1].argsort()


@pcmamba.register("loss", "focal")
def focal(logits, labels):
    """Cross-entropy that weighs easy samples down (Lin et al., 2017)."""
    each = F.cross_entropy(logits, labels, reduction="none")
    return ((1 - (-each).exp()) ** 2 * each).mean()


@pcmamba.register("augmentation", "squash")
def squash(clouds):
    """Each cloud keeps between 70 and 100 % of its height."""
    scales = torch.ones_like(clouds[:, :1])
    scales[:, :, 1].uniform_(0.7, 1)
    return clouds * scales


@pcmamba.register("model", "deep-sets")
class DeepSets(nn.Module):
    """An MLP on each point, a max, and an MLP on the result (Zaheer et al., 2017)."""

    def __init__(self, classes, width=128):
        super().__init__()
        self.each = nn.Sequential(nn.Linear(3, width), nn.GELU(), nn.Linear(width, width))
        self.head = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, width), nn.GELU())
        self.output = nn.Linear(width, classes)

    def forward(self, clouds):
        return self.output(self.head(self.each(clouds).amax(1)))
