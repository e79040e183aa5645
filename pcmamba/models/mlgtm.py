"""MLGTM: five scales of local encoding, attention and Mamba, each max-pooled into the head.

The paper gives no widths, order or fusion; docs/papers.md lists our readings.
"""

import math
from typing import ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.models.base import Architecture, Backbone, Neighbours, Size
from pcmamba.models.fusable import Dropout, Linear
from pcmamba.models.layers import (
    Dense,
    coordinates,
    dense_stack,
    farthest_point_sample,
    interpolate,
    max_over_rows,
    neighbourhood,
    on_interpolated,
    on_joined,
)
from pcmamba.models.mlgtm_stage import LocalEncoding, TwoWayMamba, VectorAttention


class MlgtmSettings(Architecture):
    architecture: Literal["mlgtm"] = "mlgtm"
    batch_invariant: ClassVar[bool] = True
    points: list[Size] = Field([1024, 256, 128, 64, 32], min_length=1, max_length=8)
    widths: list[Size] = [64, 96, 192, 384, 704]
    neighbours: Neighbours = 24
    state: Size = 16
    encoding: Literal["both", "features", "coordinates"] = "both"
    branches: Literal["both", "mamba", "attention"] = "both"
    multi_scale: bool = True  # false pools the last scale alone
    part_widths: list[Size] = [384, 256, 128, 128]
    # Not in the paper: they let a small model learn in few epochs.
    residual: bool = False  # add each stage's encoding to its output
    unit_offsets: bool = False  # magnify offsets to about the size of the features

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not len(self.points) == len(self.widths) == len(self.part_widths) + 1:
            raise ValueError("give points and widths for each scale, and one fewer part_widths")
        if self.inputs and self.encoding == "coordinates":
            raise ValueError("encoding=coordinates reads no inputs")
        return self

    def backbone(self) -> Mlgtm:
        return Mlgtm(self)

    def segmenter(self, categories: int, parts: int) -> nn.Module:
        return MlgtmSegmenter(self, categories, parts)


class Stage(nn.Module):
    def __init__(self, settings: MlgtmSettings, number: int) -> None:
        super().__init__()
        self.settings, self.count, self.is_first = settings, settings.points[number], number == 0
        inputs, width = [settings.channels, *settings.widths][number : number + 2]
        uses = settings.encoding != "coordinates", settings.encoding != "features"
        self.encoding = LocalEncoding(inputs, width, *uses, on_input=self.is_first)
        self.attention = VectorAttention(width) if settings.branches != "mamba" else None
        self.mamba = (
            TwoWayMamba(width, settings.state) if settings.branches != "attention" else None
        )

    def forward(
        self, sources: Tensor, features: Tensor, graph: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The previous scale's points, features and graph -> this scale's.

        A graph is each point's neighbours in its own scale, where a stage has found them.
        """
        points, own, k = sources, features, self.settings.neighbours
        if self.count < sources.shape[1]:
            chosen = farthest_point_sample(sources, self.count)
            points, own = ops.gather(sources, chosen), ops.gather(features, chosen)
            graph = None if graph is None else ops.gather(graph, chosen)
        if graph is None:
            neighbours, offsets = neighbourhood(points, sources, k)
        else:
            neighbours, offsets = graph, ops.neighbour_offsets(points, sources, graph)
        # On a surface in the unit ball, k of n points lie within about sqrt(k / n).
        gain = 2 * math.sqrt(sources.shape[1] / k) if self.settings.unit_offsets else 1.0
        feature_gain = gain if self.is_first else 1.0
        x = self.encoding(own, features, neighbours, offsets * gain, feature_gain)

        terms = [x] if self.settings.residual else []
        if self.attention:
            if points is not sources:
                neighbours, offsets = neighbourhood(points, points, k)
            terms.append(self.attention(x, neighbours, offsets))
        if self.mamba:
            terms.append(self.mamba(x, points))
        return points, sum(terms[1:], terms[0]), neighbours if self.attention else None


class Mlgtm(Backbone):
    def __init__(self, settings: MlgtmSettings) -> None:
        super().__init__()
        self.stages = nn.ModuleList(Stage(settings, n) for n in range(len(settings.points)))
        self.first_pooled = 0 if settings.multi_scale else -1
        self.pooled_width = sum(settings.widths[self.first_pooled :])

    def scales(self, points: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The points and features of each scale, finest first."""
        scales, features, graph = [], points, None
        points = coordinates(features)
        for stage in self.stages:
            points, features, graph = stage(points, features, graph)
            scales.append((points, features))
        return scales

    def pool(self, scales: list[tuple[Tensor, Tensor]]) -> Tensor:
        return torch.cat([max_over_rows(x) for _, x in scales[self.first_pooled :]], 1)

    def forward(self, points: Tensor) -> Tensor:
        return self.pool(self.scales(points))


class MlgtmSegmenter(nn.Module):
    """Climbs back up the scales with skip connections, beside a global vector."""

    def __init__(self, settings: MlgtmSettings, categories: int, parts: int) -> None:
        super().__init__()
        self.categories = categories
        self.backbone = Mlgtm(settings)
        widths = [settings.widths[-1], *settings.part_widths]
        self.ups = nn.ModuleList(
            dense_stack([below + skip, width, width])
            for below, skip, width in zip(widths, settings.widths[-2::-1], widths[1:])
        )
        self.overall = Dense(self.backbone.pooled_width, 256)
        self.category = Dense(categories, 64)
        self.join = Dense(256 + 64 + widths[-1], widths[-1])
        self.dropout = Dropout(settings.dropout)
        self.part_output = Linear(widths[-1], parts)

    def forward(self, points: Tensor, category: Tensor) -> Tensor:
        scales = self.backbone.scales(points)
        sources, x = scales[-1]
        for up, (targets, skip) in zip(self.ups, scales[-2::-1]):
            x = on_interpolated(up, x, (sources, targets), skip, own_first=False)
            sources = targets
        named = self.category(F.one_hot(category, self.categories).to(points.dtype))
        x = on_joined(self.join, torch.cat((self.overall(self.backbone.pool(scales)), named), 1), x)
        logits = self.part_output(self.dropout(x))
        if sources.shape[1] == points.shape[1]:
            return logits
        return interpolate(logits, sources, coordinates(points))
