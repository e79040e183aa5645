"""Guess the surface between the points of a sparse cloud."""

import numpy as np
from numpy import ndarray

from pcmamba.ops.cpu.kernel import Kernel
from pcmamba.ops.process import one_thread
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
    spokes = points.take(neighbours, axis=0) - points[centres, None]  # (centres, k, 3)
    reach = lengths(spokes)
    directions = (spokes / reach[..., None]).astype(np.float32)
    cosines = directions @ directions.transpose(0, 2, 1).copy()  # (centres, k, k)
    reach = (reach / reach[:, -1:]).astype(np.float32)
    # A spoke across the surface leads to the other side of a thin wall.
    weights = 1 / reach  # the nearest neighbours show the surface best
    weights /= weights.sum(1, keepdims=True)
    joined = ((cosines * cosines) @ weights[..., None])[..., 0] > IN_SURFACE
    joined &= reach < LONGEST * reach[:, 3:4]

    k = neighbours.shape[1]
    faces, count = np.empty((len(centres) * k * k // 2, 3), np.int64), np.zeros(1, np.int64)
    with one_thread():
        _wedges(np.c_[neighbours, centres], reach, cosines, joined, faces, count)
    return faces[: count[0]]


@Kernel
def _wedges(
    corners: ndarray,
    reach: ndarray,
    cosines: ndarray,
    joined: ndarray,
    faces: ndarray,
    count: ndarray,
) -> None:
    """A row of `corners` holds k neighbours, and then their centre."""
    k, made = reach.shape[1], 0
    spokes = np.empty(k, np.int64)
    for row in range(len(corners)):
        kept = 0
        for b in range(k):
            # a lies in the ball on spoke b when |a| < |b| cos(a, b).
            ball, is_free = np.float32(BALL) * reach[row, b], joined[row, b]
            for a in range(k):
                is_free &= not reach[row, a] < ball * cosines[row, a, b]
            spokes[kept] = b
            kept += is_free
        for first in range(kept):
            for second in range(first):
                a, b = spokes[first], spokes[second]
                faces[made, 0], faces[made, 1] = corners[row, k], corners[row, a]
                faces[made, 2] = corners[row, b]
                made += cosines[row, a, b] > WIDEST
    count[0] = made
