"""Find the points and triangles that are no part of the piece.

Every rule compares with the piece itself, so none depends on the unit, and every rule looks for
a gap, so that a sparse region or a thin extremity is not taken for noise.
"""

import numpy as np

from pcmamba.scans.sampling import first_copies, lengths, neighbours_of

RADIAL_GAP = 1.5  # a connected surface has points at every distance from its middle
CLUMP = 6  # this many evenly spaced points can stray together
SPARSER = 1.8  # a suspect's neighbourhood is this much wider than those around it
MAX_WELDED = 1_000_000  # vertices; a finer mesh's loose triangles are too small to matter
COARSE = 1000  # with fewer faces, a real corner looks like a spike
SPIKE = 5  # a loose triangle's longest edge over its shortest


def far_points(points: np.ndarray) -> np.ndarray:
    """A mask of the few points that lie beyond an empty shell around all the rest."""
    few = max(len(points) // 50, min(16, len(points) // 8))
    middle = np.median(points[:: 1 + len(points) // 1000], axis=0)
    radii = lengths(points - middle)
    outer = np.sort(np.partition(radii, -few - 1)[-few - 1 :])
    gaps = np.flatnonzero(outer[1:] > RADIAL_GAP * outer[:-1])
    return radii > (outer[gaps[0]] if len(gaps) else np.inf)


def isolated_points(even: np.ndarray) -> np.ndarray:
    """A mask of those evenly spaced points that are sparser than, and apart from, the surface."""
    neighbours = neighbours_of(even, np.arange(len(even)), 2 * CLUMP + 1)
    reach = lengths(even[neighbours[:, CLUMP - 1]] - even)
    usual = np.sort(reach[neighbours], axis=1)[:, CLUMP]
    # In a sparse region the usual reach is wide; beside a dense one, the whole piece's counts.
    usual = np.maximum(usual, np.quantile(reach, 0.75))
    isolated = reach > SPARSER * usual
    suspects = np.flatnonzero(isolated)
    around = neighbours[suspects]
    linked = lengths(even[around] - even[suspects, None]) < 1.3 * usual[suspects, None]
    # A chain of short steps to the surface clears a suspect: it is a finger, not noise.
    while (cleared := isolated[suspects] & (linked & ~isolated[around]).any(1)).any():
        isolated[suspects[cleared]] = False
    return isolated


def stray_faces(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Indices of triangles that are far away, float alone or in pairs, or stick out as spikes."""
    if len(faces) < COARSE:
        return np.empty(0, np.int64)
    if len(faces) < len(vertices) <= MAX_WELDED:  # a closed mesh has two faces to a vertex
        faces = first_copies(vertices)[faces]
    uses = np.bincount(faces.ravel(), minlength=len(vertices))
    used = uses > 0
    far = np.zeros(len(vertices), bool)
    far[used] = far_points(vertices if used.all() else vertices[used])
    suspects = np.unique(np.flatnonzero((far | (uses == 1))[faces]) // 3)
    corners = faces[suspects]
    stray = far[corners].any(1)
    if len(suspects) < len(faces) / 4:  # in a soup of triangles, all of them are loose
        edges = lengths(vertices[corners] - vertices[np.roll(corners, 1, axis=1)])
        stray |= (uses[corners].max(1) <= 2) | (edges.max(1) > SPIKE * edges.min(1))
    return suspects[stray]
