"""What the surface is like around each place, in numbers that no turn of the cloud changes."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pcmamba.models.layers import neighbourhood
from pcmamba.ops.surface import fit_planes

NEIGHBOURS = 14
REACHES = (0.2, 0.5)  # of the two wider surroundings, in radii of the cloud
LANDMARKS = 96  # farthest points that stand for those surroundings
PLACE_FEATURES, PATCH_FEATURES = 9, 3


@dataclass(frozen=True)
class LocalShape:
    places: Tensor  # (batch, places, 3), in farthest-point order
    planes: Tensor  # (batch, places, 8), from `fit_planes`
    normals: Tensor  # (batch, places, 3), outwards; shorter where that side is not clear
    features: Tensor  # (batch, places, PLACE_FEATURES)
    patches: Tensor  # (batch, places, NEIGHBOURS, PATCH_FEATURES): distance and height


def local_shape(points: Tensor, places: Tensor) -> LocalShape:
    """A cloud has no inside, so "outwards" is away from the surface round about."""
    near, far = _from_surroundings(places)
    offsets = neighbourhood(places, points, NEIGHBOURS)[1]
    distances = offsets.norm(dim=3)
    spacing = distances.square().mean((1, 2), keepdim=True).sqrt() + 1e-6
    planes = fit_planes(offsets, F.normalize(near + far, dim=2))
    directions, clear, roughness, middle = planes.split((3, 1, 1, 3), 2)
    normals = directions * clear

    heights = _dot(offsets, 2 * (directions / spacing)[:, :, None])
    patches = torch.stack((distances / spacing - 1, heights * clear, heights.abs()), 3)
    features = [4 * roughness, clear, (10 * spacing).log().expand_as(clear)]
    for vector in middle / spacing, near, far:
        features += [_dot(vector, normals)[..., None], vector.norm(dim=2, keepdim=True)]
    return LocalShape(places, planes, normals, torch.cat(features, 2), patches)


def _from_surroundings(places: Tensor) -> list[Tensor]:
    """From the middle of the surface within each reach to each place, in units of that reach."""
    landmarks = places[:, :LANDMARKS]
    # Squared distances, less a place's own norm, which changes no softmax.
    apart = torch.baddbmm(landmarks.square().sum(2)[:, None], places, landmarks.mT, alpha=-2)
    return [(places - (apart * -(reach**-2)).softmax(2) @ landmarks) / reach for reach in REACHES]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """Several times as fast as a sum over so short an axis."""
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2]
