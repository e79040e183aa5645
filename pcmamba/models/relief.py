"""MLGTM with a finer look at the surface, and a label for each place that it looks at.

A relief branch describes the surface by angles and distances, so that a curl or a fold is learnt
once and not in every pose. It feeds MLGTM's first three scales. A decoder then says what each
place is, and the head hears most of those on the worked face.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.models.base import PointClassifier, Size
from pcmamba.models.fusable import BatchNorm, Linear
from pcmamba.models.layers import (
    Dense,
    LocalStep,
    coordinates,
    farthest_point_sample,
    interpolate,
    max_over_rows,
    on_joined,
)
from pcmamba.models.local_shape import PATCH_FEATURES, PLACE_FEATURES, LocalShape, local_shape
from pcmamba.models.mlgtm import Mlgtm, MlgtmSettings
from pcmamba.models.point_labels import OTHER, POINT_LABELS
from pcmamba.ops.surface import PAIR_FEATURES, pair_features

RELIEF_LAYERS = "relief", "feeds", "decoder", "place_output", "evidence"  # beyond MLGTM's
PATCH_WIDTH = 16


class ReliefSettings(MlgtmSettings):
    architecture: Literal["mlgtm-relief"] = "mlgtm-relief"  # type: ignore[assignment]
    labels_points: ClassVar[bool] = True
    places: Size = 512
    relief_widths: tuple[Size, Size, Size] = (48, 80, 128)  # at `places`, and scales 1 and 3

    @property
    def coarse_scale(self) -> int:
        """The relief branch ends beside MLGTM's third scale, or its last if it has fewer."""
        return min(2, len(self.points) - 1)

    def backbone(self) -> ReliefMlgtm:
        return ReliefMlgtm(self)

    def segmenter(self, categories: int, parts: int) -> None:  # type: ignore[override]
        return None

    def classifier(self, classes: int) -> LabellingClassifier:
        return LabellingClassifier(self, classes)


@dataclass(frozen=True)
class PlaceLabels:
    rows: Tensor  # (batch, places), indices of the cloud's points
    logits: Tensor  # (batch, places, POINT_LABELS)


class PairConv(nn.Module):
    """relu(norm(W_a f_i + max_j (W_b f_j + W_c pair_ij))), for the first `count` places."""

    def __init__(self, inputs: int, width: int, k: int) -> None:
        super().__init__()
        self.k = k
        self.own = Linear(inputs, width, bias=False)
        self.other = Linear(inputs, width, bias=False)
        self.pair = nn.Parameter(torch.randn(PAIR_FEATURES, width) * PAIR_FEATURES**-0.5)
        self.norm = BatchNorm(width)

    def forward(self, x: Tensor, shape: LocalShape, count: int) -> tuple[Tensor, Tensor]:
        """The new features, and the neighbours that they came from."""
        sources = shape.places[:, : x.shape[1]]
        neighbours = ops.nearest_neighbours(sources[:, :count], sources, min(self.k, x.shape[1]))
        pairs = pair_features(shape.places, shape.planes, neighbours)
        around = ops.pair_max(self.other(x), pairs, self.pair, neighbours)
        return ops.norm_relu(self.own(x[:, :count]) + around, self.norm), neighbours


class Relief(nn.Module):
    """Features at three scales, each on a prefix of the places."""

    def __init__(self, settings: ReliefSettings) -> None:
        super().__init__()
        fine, middle, coarse = settings.relief_widths
        self.counts = settings.points[0], min(settings.points[: settings.coarse_scale + 1])
        self.patch = nn.Parameter(torch.randn(PATCH_FEATURES, PATCH_WIDTH))
        self.place = Dense(PATCH_WIDTH + PLACE_FEATURES, fine)
        self.first = PairConv(fine, fine, 10)
        self.first_step = LocalStep(fine)
        self.convs = nn.ModuleList((PairConv(fine, middle, 16), PairConv(middle, coarse, 16)))
        self.steps = nn.ModuleList((LocalStep(middle), LocalStep(coarse)))

    def forward(self, shape: LocalShape) -> list[Tensor]:
        # How far each patch reaches in some directions of (distance, height), which shows its bend.
        nothing = shape.patches.new_zeros(len(shape.patches), 1, PATCH_WIDTH)
        to_nothing = torch.zeros_like(shape.patches[..., 0], dtype=torch.int64)
        reaches = ops.pair_max(nothing, shape.patches, self.patch, to_nothing)
        x = self.place(torch.cat((reaches, shape.features), 2))
        mixed, neighbours = self.first(x, shape, x.shape[1])
        scales = [self.first_step(x + mixed, neighbours)]
        for conv, step, count in zip(self.convs, self.steps, self.counts):
            x = conv(scales[-1], shape, count)[0]
            places = shape.places[:, :count]
            scales.append(step(x, ops.nearest_neighbours(places, places, min(8, x.shape[1]))))
        return scales


class ReliefMlgtm(Mlgtm):
    def __init__(self, settings: ReliefSettings) -> None:
        super().__init__(settings)
        self.places, self.coarse_scale = settings.places, settings.coarse_scale
        widths, (fine, middle, coarse) = settings.widths, settings.relief_widths
        self.relief = Relief(settings)
        self.feeds = nn.ModuleList(
            Linear(inputs + 3, width, bias=False)
            for inputs, width in zip([middle] * self.coarse_scale + [coarse], widths)
        )
        self.decoder: Any = nn.ModuleList(
            (
                Dense(self.pooled_width + widths[self.coarse_scale] + coarse, middle),
                Dense(middle + widths[0] + middle, fine),
                Dense(fine + fine, fine),
            )
        )
        self.place_output = Linear(fine, len(POINT_LABELS))
        self.evidence = Linear(fine + coarse, self.pooled_width, bias=False)

    def forward(self, points: Tensor) -> Tensor:
        return self.describe(points)[0]

    def describe(self, clouds: Tensor) -> tuple[Tensor, PlaceLabels]:
        """The cloud's features, and what each place is."""
        points = coordinates(clouds)
        rows = farthest_point_sample(points, self.places)
        inputs = ops.gather(clouds, rows)
        places = coordinates(inputs)
        with torch.no_grad(), ops.full_precision(points):
            shape = local_shape(points, places)
        fine, middle, coarse = self.relief(shape)
        scales = self._fed_scales(inputs, shape.normals, [middle] * self.coarse_scale + [coarse])
        pooled = self.pool(scales)

        (middle_places, first), (coarse_places, third) = scales[0], scales[self.coarse_scale]
        x = on_joined(self.decoder[0], pooled, torch.cat((third, coarse), 2))
        x = interpolate(x, coarse_places, middle_places)
        x = self.decoder[1](torch.cat((x, first, middle), 2))
        x = interpolate(x, middle_places, places)
        x = self.decoder[2](torch.cat((x, fine), 2))
        logits = self.place_output(x)

        worked = logits.detach().float().softmax(2)[..., :OTHER].sum(2, keepdim=True) + 0.01
        on_worked_face = (x * (worked / worked.sum(1, keepdim=True)).to(x.dtype)).sum(1)
        evidence = self.evidence(torch.cat((on_worked_face, max_over_rows(coarse)), 1))
        return pooled + evidence, PlaceLabels(rows, logits)

    def _fed_scales(
        self, inputs: Tensor, normals: Tensor, relief: list[Tensor]
    ) -> list[tuple[Tensor, Tensor]]:
        """The farthest points of the places are their first ones, so each scale is a prefix."""
        points, x, graph, scales = coordinates(inputs), inputs, None, []
        for number, stage in enumerate(self.stages):
            points, x, graph = stage(points, x, graph)
            if number < len(relief):
                features = relief[number][:, : points.shape[1]]
                facing = normals[:, : points.shape[1]].to(features.dtype)
                x = x + self.feeds[number](torch.cat((features, facing), 2))
            scales.append((points, x))
        return scales


class LabellingClassifier(PointClassifier):
    """A classifier that can also give its places' labels."""

    backbone: ReliefMlgtm

    def forward(self, points: Tensor, with_places: bool = False) -> Any:
        """The logits; `with_places`, also the `PlaceLabels`."""
        pooled, places = self.backbone.describe(points)
        logits = self.output(self.head(pooled))
        return (logits, places) if with_places else logits
