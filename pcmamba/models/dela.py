"""DeLA (Chen et al., 2023): geometry is encoded once a stage, and then only features are pooled.

No step has a product on an edge. docs/papers.md lists where it differs from the paper.
"""

import math
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, model_validator
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.models.base import Architecture, Backbone, Depth, Neighbours, Rate, Size
from pcmamba.models.fusable import BatchNorm, Linear
from pcmamba.models.layers import (
    Dense,
    add_branch,
    coordinates,
    farthest_point_sample,
    neighbourhood,
)

LAST_WEIGHT = 0.003  # of the offset loss, which falls from 1 over the training


class DelaSettings(Architecture):
    architecture: Literal["dela"] = "dela"
    points: list[Size] = Field([1024, 256, 64], min_length=1, max_length=8)
    widths: list[Size] = [96, 192, 384]
    neighbours: Neighbours = 24
    depth: Depth = 4  # pooling steps in a stage
    edge_width: int = Field(
        64, ge=4, le=1024
    )  # of the first stage's offset encoder; later ones have half
    pooled: Size = 2048
    drop_path: Rate = 0.1  # in the last step; it rises from 0
    offset_loss: NonNegativeFloat = 1.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.points) != len(self.widths):
            raise ValueError("give points and widths for each stage")
        return self

    def backbone(self) -> Dela:
        return Dela(self)


class Normed(nn.Module):
    """Batch norm over all the points. A gain of 0 lets a residual branch start as nothing."""

    def __init__(self, width: int, gain: float) -> None:
        super().__init__()
        self.norm = BatchNorm(width)
        nn.init.constant_(self.norm.weight, gain)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x.flatten(0, 1)).view(x.shape)


class Pooling(nn.Module):
    """BN(max_j g_j - g_i), with g = W f."""

    def __init__(self, inputs: int, width: int, gain: float = 0.0) -> None:
        super().__init__()
        self.linear, self.normed = Linear(inputs, width, bias=False), Normed(width, gain)

    def forward(self, x: Tensor, neighbours: Tensor, rows: Tensor | None = None) -> Tensor:
        """With `rows`, for those points alone."""
        g = self.linear(x)
        own = g if rows is None else ops.gather(g, rows)
        return self.normed(ops.neighbour_max(g, neighbours) - own)


def _mlp(width: int, gain: float) -> nn.Sequential:
    narrowing = Linear(2 * width, width, bias=False)
    return nn.Sequential(Dense(width, 2 * width), narrowing, Normed(width, gain))


class Stage(nn.Module):
    def __init__(self, settings: DelaSettings, number: int) -> None:
        super().__init__()
        width, depth = settings.widths[number], settings.depth
        self.count, self.k = settings.points[number], settings.neighbours
        edge = settings.edge_width // 2 if number else settings.edge_width
        # In the first stage an edge also has its neighbour's height, normal and colour.
        inputs = 3 if number else settings.channels + 1
        self.edges = nn.ModuleList((Dense(inputs, edge // 2), Dense(edge // 2, edge)))
        self.lift = nn.Sequential(Linear(edge, width, bias=False), Normed(width, 0.8))
        if number:
            before = settings.widths[number - 1]
            self.skip = nn.Sequential(Linear(before, width, bias=False), Normed(width, 0.3))
            self.down = Pooling(before, width, 0.3)
        self.first_mlp = _mlp(width, 0.2)
        self.poolings = nn.ModuleList(Pooling(width, width) for _ in range(depth))
        self.mlps = nn.ModuleList(_mlp(width, 0.0) for _ in range(depth // 2))
        steps = max(depth * len(settings.widths) - 1, 1)
        self.drops = [settings.drop_path * (number * depth + n) / steps for n in range(depth)]
        self.to_offset = nn.Sequential(Dense(width, 32), Linear(32, 3, bias=False))

    def forward(
        self, sources: Tensor, features: Tensor, graph: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The previous stage's points, features and graph -> this stage's, and its offsets."""
        rows = None
        if self.count < sources.shape[1]:
            rows = farthest_point_sample(sources, self.count)
        points = sources if rows is None else ops.gather(sources, rows)
        neighbours, offsets = neighbourhood(points, points, self.k)
        if graph is not None:
            own = features if rows is None else ops.gather(features, rows)
            graph = graph if rows is None else ops.gather(graph, rows)
            x = self._encoded(offsets) + self.skip(own) + self.down(features, graph, rows)
        else:  # the first stage looks at every point of the cloud
            near, to_near = neighbours, offsets
            if rows is not None:
                near, to_near = neighbourhood(points, sources, self.k)
            gain = math.sqrt(sources.shape[1] / self.k)  # offsets become as large as heights
            x = self._encoded(torch.cat((to_near * gain, ops.gather(features, near)), 3))

        x = x + self.first_mlp(x)
        for step, (pooling, drop) in enumerate(zip(self.poolings, self.drops)):
            x = add_branch(x, pooling(x, neighbours), drop, self.training)
            if step % 2:
                x = add_branch(x, self.mlps[step // 2](x), drop, self.training)
        return points, x, neighbours, offsets

    def _encoded(self, edges: Tensor) -> Tensor:
        first, second = self.edges
        return self.lift(second(first(edges), pool=True))

    def offset_error(self, x: Tensor, neighbours: Tensor, offsets: Tensor) -> Tensor:
        """Features must keep the geometry: their difference should tell a neighbour's offset."""
        one = torch.randint_like(neighbours[:, :, :1], neighbours.shape[2])
        true = offsets.take_along_dim(one[..., None], 2)[:, :, 0]
        predicted = self.to_offset(ops.gather_neighbours(x, neighbours.gather(2, one))[:, :, 0] - x)
        return F.mse_loss(predicted.float(), true / (true.std() + 1e-6))


class Dela(Backbone):
    def __init__(self, settings: DelaSettings) -> None:
        super().__init__()
        self.offset_loss, self.pooled_width = settings.offset_loss, settings.pooled
        self.stages = nn.ModuleList(Stage(settings, n) for n in range(len(settings.points)))
        self.normed = Normed(settings.widths[-1], 1.0)
        self.wide = Dense(settings.widths[-1], settings.pooled)

    def forward(self, clouds: Tensor) -> Tensor:
        points, graph = coordinates(clouds), None
        heights = points[..., 1:2] - points[..., 1:2].amin(1, keepdim=True)
        x, errors = torch.cat((heights, clouds[..., 3:]), 2), []
        for stage in self.stages:
            points, x, graph, offsets = stage(points, x, graph)
            if self.training:
                errors.append(stage.offset_error(x, graph, offsets))  # type: ignore[operator]
        self.penalty = self.offset_loss * torch.stack(errors).mean() if errors else None
        return self.wide(self.normed(x), pool=True)

    def penalty_weight(self, progress: float | Tensor) -> float | Tensor:
        return LAST_WEIGHT**progress
