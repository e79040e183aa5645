"""Sort a survey's points into pieces, scale bars and crumbs."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from pcmamba.scans.frame import principal_axes
from pcmamba.scans.kernels import components, mutual_components
from pcmamba.scans.sampling import MIN_POINTS, lengths, nearest_in
from pcmamba.scans.survey import Survey

STRAY, SCALE_BAR = -1, -2  # in place of a piece's number
CRUMB = 0.01  # of the largest island's area
CRUMB_ON_SUPPORT = 0.003
CRUMB_REACH = 0.25  # of a piece's length; a crumb this near belongs to it
SPARSER = 5  # an island of a few points, this much further apart than the rest, is no surface
# Gaps, as shares of the smaller island's length.
HOLE = 0.08  # what a scan may miss of one piece
CHIP = 0.1  # an island with this share of a piece's area, and within its own length, is part of it
PROBES = 256  # points of an island whose distance to another is measured


@dataclass
class Island:
    """Points that hang together."""

    survey: Survey
    rows: np.ndarray

    @cached_property
    def points(self) -> np.ndarray:
        return self.survey.points[self.rows]

    @cached_property
    def reach(self) -> float:
        return float(np.median(self.survey.reach[self.rows]))

    @cached_property
    def area(self) -> float:
        """In proportion to the true one."""
        if self.survey.is_mesh:
            return len(self.rows)
        return float(np.square(self.survey.usual_reach[self.rows]).sum())

    @cached_property
    def local(self) -> np.ndarray:
        offsets = self.points - self.points.mean(0)
        return offsets @ principal_axes(offsets)

    @cached_property
    def sides(self) -> np.ndarray:
        return np.ptp(self.local, axis=0)

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.points.min(0), self.points.max(0)


def islands_in(survey: Survey, kept: np.ndarray) -> list[Island]:
    """The most points first. Mutual neighbours hang together, as do points of one mesh patch."""
    roots = np.arange(len(survey))
    if survey.is_mesh:
        patches = survey.patches[survey.sources]
        _, first, patch = np.unique(patches, return_index=True, return_inverse=True)
        roots = first[patch]
    mutual_components(survey.neighbours, survey.points, survey.reach * kept, roots)
    rows = np.flatnonzero(kept)
    roots = roots[rows]
    order = roots.argsort(stable=True)
    groups = np.split(rows[order], np.flatnonzero(np.diff(roots[order])) + 1)
    return [Island(survey, group) for group in sorted(groups, key=len, reverse=True)]


def piece_numbers(survey: Survey, kept: np.ndarray, on_support: bool) -> np.ndarray:
    """For each point: its piece, from 0 for the largest; or STRAY or SCALE_BAR.

    Things on a support are there to be apart, so only without one is a gap taken for a hole.
    """
    numbers = np.full(len(survey), STRAY)
    islands = islands_in(survey, kept)
    surfaces = [islands[0], *(each for each in islands[1:] if _is_surface(each, islands[0]))]
    surfaces.sort(key=lambda island: -island.area)
    least = (CRUMB_ON_SUPPORT if on_support else CRUMB) * surfaces[0].area
    large = [island for island in surfaces if island.area >= least]
    bars = [island for island in large if _is_scale_bar(island)]
    if len(bars) < len(large):
        large = [island for island in large if not any(island is bar for bar in bars)]
        for bar in bars:
            numbers[bar.rows] = SCALE_BAR

    pieces = _merged(large, on_support)
    for number, piece in enumerate(pieces):
        numbers[piece.rows] = number
    # Among fog, or on a table, a crumb is more likely a bit of that.
    reach = 0 if on_support or not kept.all() else CRUMB_REACH * pieces[0].sides[0]
    _attach_crumbs(survey, numbers, kept & (numbers == STRAY), reach)
    return numbers


def _is_surface(island: Island, main: Island) -> bool:
    if len(island.rows) < MIN_POINTS:
        return False
    if island.reach > SPARSER * main.reach and len(island.rows) < len(main.rows) / 10:
        return False
    spreads = island.survey.spreads[:, 1]
    is_line = np.median(spreads[island.rows]) < 0.05  # such as the path of a camera
    return not is_line or np.median(spreads[main.rows]) < 0.05 or _is_scale_bar(island)


def _is_scale_bar(island: Island) -> bool:
    """Straight, of one cross-section from end to end, and either slender or as flat as a card."""
    length, width, depth = island.sides
    if length < 4 * width and depth > 0.03 * length:
        return False
    count = int(np.clip(len(island.rows) // 60, 2, 8))
    slices = np.array_split(island.local[island.local[:, 0].argsort(), 1:], count)
    edges = np.array([np.quantile(each, [0.03, 0.97], axis=0) for each in slices])
    chance = 1.5 / np.sqrt(len(slices[0]))  # few points show an edge only roughly
    return bool(np.ptp(edges, axis=0).max() < (0.04 + chance / 2) * width + 0.002 * length)


def _merged(islands: list[Island], on_support: bool) -> list[Island]:
    """The pieces that `islands` make. Both come largest first."""
    links = [
        (a, b)
        for a, b in combinations(range(len(islands)), 2)
        if _belong_together(islands[a], islands[b], on_support)
    ]
    roots = components(np.reshape(links, (-1, 2)), len(islands))
    pieces = [
        Island(
            islands[0].survey,
            np.concatenate([islands[n].rows for n in np.flatnonzero(roots == root)]),
        )
        for root in np.unique(roots)
    ]
    return sorted(pieces, key=lambda piece: -piece.area)


def _belong_together(larger: Island, smaller: Island, on_support: bool) -> bool:
    length, width, _ = smaller.sides
    (low, high), (other_low, other_high) = larger.bounds, smaller.bounds
    if np.maximum(low - other_high, other_low - high).max() > length:
        return False
    probes = smaller.points[:: 1 + len(smaller.rows) // PROBES]
    nearest = larger.points[nearest_in(larger.points, probes)[:, 0]]
    distances = lengths(nearest - probes)
    near, middle, far = np.quantile(distances, [0.2, 0.5, 0.8])
    if middle < width / 2 and far - near < middle / 2:  # a shell's other wall runs alongside
        return True
    gap = distances.min()
    if gap < max(larger.reach, smaller.reach):
        return True
    if on_support:
        return False
    return bool(gap < (1 if smaller.area < CHIP * larger.area else HOLE) * length)


def _attach_crumbs(survey: Survey, numbers: np.ndarray, crumbs: np.ndarray, reach: float) -> None:
    """Give each crumb the number of what it lies beside, if anything."""
    if not crumbs.any():
        return
    placed = np.flatnonzero(numbers != STRAY)
    nearest = placed[nearest_in(survey.points[placed], survey.points[crumbs])[:, 0]]
    distances = lengths(survey.points[nearest] - survey.points[crumbs])
    limit = np.maximum(2.5 * survey.usual_reach[nearest], reach)
    numbers[crumbs] = np.where(distances < limit, numbers[nearest], STRAY)
