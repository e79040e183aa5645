"""A sample of a scan with each point's neighbourhood: what the search for pieces looks at."""

from functools import cached_property

import numpy as np

from pcmamba.scans.kernels import components, local_planes
from pcmamba.scans.sampling import (
    first_copies,
    is_mesh,
    lengths,
    neighbours_of,
    sample_triangles,
    triangle_areas,
)
from pcmamba.scans.scan import Scan

NEIGHBOURS = 12
ABSURD = 1000  # times the usual distance from the middle; such a point would cost all precision


class Survey:
    """Up to `count` points: by area from a mesh, at random from a cloud."""

    def __init__(self, scan: Scan, count: int) -> None:
        self.scan, self.is_mesh = scan, is_mesh(scan)
        rng = np.random.default_rng(0)
        if self.is_mesh:
            areas = np.nan_to_num(triangle_areas(scan.vertices, scan.faces), posinf=0)
            sample = sample_triangles(scan.vertices, scan.faces, areas, count, rng)
            if not areas.any():
                sample = sample[:1]
            points, sources = sample.points, sample.sources
        else:
            total = len(scan.vertices)
            sources = np.sort(rng.choice(total, min(count, total), replace=False))
            points = scan.vertices.take(sources, axis=0)
        radii = lengths(points - np.median(points[:: 1 + len(points) // 200], axis=0))
        kept = (radii < ABSURD * np.median(radii)) & (radii < 1e100)  # whose cube is finite
        if not self.is_mesh:
            kept &= first_copies(points) == np.arange(len(points))
        self.points = points[kept]
        self.sources = sources[kept]  # the vertex that each point is, or lies beside

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def neighbours(self) -> np.ndarray:
        return neighbours_of(self.points, np.arange(len(self)), NEIGHBOURS)

    @cached_property
    def reach(self) -> np.ndarray:
        """The way to each point's farthest neighbour."""
        return lengths(self.points.take(self.neighbours[:, -1], axis=0) - self.points)

    @cached_property
    def usual_reach(self) -> np.ndarray:
        """The median `reach` around each point."""
        return np.sort(self.reach[self.neighbours], axis=1)[:, NEIGHBOURS // 2]

    @cached_property
    def spreads(self) -> np.ndarray:
        """(n, 3): about (0, 0.4, 0.6) on a surface, (0, 0, 1) on a line, (0.2, 0.3, 0.5) in fog."""
        return local_planes(self.points, np.c_[np.arange(len(self)), self.neighbours])[1]

    @cached_property
    def patches(self) -> np.ndarray:
        """For each vertex of a mesh, a number that all those joined to it by faces share."""
        return components(self.scan.faces, len(self.scan.vertices))
