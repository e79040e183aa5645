"""Pictures of point clouds, drawn on the CPU so that no display or GPU is needed."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from pcmamba.ops.process import one_thread
from pcmamba.report.splatting import splat
from pcmamba.scans.kernels import local_planes
from pcmamba.scans.sampling import first_copies, lengths, nearest_in

CLAY = (205, 140, 100)
# Neighbouring entries differ in lightness too, which helps in print and with colour blindness.
PALETTE = np.array(
    [
        *[(62, 120, 190), (240, 150, 50), (70, 165, 110), (205, 70, 70), (150, 110, 195)],
        *[(235, 205, 80), (90, 195, 210), (230, 135, 180), (140, 100, 75), (160, 200, 90)],
        *[(45, 70, 125), (165, 170, 180)],
    ],
    np.uint8,
)
MOST_POINTS = 16384
NEIGHBOURS = 10
MARGIN = 0.04


def colours_of(labels: ArrayLike) -> np.ndarray:
    """(n, 3) colours for (n,) integer labels, such as parts or groups."""
    return PALETTE[np.asarray(labels) % len(PALETTE)]


def render(
    points: ArrayLike,
    colours: ArrayLike | None = None,
    size: int = 256,
    view: tuple[float, float] = (35.0, 20.0),
) -> np.ndarray:
    """A (size, size, 3) uint8 picture of (n, 3) points on white, fitted to the frame.

    `colours` are (n, 3) from 0 to 255. `view` is (azimuth, elevation) in degrees with +y up;
    (0, 0) looks from +z.
    """
    return render_views(points, [view], colours, size)


def render_views(
    points: ArrayLike,
    views: Sequence[tuple[float, float]],
    colours: ArrayLike | None = None,
    size: int = 256,
) -> np.ndarray:
    """(size, views * size, 3): a `render` from each view, side by side and to one scale."""
    cloud = np.asarray(points, np.float64)
    paint = np.broadcast_to(np.asarray(CLAY if colours is None else colours), cloud.shape)
    kept = np.random.default_rng(0).choice(len(cloud), min(len(cloud), MOST_POINTS), replace=False)
    kept = kept[first_copies(cloud[kept]) == np.arange(len(kept))]  # copies would shrink discs
    cloud, paint = cloud[kept] - cloud[kept[0]], paint[kept].astype(np.float32)
    normals, radii = discs(cloud)

    # x to the right, y up and z towards the eye, from the middle of the frame.
    cameras = np.stack([_camera(*view) for view in views])
    turned = cameras @ cloud.T  # (views, 3, points)
    turned -= (turned.min(2, keepdims=True) + turned.max(2, keepdims=True)) / 2
    scale = size * (0.5 - MARGIN) / (np.abs(turned[:, :2]).max() + np.median(radii) or 1.0)
    radii = np.clip(radii * scale, 1.2, 1.2 + size * 0.05)
    facing = cameras @ normals.T
    return np.hstack([splat(*view, radii, paint, size) for view in zip(turned * scale, facing)])


def as_jpeg(picture: np.ndarray, quality: int = 70) -> bytes:
    from PIL import Image

    Image.fromarray(picture).save(data := io.BytesIO(), "jpeg", quality=quality, optimize=True)
    return data.getvalue()


def _camera(azimuth: float, elevation: float) -> np.ndarray:
    """Rows are the directions right, up and towards the eye."""
    around, above = np.radians([azimuth, elevation])
    right = np.array([np.cos(around), 0, -np.sin(around)])
    eye = np.array([np.sin(around) * np.cos(above), np.sin(above), np.cos(around) * np.cos(above)])
    return np.stack([right, np.cross(eye, right), eye])


def discs(cloud: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's normal, of either sign, and a radius that closes the gaps around it."""
    with one_thread():
        near = nearest_in(cloud, cloud, min(NEIGHBOURS, len(cloud)))
    reach = lengths(cloud.take(near[:, -1], axis=0) - cloud)
    usual = np.minimum(reach[near].mean(1), 2 * np.median(reach))  # strays stay small
    return local_planes(cloud, near)[0], 0.8 * np.minimum(reach, 1.3 * usual)
