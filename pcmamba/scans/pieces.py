"""From a scan as it leaves the scanner to the pieces in it, in any pose and unit."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pcmamba.scans.fog import fog
from pcmamba.scans.grouping import (
    SCALE_BAR,
    STRAY,
    islands_in,
    piece_numbers,
)
from pcmamba.scans.kernels import components
from pcmamba.scans.sampling import MIN_POINTS, is_mesh, lengths, nearest_in, triangle_areas
from pcmamba.scans.scan import Scan
from pcmamba.scans.support import Support, largest_plane, support_in
from pcmamba.scans.survey import Survey

GLANCE = 2048  # points that show whether a scan is one clean piece
CLOSE_LOOK = 16_384, 150_000  # the least and the most points for a scan that is not
FACETED = 500  # in a mesh of fewer faces, a plane is just a facet
COPIES = 8  # of the origin; fewer may be true points
SUPPORTS = 3  # a turntable may stand on a table
AT_ONCE = 1 << 16  # points; keeps the arithmetic on a huge scan in the processor's cache
CELLS = 1 << 24  # of the grid that stands for a huge scan


@dataclass(frozen=True)
class Piece:
    scan: Scan  # in the coordinates and colours of the whole


@dataclass(frozen=True)
class Scene:
    pieces: list[Piece]  # the largest first, and at least one
    removed: list[str]  # what was set aside, such as "table" or "scale bar"


def find_pieces(scan: Scan) -> Scene:
    """A scan of one piece and nothing else comes back as it is, as does one that makes no sense."""
    with np.errstate(all="ignore"):  # a stray point may lie at 1e300
        return _find_pieces(scan) or Scene([Piece(scan)], [])


def _find_pieces(scan: Scan) -> Scene | None:
    removed = []
    if not is_mesh(scan) and (at_origin := _at_origin(scan.vertices)).sum() >= COPIES:
        scan = _part(scan, ~at_origin)
        removed.append("points at the origin")
    if not is_mesh(scan) and len(scan.vertices) < 2 * MIN_POINTS:
        return None
    glance = Survey(scan, GLANCE)
    if len(glance) < 2 * MIN_POINTS:
        return None
    if _is_clean(glance):
        return Scene([Piece(scan)], removed)

    survey, on_support = _close_look(scan), False
    for _ in range(SUPPORTS):
        plane = largest_plane(glance.points[~fog(glance)])
        support = plane and support_in(plane, survey.points[~fog(survey)])
        if not support:
            break
        rest = _part(scan, ~_of_support(scan, support))
        if len(rest.vertices) < 4 or len(closer := _close_look(rest)) < 2 * MIN_POINTS:
            break
        scan, glance, survey, on_support = rest, Survey(rest, GLANCE), closer, True
        removed.append(support.name)

    numbers = piece_numbers(survey, ~fog(survey), on_support)
    if np.mean(numbers != STRAY) < 0.3:
        return None
    owners = _owners(survey, numbers)
    if (owners == SCALE_BAR).any():
        removed.append("scale bar")
    if (owners == STRAY).any():
        removed.append("stray points")
    removed = list(dict.fromkeys(removed))
    if not owners.any():
        return Scene([Piece(scan)], removed)
    if survey.is_mesh:
        owners = owners[scan.faces].min(1)
    masks = (owners == number for number in range(numbers.max() + 1))
    pieces = [Piece(_part(scan, mask)) for mask in masks if mask.any()]
    return Scene(pieces, removed) if pieces else None


def _at_origin(vertices: np.ndarray) -> np.ndarray:
    """Scanners store a ray that found nothing as (0, 0, 0)."""
    mask = vertices[:, 0] == 0
    mask[mask] = ~vertices[mask].any(1)
    return mask


def _is_clean(glance: Survey) -> bool:
    is_one_patch = glance.is_mesh and not glance.patches.any()
    if is_one_patch and len(glance.scan.faces) < FACETED:
        return True
    if not is_one_patch and not _hangs_together(glance):
        return False
    plane = largest_plane(glance.points)
    # A glance may miss what lies on a large plane, so only a small one is judged by it.
    return not plane or (
        plane.share < 0.25 and not support_in(plane, glance.points, least_bare=0.1)
    )


def _hangs_together(glance: Survey) -> bool:
    everything = np.ones(len(glance), bool)
    if fog(glance).any() or len(islands_in(glance, everything)[0].rows) < 0.998 * len(glance):
        return False
    margin = 2 * glance.reach.max()  # the glance may have missed a few strays
    return all(
        sampled.min() - margin <= values.min() and values.max() <= sampled.max() + margin
        for sampled, values in zip(glance.points.T, glance.scan.vertices.T)
    )


def _close_look(scan: Scan) -> Survey:
    return Survey(scan, int(np.clip(len(scan.vertices) // 8, *CLOSE_LOOK)))


def _of_support(scan: Scan, support: Support) -> np.ndarray:
    """A mask of a cloud's points, or a mesh's faces."""
    if not is_mesh(scan):
        return _in_chunks(support.holds, scan.vertices)
    own = _in_chunks(lambda faces: support.holds(scan.vertices[faces].mean(1)), scan.faces)
    # A closed surface of its own, which only rests on the support, keeps its underside.
    count = len(scan.vertices)
    patches = components(scan.faces, count)
    patch, areas = patches[scan.faces[:, 0]], triangle_areas(scan.vertices, scan.faces)
    closed = np.bincount(patch, minlength=count) >= 2 * np.bincount(patches, minlength=count) - 4
    low, whole = np.bincount(patch, areas * own, count), np.bincount(patch, areas, count)
    resting = closed & (low < 0.6 * whole) & (low < 0.5 * low.sum())
    return own & ~resting[patch]


def _owners(survey: Survey, numbers: np.ndarray) -> np.ndarray:
    """For each vertex of the scan, the number of the survey's points around it."""
    vertices = survey.scan.vertices
    placed = np.flatnonzero(numbers != STRAY)
    points, limits = survey.points[placed], 1.3 * survey.usual_reach[placed]

    def of_nearest(queries: np.ndarray, slack: float = 0) -> np.ndarray:
        nearest = nearest_in(points, queries)[:, 0]
        is_near = lengths(points[nearest] - queries) <= limits[nearest] + slack
        return np.where(is_near, numbers[placed[nearest]], STRAY).astype(np.int16)

    if len(vertices) <= 2 * CLOSE_LOOK[1]:
        owners = of_nearest(vertices)
    else:
        owners = _by_cell(of_nearest, vertices, points, np.median(limits))
    if not survey.is_mesh:
        owners[survey.sources] = numbers
        return owners
    # A patch goes as a whole: where its samples went or, without any, with its nearest vertices.
    patches, of_patch = survey.patches, np.full(len(vertices), STRAY, np.int16)
    of_patch[patches[owners != STRAY]] = owners[owners != STRAY]
    of_patch[patches[survey.sources]] = STRAY
    of_patch[patches[survey.sources[placed]]] = numbers[placed]
    return of_patch[patches]


def _by_cell(
    owner: Callable[[np.ndarray, float], np.ndarray],
    vertices: np.ndarray,
    points: np.ndarray,
    reach: float,
) -> np.ndarray:
    """`owner(vertices)`, asked once for each occupied cell of a grid around `points`."""
    low = points.min(0) - 4 * reach
    sides = points.max(0) + 4 * reach - low
    step = max(reach / 3, float(sides.prod() / CELLS) ** (1 / 3))
    shape = np.ceil(sides / step).astype(int) + 1
    strides = np.array([shape[1] * shape[2], shape[2], 1.0])

    def cell_of(chunk: np.ndarray) -> np.ndarray:
        return (np.floor(np.clip((chunk - low) / step, 0, shape - 1)) @ strides).astype(np.int32)

    cells = _in_chunks(cell_of, vertices)
    grid = np.zeros(shape.prod(), np.int16)
    grid[cells] = 1
    occupied = np.flatnonzero(grid)
    middles = low + (np.stack(np.unravel_index(occupied, shape), axis=1) + 0.5) * step
    grid[occupied] = owner(middles, step)
    return grid[cells]


def _in_chunks(work: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    return np.concatenate([work(rows[n : n + AT_ONCE]) for n in range(0, len(rows), AT_ONCE)])


def _part(scan: Scan, mask: np.ndarray) -> Scan:
    """The scan with only some points of a cloud, or some faces of a mesh."""
    if not is_mesh(scan):
        return replace(scan, faces=scan.faces[:0]).select(mask)
    faces = scan.faces[mask]
    used = np.bincount(faces.ravel(), minlength=len(scan.vertices)) > 0
    return replace(scan, faces=faces).select(used)
