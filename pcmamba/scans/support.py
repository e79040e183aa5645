"""Find the table, tray or turntable that pieces lie on.

It is a true plane, thin, with things on one side that leave much of it bare. A flat sherd has
nothing on it, a relief's ground is no true plane, and a mount is small for what it carries.
"""

from dataclasses import dataclass, replace

import numpy as np

from pcmamba.scans.frame import principal_axes
from pcmamba.scans.kernels import local_planes
from pcmamba.scans.sampling import lengths, nearest_in

GUESSES = 128  # planes tried of each kind
NEIGHBOURS = 12
VOTERS = 512  # points that choose among them
LEAST_SHARE = 0.08  # of the points
# These are shares of the plane's width.
LEAST_TOLERANCE = 0.002
WARPED_TOLERANCE = 0.008  # beyond this, only noise is an excuse
MOST_TOLERANCE = 0.02
THICKEST = 0.25
RIM_STEP = 0.025
WIDEST_RIM = 0.15  # a wider one is the far side of a solid piece
PLINTH = 0.08  # a block this thick may be a mount
# These are shares of the area inside the plane's outline.
LEAST_BARE = 0.3
MOST_MISSING = 0.25
MOST_OVERHANG = 0.2  # of what lies on the plane
SECTORS = 16  # a rim is seen in nearly all of them
ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)


@dataclass(frozen=True)
class Plane:
    centre: np.ndarray
    axes: np.ndarray  # (3, 3); the last column is the normal
    tolerance: float  # its own points lie within this
    width: float
    share: float  # of the points that it was found in

    def local(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self.axes


class Outline:
    """The convex outline of points in a plane."""

    def __init__(self, local: np.ndarray) -> None:
        flat = local[:: 1 + len(local) // 20_000, :2]
        corners = flat[(np.c_[np.cos(ANGLES), np.sin(ANGLES)] @ flat.T).argmax(1)]
        edges = np.roll(corners, -1, axis=0) - corners
        real = lengths(edges) > 0
        self.inwards = edges[real, ::-1] * (-1, 1) / lengths(edges[real])[:, None]
        self.offsets = (self.inwards * corners[real]).sum(1)
        self.low, self.high = corners.min(0), corners.max(0)
        radii = lengths(corners - (self.low + self.high) / 2)
        self.is_round = real.mean() > 0.6 and radii.max() < 1.15 * radii.min()

    def inset(self, local: np.ndarray) -> np.ndarray:
        """How far inside each point is; negative outside."""
        distances = self.inwards @ local[:, :2].T - self.offsets[:, None]
        return distances.min(0, initial=np.inf)

    def sectors(self, local: np.ndarray) -> np.ndarray:
        x, y = ((local[:, :2] - self.low) / (self.high - self.low) - 0.5).T
        return ((np.arctan2(y, x) / (2 * np.pi) + 0.5) * SECTORS).astype(int) % SECTORS


@dataclass(frozen=True)
class Support:
    plane: Plane  # its top, with the normal pointing up
    outline: Outline
    rim_height: float = 0  # of a tray
    rim_width: float = 0

    @property
    def name(self) -> str:
        if self.rim_height:
            return "tray"
        return "turntable" if self.outline.is_round else "table"

    def holds(self, points: np.ndarray) -> np.ndarray:
        """A mask of the points that belong to it, or lie below it."""
        local = self.plane.local(points)
        own = local[:, 2] <= self.plane.tolerance
        low = np.flatnonzero(~own & (local[:, 2] <= self.rim_height))
        own[low] = self.outline.inset(local[low]) < self.rim_width
        return own


def largest_plane(points: np.ndarray) -> Plane | None:
    """The plane that most of a few thousand points lie in, if any is true enough to be a table."""
    points = points - (origin := points.mean(0))
    # Neighbours show a small plane; three points far apart show a noisy one, or a thin slab's face.
    a, b, c = np.random.default_rng(0).integers(len(points), size=(3, GUESSES))
    nearby = local_planes(points, nearest_in(points, points[a], NEIGHBOURS))[0]
    across = np.cross(points[b] - points[a], points[c] - points[a])
    normals = np.r_[nearby, across / lengths(across)[:, None]]
    offsets = (normals * points[np.r_[a, a]]).sum(1)
    near = 0.007 * np.sqrt(np.mean(lengths(points) ** 2))
    heights = normals @ points[:: 1 + len(points) // (VOTERS + 1)].T - offsets[:, None]
    best = np.count_nonzero(np.abs(heights) < near, axis=1).argmax()
    own = np.abs(points @ normals[best] - offsets[best]) < near
    for _ in range(5):
        if own.sum() < max(10, LEAST_SHARE / 2 * len(own)):
            return None
        centre = points[own].mean(0)
        axes = principal_axes(points[own] - centre)
        local = (points - centre) @ axes
        width = float(np.ptp(local[own, 1]))
        noise = 1.5 * np.median(np.abs(local[own, 2]))  # a standard deviation
        tolerance = max(3.5 * noise, LEAST_TOLERANCE * width)
        if not 0 < tolerance <= MOST_TOLERANCE * width:  # on a curved surface it only grows
            return None
        own = np.abs(local[:, 2]) < tolerance
    if own.mean() < LEAST_SHARE or (tolerance > WARPED_TOLERANCE * width and _is_bent(local[own])):
        return None
    return Plane(origin + centre, axes, tolerance, width, float(own.mean()))


def _is_bent(local: np.ndarray) -> bool:
    """Neighbours leave a plane together where it bends, and each on its own where it is noisy."""
    flat, heights = local * (1, 1, 0), local[:, 2]
    beside = heights[nearest_in(flat, flat, 2)[:, 1]]
    return bool(np.abs(heights - beside).mean() < 0.6 * np.abs(heights).mean())


def support_in(plane: Plane, points: np.ndarray, least_bare: float = LEAST_BARE) -> Support | None:
    """The support that `plane` is the top or the underside of, if it is one."""
    sides = [_top(plane, points, up) for up in (1, -1)]
    support = max(sides, key=lambda side: np.count_nonzero(_carried(side, points)))
    support = _with_rim(support, points)
    if support.rim_width > WIDEST_RIM * plane.width or support.rim_height > plane.width / 2:
        return None
    local, carried = support.plane.local(points), _carried(support, points)
    overhang = np.count_nonzero(~support.holds(points) & ~carried)
    if not carried.any() or overhang > MOST_OVERHANG * carried.sum():
        return None

    load, face = local[carried], local[np.abs(local[:, 2]) <= plane.tolerance]
    clearance = np.quantile(support.outline.inset(load), 0.25) - support.rim_width
    if support.rim_height and clearance < 1.5 * RIM_STEP * plane.width:
        return None  # more of the same wall, as around a fresco's face whose back was not scanned
    height = np.quantile(load[:, 2], 0.95)
    thickness = -np.quantile(local[support.outline.inset(local) > -plane.tolerance, 2], 0.05)
    if thickness > THICKEST * plane.width or height < max(2.5 * plane.tolerance, thickness / 4):
        return None  # a solid piece with a flat side, and at most a bump on that
    is_block = thickness > PLINTH * plane.width and not support.outline.is_round
    fills = np.ptp(load[:, 0]) > 0.85 * np.ptp(face[:, 0])
    if height > (0.8 if is_block else 1.5) * plane.width or (is_block and fills):
        return None  # a mount, which is made to measure
    bare, missing = _cover(support.outline, face, load)
    return support if bare > least_bare and missing < MOST_MISSING else None


def _top(plane: Plane, points: np.ndarray, up: int) -> Support:
    """A slab's outermost face on one side."""
    plane = replace(plane, axes=plane.axes * (1, 1, up))
    heights = np.sort(plane.local(points)[:, 2])
    low, high = (np.searchsorted(heights, heights + side * plane.tolerance) for side in (-1, 1))
    own = np.count_nonzero(np.abs(heights) < plane.tolerance)
    levels = heights[(high - low > 0.6 * own) & (heights < THICKEST * plane.width)]
    if levels.max(initial=0) > 2 * plane.tolerance:
        level = np.median(levels[levels > levels[-1] - 2 * plane.tolerance])
        plane = replace(plane, centre=plane.centre + level * plane.axes[:, 2])
    local = plane.local(points)
    distances = np.abs(local[:, 2])
    return Support(plane, Outline(local[distances <= max(plane.tolerance, distances.min())]))


def _carried(support: Support, points: np.ndarray) -> np.ndarray:
    local = support.plane.local(points)
    above = local[:, 2] > support.plane.tolerance
    return above & (support.outline.inset(local) > support.rim_width)


def _with_rim(support: Support, points: np.ndarray) -> Support:
    """A rim reaches inwards for as long as something stands nearly all the way round."""
    local = support.plane.local(points)
    local = local[local[:, 2] > support.plane.tolerance]
    insets, sectors = support.outline.inset(local), support.outline.sectors(local)
    step = RIM_STEP * support.plane.width
    highest = np.zeros(SECTORS)
    np.maximum.at(highest, sectors[insets < step], local[insets < step, 2])
    if np.mean(highest > 0) <= 0.75:
        return support
    height, width = 1.3 * float(np.median(highest)), step
    for start in step * np.arange(1, WIDEST_RIM / RIM_STEP + 1):
        band = (start <= insets) & (insets < start + step) & (local[:, 2] < height)
        if len(np.unique(sectors[band])) > 0.6 * SECTORS:
            width = start + step
        elif start > 2 * width:  # a thick rim's top may have been missed, but not this much
            break
    return replace(support, rim_height=height, rim_width=width + step / 2)


def _cover(outline: Outline, face: np.ndarray, carried: np.ndarray) -> tuple[float, float]:
    """The shares of the outline where the plane lies bare, and where there is nothing at all."""
    side = int(np.clip(np.sqrt(len(face) / 5), 4, 48))
    step = np.maximum(outline.high - outline.low, 1e-30) / side
    middles = outline.low + (np.indices((side, side)).reshape(2, -1).T + 0.5) * step
    inside = outline.inset(middles) > 0

    def occupied(local: np.ndarray) -> np.ndarray:
        column, row = np.clip((local[:, :2] - outline.low) / step, 0, side - 1).astype(int).T
        return np.bincount(column * side + row, minlength=side * side)[inside] > 0

    seen, shaded = occupied(face), occupied(carried)
    cells = max(len(seen), 1)
    return np.count_nonzero(seen & ~shaded) / cells, np.count_nonzero(~seen & ~shaded) / cells
