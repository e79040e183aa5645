"""Pictures of point clouds, drawn with numpy alone so that no display or GPU is needed.

Each point becomes a small disc in the plane of its neighbours. Discs at nearly the same depth blend
their normals (surface splatting, Zwicker et al. 2001), so a sparse cloud reads as a lit solid.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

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
LIGHT = np.array([-0.42, 0.57, 0.71], np.float32)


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
    kept = kept[np.unique(cloud[kept], axis=0, return_index=True)[1]]  # copies would shrink discs
    cloud, paint = cloud[kept] - cloud[kept[0]], paint[kept].astype(np.float32)
    normals, radii = _discs(cloud)

    # x to the right, y up and z towards the eye, from the middle of the frame.
    cameras = [_camera(*view).T for view in views]
    turned = np.stack([cloud @ camera for camera in cameras])
    turned -= (turned.min(1, keepdims=True) + turned.max(1, keepdims=True)) / 2
    scale = size * (0.5 - MARGIN) / (np.abs(turned[..., :2]).max() + np.median(radii) or 1.0)
    radii = np.clip(radii * scale, 1.2, 1.2 + size * 0.05).astype(np.float32)
    return np.hstack(
        [
            _draw(each.astype(np.float32), (normals @ camera).astype("f4"), radii, paint, size)
            for each, camera in zip(turned * scale, cameras)
        ]
    )


def _draw(
    cloud: np.ndarray, normals: np.ndarray, radii: np.ndarray, paint: np.ndarray, size: int
) -> np.ndarray:
    normals = np.where(normals[:, 2:] < 0, -normals, normals)
    owner, pixel, depth, weight = _splats(cloud, normals, radii, size)
    cover = np.bincount(pixel, weight, size * size)
    front = np.full(size * size, -np.inf, np.float32)
    np.maximum.at(front, pixel, depth)
    seen = depth > front[pixel] - radii[owner]
    owner, pixel, weight, drawn = owner[seen], pixel[seen], weight[seen], np.flatnonzero(cover)

    def summed(values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(pixel, weight * v[owner])[drawn] for v in values.T])

    normal, colour = summed(normals), summed(paint) / np.bincount(pixel, weight)[drawn]
    normal /= np.maximum(np.linalg.norm(normal, axis=0), 1e-30)
    light = 0.42 + 0.5 * np.maximum(LIGHT @ normal, 0) + 0.2 * normal[2]
    light *= _openness(front.reshape(size, size), float(np.median(radii))).ravel()[drawn]
    opacity = np.minimum(cover[drawn] * 16, 1)  # a disc's rim fades, which smooths the outline
    picture = np.full((size * size, 3), 255, np.uint8)
    picture[drawn] = (opacity * np.minimum(colour * light, 255) + (1 - opacity) * 255).round().T
    return picture.reshape(size, size, 3)


def _camera(azimuth: float, elevation: float) -> np.ndarray:
    """Rows are the directions right, up and towards the eye."""
    around, above = np.radians([azimuth, elevation])
    right = np.array([np.cos(around), 0, -np.sin(around)])
    eye = np.array([np.sin(around) * np.cos(above), np.sin(above), np.cos(around) * np.cos(above)])
    return np.stack([right, np.cross(eye, right), eye])


def _discs(cloud: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's normal, of either sign, and a radius that closes the gaps around it."""
    from scipy.spatial import KDTree

    distances, near = KDTree(cloud).query(cloud, np.arange(min(NEIGHBOURS, len(cloud))) + 1)
    spread = cloud[near] - cloud[near].mean(1, keepdims=True)
    normals = np.linalg.eigh(spread.transpose(0, 2, 1) @ spread)[1][:, :, 0]
    reach = np.minimum(distances[:, -1], 1.3 * np.median(distances[:, -1]))  # strays stay small
    return normals, 0.8 * reach


def _splats(
    cloud: np.ndarray, normals: np.ndarray, radii: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The point, pixel, depth and weight of every pixel that a disc covers."""
    reach = int(np.ceil(radii.max()))
    across, down = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).astype("f4")
    x, y = size / 2 + cloud[:, :1], size / 2 - cloud[:, 1:2]
    column, row = np.floor(x) + across, np.floor(y) + down
    right, up = column + 0.5 - x, y - row - 0.5
    # A disc seen edge on keeps some width, or a thin wall would vanish.
    slope = normals[:, :2] / np.maximum(normals[:, 2:], 0.45)
    rise = -(slope[:, :1] * right + slope[:, 1:] * up)
    weight = 1 - (right**2 + up**2 + rise**2) / radii[:, None] ** 2
    inside = (weight > 0) & (column >= 0) & (column < size) & (row >= 0) & (row < size)
    owner = np.nonzero(inside)[0]
    pixel = row[inside].astype(np.intp) * size + column[inside].astype(np.intp)
    return owner, pixel, cloud[owner, 2] + rise[inside], weight[inside] ** 2


def _openness(front: np.ndarray, radius: float) -> np.ndarray:
    """1 in the open, and less just behind a nearer surface, so that overlaps stand apart."""
    size, step = len(front), max(2, round(radius / 2))
    padded, here = np.pad(front, step, constant_values=-np.inf), np.nan_to_num(front, neginf=0)
    corners = (0, step, 2 * step)
    hidden = sum(
        np.clip((padded[i : i + size, j : j + size] - here) / (4 * step) - 0.4, 0, 1)
        for i in corners
        for j in corners
    )
    return np.maximum(1 - 0.09 * np.asarray(hidden), 0.55)
