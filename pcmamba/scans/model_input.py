"""The one way from a scan to model input, for `prepare` and `classify` alike.

A scan is first reduced to a pool of candidates on its surface, several for each point wanted.
A view is a farthest-point draw from that pool, so any prefix of it is an even sample too.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.filling import local_triangles
from pcmamba.scans.frame import Frame, fit_frame
from pcmamba.scans.handling import InputHandling
from pcmamba.scans.sampling import (
    MIN_POINTS,
    SurfacePoints,
    farthest_first,
    is_mesh,
    lengths,
    one_per_cell,
    sample_triangles,
    triangle_areas,
)
from pcmamba.scans.scan import Scan
from pcmamba.scans.strays import far_points, isolated_points, stray_faces

CANDIDATES = 4  # per point wanted
SURVEY_POINTS = 1024  # strays are judged at this resolution, whatever the model's
MAX_CLOUD = 200_000  # a random subset this large stands for a larger cloud
STRAY_ROUNDS = 4  # strays can hide each other


@dataclass(frozen=True)
class ModelInput:
    points: np.ndarray  # (handling.points, 3) float32: the model's input
    sources: np.ndarray  # the vertex of the scan that each point is, or lies beside
    frame: Frame  # `frame.apply(scan.vertices)` puts the whole scan where `points` are
    faces: np.ndarray | None = None  # the triangle that each point lies on, in a mesh


def to_model_input(scan: Scan, handling: InputHandling, view: int = 0) -> np.ndarray:
    """(handling.points, 3) float32. Each `view` is another draw, the same every time."""
    return model_input(scan, handling, view).points


def model_input(scan: Scan, handling: InputHandling, view: int = 0) -> ModelInput:
    """The model input, with where its points came from and the frame that they are in."""
    return draw_views(scan, handling, [view])[0]


def draw_views(scan: Scan, handling: InputHandling, views: Iterable[int]) -> list[ModelInput]:
    """Several views cost little more than one."""
    with np.errstate(over="ignore", invalid="ignore"):  # a stray point may lie at 1e300
        pool, first = _candidates(scan, handling)
    draws = []
    for view in views:
        order = first
        if view:
            shuffled = np.random.default_rng(view).permutation(len(pool))
            order = shuffled[farthest_first(pool.points[shuffled], handling.points)]
        order = order[: handling.points]
        frame = fit_frame(pool.points[order], handling)
        chosen = pool[np.resize(order, handling.points)]
        draws.append(ModelInput(frame.apply(chosen.points), chosen.sources, frame, chosen.faces))
    return draws


def _candidates(scan: Scan, handling: InputHandling) -> tuple[SurfacePoints, np.ndarray]:
    """The pool, and the farthest-point order of view 0, which cleaning needs anyway."""
    rng = np.random.default_rng(0)
    count = max(handling.points, SURVEY_POINTS) if handling.clean else handling.points
    surface = _from_mesh(scan, CANDIDATES * count, handling.clean, rng)
    pool = surface or _from_cloud(scan, count, handling.clean, rng)
    order = _even_order(pool, count, scan.name)
    if not handling.clean:
        return pool, order
    for _ in range(STRAY_ROUNDS):
        even = pool.points[order[:SURVEY_POINTS]]
        strays = even[isolated_points(even)]
        if not len(strays):
            break
        spacing, kept = _spacing(even), np.ones(len(pool), bool)
        for stray in strays:  # each stands for the candidates around it
            kept &= lengths(pool.points - stray) > spacing
        pool = pool[kept]
        order = _even_order(pool, count, scan.name)
    if not surface and (filling := _between(pool, order, count, rng)):
        pool += filling
        order = farthest_first(pool.points, count)
    return pool, order


def _from_mesh(
    scan: Scan, count: int, clean: bool, rng: np.random.Generator
) -> SurfacePoints | None:
    """None where the vertices say more: no area, or a stray triangle or two in a cloud."""
    if not is_mesh(scan):
        return None
    areas = triangle_areas(scan.vertices, scan.faces)
    if clean:
        areas[stray_faces(scan.vertices, scan.faces)] = 0
    if not 0 < areas.sum() < np.inf:
        return None
    return sample_triangles(scan.vertices, scan.faces, areas, count, rng)


def _from_cloud(scan: Scan, count: int, clean: bool, rng: np.random.Generator) -> SurfacePoints:
    total = len(scan.vertices)
    if total < MIN_POINTS:
        raise _too_few(scan.name, total)
    most = max(MAX_CLOUD if clean else 0, 16 * count)
    rows = np.arange(total) if total <= most else rng.choice(total, most, replace=False)
    pool = SurfacePoints(scan.vertices.take(rows, axis=0), rows)
    if clean:
        pool = pool[~far_points(pool.points)]
    if not lengths(pool.points - pool.points[0]).max() < np.inf:
        raise PcmError(f"{scan.name}: the coordinates are too large to be real. Export it again.")
    # Cells a few times finer than the final spacing merge duplicates and thin dense regions.
    return pool[one_per_cell(pool.points, int(10 * count**0.5))] if clean else pool


def _even_order(pool: SurfacePoints, count: int, name: str) -> np.ndarray:
    """Farthest-point order. Its first points show whether the pool has a shape at all."""
    order = farthest_first(pool.points, max(count, MIN_POINTS))
    first = pool.points[order[:MIN_POINTS]]
    distinct = len(set(map(tuple, first.tolist())))
    if distinct < MIN_POINTS:
        raise _too_few(name, distinct)
    length, width, _ = np.linalg.svd(first - first.mean(0), compute_uv=False)
    if width < 1e-5 * length:
        raise PcmError(
            f"{name}: degenerate, as its points lie on one line. Check that the export holds "
            "x, y and z."
        )
    return order


def _between(
    pool: SurfacePoints, order: np.ndarray, count: int, rng: np.random.Generator
) -> SurfacePoints | None:
    """New candidates on the surface wherever the cloud is too sparse to give `count` even ones."""
    even = pool.points[order]
    spacing = _spacing(even) if len(order) == count else 0.0
    faces = local_triangles(pool.points, order, spacing)
    areas = triangle_areas(pool.points, faces)
    if not areas.any():
        return None
    wanted = CANDIDATES * count
    if spacing:  # no more than the sparse regions can use
        wanted = int(min(wanted, 1 + 2 * areas.sum() / spacing**2))
    filling = sample_triangles(pool.points, faces, areas, wanted, rng)
    return SurfacePoints(filling.points, pool.sources[filling.sources])


def _spacing(even: np.ndarray) -> float:
    """The least distance between points in farthest-point order: the last one's to the rest."""
    return float(lengths(even[:-1] - even[-1]).min())


def _too_few(name: str, distinct: int) -> PcmError:
    return PcmError(
        f"{name}: degenerate, with {distinct} distinct point{'s' * (distinct != 1)}; at least "
        f"{MIN_POINTS} are needed. Export the whole scan."
    )
