"""Guess the surface between the points of a sparse cloud."""

import numpy as np

from pcmamba.scans.sampling import lengths, neighbours_of

NEIGHBOURS = 16
DENSE = 6  # a point with this many others within the wanted spacing needs no filling
LONGEST = 5  # times the way to the fourth neighbour; a longer spoke would bridge to an island
WIDEST = np.cos(np.radians(150))  # a wider wedge would span a notch in the outline
BALL = 0.8  # under 1, a point just inside the ball does not count, which leaves fewer holes
IN_SURFACE = 0.3  # mean squared cosine to the other neighbours: 0.5 in a plane, 0 across it


def local_triangles(points: np.ndarray, centres: np.ndarray, spacing: float) -> np.ndarray:
    """Triangles around each of `points[centres]` where the cloud is too sparse for `spacing`.

    They join a centre to pairs of its Gabriel neighbours: those with no other point in the ball
    between the two. They overlap, which does not matter to a sample that is evened out later.
    """
    neighbours = neighbours_of(points, centres, NEIGHBOURS)
    sparse = lengths(points[neighbours[:, DENSE - 1]] - points[centres]) > spacing
    centres, neighbours = centres[sparse], neighbours[sparse]
    spokes = points[neighbours] - points[centres, None]  # (centres, k, 3)
    reach = lengths(spokes)
    directions = (spokes / reach[..., None]).astype(np.float32)
    cosines = directions @ directions.transpose(0, 2, 1).copy()  # (centres, k, k)
    # b lies in the ball on spoke a when |b| < |a| cos(a, b).
    reach = (reach / reach[:, -1:]).astype(np.float32)
    joined = ~(reach[:, :, None] < BALL * reach[:, None, :] * cosines).any(1)
    # A spoke across the surface leads to the other side of a thin wall.
    weights = 1 / reach  # the nearest neighbours show the surface best
    weights /= weights.sum(1, keepdims=True)
    joined &= ((cosines * cosines) @ weights[..., None])[..., 0] > IN_SURFACE
    joined &= reach < LONGEST * reach[:, 3:4]
    wedges = joined[:, :, None] & joined[:, None, :] & (cosines > WIDEST)
    wedges &= np.tri(neighbours.shape[1], k=-1, dtype=bool)
    row, a, b = np.unravel_index(np.flatnonzero(wedges), wedges.shape)
    return np.stack([centres[row], neighbours[row, a], neighbours[row, b]], axis=1)
