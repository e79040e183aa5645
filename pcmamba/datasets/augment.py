"""Augmentation of a whole batch at once, on the device that holds it."""

import math
from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, field_validator
from torch import Tensor

from pcmamba import ops
from pcmamba.records import Record
from pcmamba.scans.attributes import NORMALS, Attribute

# Principal axes have no sign: these half turns give the four frames that fit equally well.
TURNS = ((1.0, 1.0, 1.0), (1.0, -1.0, -1.0), (-1.0, 1.0, -1.0), (-1.0, -1.0, 1.0))
WAVENUMBER = 3  # radians in a radius of the cloud
THINNEST = 1 / 8  # of its points stay in a thinned cloud
AXIS_DOUBT = 0.08  # how far another scan of a piece may move its second moments


class Augmentation(Record):
    scale: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    per_axis: bool = True
    shift: float = Field(0.0, ge=0)
    spin: bool = False  # about the up axis
    turn: float = Field(0.0, ge=0, le=1)  # the share that is spun by whole right angles
    mirror: bool = False
    jitter: float = Field(0.0, ge=0)  # each cloud's noise has a deviation from 0 up to this
    warp: float = Field(0.0, ge=0)  # likewise, the height of long waves that bend the cloud

    @field_validator("scale")
    @classmethod
    def _least_first(cls, scale: tuple[float, float]) -> tuple[float, float]:
        if scale[0] > scale[1]:
            raise ValueError(f"give the smaller factor first: [{scale[1]:g},{scale[0]:g}]")
        return scale


def random_subset(batch: int, pool: int, count: int, device: torch.device) -> Tensor:
    """(batch, count) indices below `pool`, in random order."""
    if device.type == "cpu":  # where shuffling takes a fraction of the time of sorting
        return torch.stack([torch.randperm(pool)[:count] for _ in range(batch)])
    return torch.rand(batch, pool, device=device).argsort()[:, :count]


def thinned_rows(batch: int, n: int, share: float, device: torch.device) -> Tensor:
    """(batch, n) indices. In `share` of the clouds they are the first few, over and over."""
    chance, depth = torch.rand(2, batch, 1, device=device)
    kept = torch.where(chance < share, n * THINNEST**depth, n).long().clamp(min=1)
    return torch.arange(n, device=device) % kept


def turn_signs(inputs: Sequence[Attribute]) -> list[tuple[float, ...]]:
    """What each of TURNS multiplies a cloud's channels by."""
    vectors = 2 if "normals" in inputs else 1
    return [turn * vectors + (1.0, 1.0, 1.0) * ("colours" in inputs) for turn in TURNS]


def augment(
    clouds: Tensor,
    settings: Augmentation,
    principal: bool = False,
    inputs: Sequence[Attribute] = (),
) -> Tensor:
    """(batch, n, channels), +y up; or, with `principal`, along its principal axes and kept so.

    Normals stay at right angles to the surface, and colours as they are.
    """
    n, has_normals = clouds.shape[1], "normals" in inputs
    normals = clouds[..., NORMALS] if has_normals else clouds[:, :0, :3]
    points, normals = _deformed(clouds[..., :3], normals, settings)
    vectors = torch.cat((points, normals), 1) if has_normals else points  # they turn alike
    if principal:
        vectors = _another_principal_frame(vectors, n, settings.mirror)
        points = vectors[:, :n] / vectors[:, :n].norm(dim=2, keepdim=True).amax(1, keepdim=True)
    else:
        vectors = _turned(vectors, settings)
        points = vectors[:, :n] + _uniform(points, -settings.shift, settings.shift, 1, 3)
    if has_normals:
        points = torch.cat((points, F.normalize(vectors[:, n:], dim=2)), 2)
    return torch.cat((points, clouds[..., -3:]), 2) if "colours" in inputs else points


def _uniform(batch: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """Numbers of `shape` for each cloud."""
    return batch.new_empty(len(batch), *shape).uniform_(low, high)


def _deformed(points: Tensor, normals: Tensor, settings: Augmentation) -> tuple[Tensor, Tensor]:
    """A normal goes through the inverse transpose of the map; for the warp, to first order."""
    uniform = partial(_uniform, points)
    scale = uniform(*settings.scale, 1, 3 if settings.per_axis else 1)
    points, normals = points * scale, normals / scale
    if settings.warp:
        wavenumbers = uniform(-WAVENUMBER, WAVENUMBER, 3, 3)
        phases = points @ wavenumbers + uniform(0, math.tau, 1, 3)
        directions, height = uniform(-1, 1, 3, 3), uniform(0, settings.warp, 1, 1)
        points = points + phases.sin() @ directions * height
        if normals.numel():
            normals = normals - (normals @ directions.mT * phases.cos()) @ wavenumbers.mT * height
    if settings.jitter:
        points = points + torch.randn_like(points) * uniform(0, settings.jitter, 1, 1)
    return points, normals


def _turned(vectors: Tensor, settings: Augmentation) -> Tensor:
    uniform = partial(_uniform, vectors)
    if settings.mirror:
        vectors[:, :, 0] *= uniform(-1, 1, 1).sign()
    if settings.turn:
        quarters = uniform(0, 4).floor() * (uniform(0, 1) < settings.turn)
        vectors = rotated(vectors, 2, 0, quarters * (math.pi / 2))
    if settings.spin:
        vectors = rotated(vectors, 2, 0, uniform(0, 2 * math.pi))
    return vectors


def rsmix(points: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """RSMix (Lee et al., 2021): in `share` of the clouds, the previous cloud replaces a ball.

    The ball is around the first point, and holds up to half of them. Also returns that fraction.
    """
    batch, n, channels = points.shape
    first = F.pad(points[:, :1, :3], (0, channels - 3))
    offsets = points - first
    offsets = ops.gather(offsets, offsets[..., :3].square().sum(2).argsort())
    size, chance = torch.rand(2, batch, 1, device=points.device)
    replaced = (torch.arange(n, device=points.device) < size * n / 2) & (chance < share)
    mixed = torch.where(replaced[..., None], offsets.roll(1, 0), offsets) + first
    return mixed, replaced.float().mean(1)


def rotated(points: Tensor, first: int, second: int, angle: Tensor) -> Tensor:
    """Turn each cloud by its angle, from axis `first` towards axis `second`."""
    axes = list(points.unbind(2))
    a, b, cos, sin = axes[first], axes[second], angle.cos()[:, None], angle.sin()[:, None]
    axes[first], axes[second] = cos * a - sin * b, sin * a + cos * b
    return torch.stack(axes, 2)


def _another_principal_frame(vectors: Tensor, n: int, mirror: bool) -> Tensor:
    """The frame that a second scan might get: the closer two moments, the freer their axes.

    The first `n` vectors are the points.
    """
    batch, device = len(vectors), vectors.device
    for first, second in ((0, 1), (1, 2), (0, 2)):  # one Jacobi sweep on disturbed moments
        a, b = vectors[:, :n, first], vectors[:, :n, second]
        aa, bb, ab = (a * a).mean(1), (b * b).mean(1), (a * b).mean(1)
        doubt = torch.randn(2, batch, device=device) * AXIS_DOUBT * (aa * bb).sqrt()
        angle = torch.atan2(2 * ab + doubt[0], aa - bb + doubt[1]) / 2
        vectors = rotated(vectors, first, second, -angle)
    signs = torch.randint(2, (batch, 1, 3), device=device) * 2 - 1
    if not mirror:
        signs[:, :, 2] = signs[:, :, 0] * signs[:, :, 1]
    return vectors * signs
