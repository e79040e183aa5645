"""Find the table, tray or turntable that pieces lie on.

It is a true plane, thin, with things on one side that leave much of it bare. A flat sherd has
nothing on it, a relief's ground is no true plane, and a mount is covered by what it carries.
"""

from dataclasses import dataclass

import numpy as np

from pcmamba.scans.frame import principal_axes
from pcmamba.scans.sampling import lengths
from pcmamba.scans.survey import Survey

SEEDS = 64
LEAST_SHARE = 0.08  # of the points
ALIGNED = np.cos(np.radians(25))
# These are shares of the plane's width.
NEAR_PLANE = 0.01
LEAST_TOLERANCE = 0.002
MOST_TOLERANCE = 0.02
THICKEST = 0.25
# These are shares of the area inside the plane's outline.
LEAST_BARE = 0.4
MOST_MISSING = 0.25

INSIDE = 0.96  # of the way to the outline; a rim lies beyond
MOST_OVERHANG = 0.2  # of what lies on the plane
SECTORS = 180
ANGLES = (np.arange(SECTORS) + 0.5) * (2 * np.pi / SECTORS) - np.pi


@dataclass(frozen=True)
class Plane:
    centre: np.ndarray
    axes: np.ndarray  # (3, 3); the last column is the normal
    tolerance: float  # its own points lie within this
    width: float
    share: float  # of the points that it was found in

    def local(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self.axes


@dataclass(frozen=True)
class Outline:
    """A convex outline in a plane, as its distance from a middle point in each direction."""

    middle: np.ndarray
    radii: np.ndarray  # (SECTORS,)

    @classmethod
    def around(cls, flat: np.ndarray) -> "Outline":
        flat = flat[:: 1 + len(flat) // 10_000, :2]
        middle = (flat.min(0) + flat.max(0)) / 2
        tangents = ((flat - middle) @ np.stack([np.cos(ANGLES), np.sin(ANGLES)])).max(0)
        cosines = np.maximum(np.cos(ANGLES[:, None] - ANGLES), 1e-9)
        return cls(middle, (np.maximum(tangents, 1e-30) / cosines).min(1))

    def polar(self, local: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's sector, and how far out it is: 1 on the outline."""
        x, y = local[:, 0] - self.middle[0], local[:, 1] - self.middle[1]
        sectors = ((np.arctan2(y, x) + np.pi) * (SECTORS / (2 * np.pi))).astype(int) % SECTORS
        return sectors, np.sqrt(x * x + y * y) / self.radii[sectors]


@dataclass(frozen=True)
class Support:
    plane: Plane  # its top, with the normal pointing up
    outline: Outline
    rim: float  # the height of a tray's rim, else 0

    @property
    def name(self) -> str:
        if self.rim:
            return "tray"
        is_round = self.outline.radii.max() < 1.15 * self.outline.radii.min()
        return "turntable" if is_round else "table"

    def holds(self, points: np.ndarray) -> np.ndarray:
        """A mask of the points that belong to it, or lie below it."""
        local = self.plane.local(points)
        own = local[:, 2] <= self.plane.tolerance
        low = np.flatnonzero(~own & (local[:, 2] <= self.rim))
        own[low] = self.outline.polar(local[low])[1] > INSIDE
        return own


def largest_plane(survey: Survey, kept: np.ndarray) -> Plane | None:
    """The plane that most `kept` points lie in. A coarse survey's normals feel noise the least."""
    points, normals = survey.points[kept], survey.normals[kept]
    points = points - (origin := points.mean(0))
    tolerance = 2 * NEAR_PLANE * np.sqrt(np.mean(lengths(points) ** 2))
    seeds = np.linspace(0, len(points) - 1, SEEDS).astype(int)
    heights = normals[seeds] @ points.T - (normals[seeds] * points[seeds]).sum(1, keepdims=True)
    near = np.abs(heights) < tolerance
    best = near.sum(1).argmax()
    own = near[best] & (np.abs(normals @ normals[seeds[best]]) > ALIGNED)
    for _ in range(5):
        if own.mean() < LEAST_SHARE / 2 or own.sum() < 10:
            return None
        centre = points[own].mean(0)
        axes = principal_axes(points[own] - centre)
        local = (points - centre) @ axes
        width = float(np.ptp(local[own, 1]))
        noise = 1.5 * np.median(np.abs(local[own, 2]))  # a standard deviation
        tolerance = max(3.5 * noise, LEAST_TOLERANCE * width)
        own = (np.abs(local[:, 2]) < tolerance) & (np.abs(normals @ axes[:, 2]) > ALIGNED)
    if own.mean() < LEAST_SHARE or tolerance > MOST_TOLERANCE * width:
        return None
    return Plane(origin + centre, axes, tolerance, width, own.mean())


def support_in(plane: Plane, points: np.ndarray) -> Support | None:
    """The support that `plane` is the top or the underside of, if it is one."""
    sides = [_top(plane, points, up) for up in (1, -1)]
    plane, outline, local = max(sides, key=lambda side: _carried(*side).sum())
    heights, (sectors, out) = local[:, 2], outline.polar(local)
    carried = _carried(plane, outline, local)
    if not carried.any() or np.quantile(heights[carried], 0.95) < 3 * plane.tolerance:
        return None

    below = heights[(heights < -plane.tolerance) & (out < 1.5)]
    if len(below) > len(points) / 10 and -np.quantile(below, 0.1) > THICKEST * plane.width:
        return None
    outside = (heights > plane.tolerance) & (out > INSIDE)
    rim = _rim_height(sectors[outside], heights[outside])
    if rim > 2 * THICKEST * plane.width:
        return None
    if (outside & (heights > rim)).sum() > MOST_OVERHANG * carried.sum():
        return None
    bare, missing = _cover(outline, local[np.abs(heights) < plane.tolerance], local[carried])
    return Support(plane, outline, rim) if bare > LEAST_BARE and missing < MOST_MISSING else None


def _top(plane: Plane, points: np.ndarray, up: int) -> tuple[Plane, Outline, np.ndarray]:
    """A slab's face on one side, its outline, and `points` as seen from it."""
    local = plane.local(points) * (1, 1, up)
    heights = np.sort(local[:, 2])
    ends = [np.searchsorted(heights, heights + side * plane.tolerance) for side in (-1, 1)]
    counts = ends[1] - ends[0]
    own = np.count_nonzero(np.abs(heights) < plane.tolerance)
    levels = heights[(counts > 0.6 * own) & (heights < THICKEST * plane.width)]
    level = 0.0
    if levels.max(initial=0) > 2 * plane.tolerance:
        level = float(np.median(levels[levels > levels[-1] - 2 * plane.tolerance]))
    local[:, 2] -= level
    axes = plane.axes * (1, 1, up)
    top = Plane(plane.centre + level * axes[:, 2], axes, plane.tolerance, plane.width, plane.share)
    face = np.abs(local[:, 2]) <= max(plane.tolerance, np.abs(local[:, 2]).min())
    return top, Outline.around(local[face]), local


def _carried(plane: Plane, outline: Outline, local: np.ndarray) -> np.ndarray:
    return (local[:, 2] > plane.tolerance) & (outline.polar(local)[1] < INSIDE)


def _rim_height(sectors: np.ndarray, heights: np.ndarray) -> float:
    """A little more than the height of a wall that runs nearly all the way round, else 0."""
    highest = np.zeros(SECTORS // 10)
    np.maximum.at(highest, sectors // 10, heights)
    return 1.3 * float(np.median(highest)) if np.mean(highest > 0) > 0.75 else 0.0


def _cover(outline: Outline, face: np.ndarray, carried: np.ndarray) -> tuple[float, float]:
    """The shares of the outline where the plane lies bare, and where there is nothing at all."""
    low, high = face[:, :2].min(0), face[:, :2].max(0)
    side = int(np.clip(np.sqrt(len(face) / 6), 4, 48))
    step = np.maximum(high - low, 1e-30) / side
    middles = low + (np.indices((side, side)).reshape(2, -1).T + 0.5) * step
    inside = outline.polar(middles)[1] < 1

    def occupied(local: np.ndarray) -> np.ndarray:
        column, row = np.clip((local[:, :2] - low) / step, 0, side - 1).astype(int).T
        return np.bincount(column * side + row, minlength=side * side)[inside] > 0

    seen, shaded = occupied(face), occupied(carried)
    return float(np.mean(seen & ~shaded)), float(np.mean(~seen & ~shaded))
