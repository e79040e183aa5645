"""The part head of PointNet and DGCNN: a point's features beside the cloud's and its category."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcmamba.models.fusable import Linear
from pcmamba.models.layers import Dense, dense_stack, on_joined

CATEGORY_WIDTH = 64


class PointSegmenter(nn.Module):
    """The backbone's `describe` gives (batch, points, `local`) and (batch, `overall`) features."""

    def __init__(
        self,
        backbone: nn.Module,
        local: int,
        overall: int,
        widths: Sequence[int],
        dropout: float,
        categories: int,
        parts: int,
    ) -> None:
        super().__init__()
        self.backbone: Any = backbone
        self.categories = categories
        self.category = Dense(categories, CATEGORY_WIDTH)
        self.join = Dense(overall + CATEGORY_WIDTH + local, widths[0])
        self.dropout = nn.Dropout(dropout)
        self.finish = dense_stack(widths)
        self.part_output = Linear(widths[-1], parts)

    def forward(self, points: Tensor, category: Tensor) -> Tensor:
        local, overall = self.backbone.describe(points)
        named = self.category(F.one_hot(category, self.categories).to(points.dtype))
        x = on_joined(self.join, torch.cat((overall, named), 1), local)
        return self.part_output(self.finish(self.dropout(x)))
