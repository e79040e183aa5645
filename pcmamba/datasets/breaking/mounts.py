"""The stand that a museum puts under a head, a torso or a hand."""

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.geometry import (
    Mesh,
    Y,
    axes_of,
    face_vectors,
    join,
    lathe,
    log_uniform,
    points_on,
    swing,
    unit,
    weighted_indices,
)
from pcmamba.datasets.breaking.parts import MeshPart
from pcmamba.datasets.breaking.surfaces import Surface
from pcmamba.models.point_labels import OTHER
from pcmamba.scans.sampling import lengths


def mounted(piece: Surface, part: MeshPart, samples: int, rng: Generator) -> Surface:
    """A whole part on a stand, at the place where it came off the figure."""
    middle = part.points[:1000].mean(0)
    if len(part.lids):
        lid = part.lids[lengths(part.lids - part.lids[0]) < 1.5 * part.radius]
        seat = lid.mean(0)
    else:
        seat = part.points[(part.points[:1000] @ axes_of(part.points[:1000])[0]).argmax()]
    down = unit(unit(seat - middle) + rng.normal(0, 0.12, 3))
    stand = _stand(rng).placed(part.area**0.5 * rng.uniform(0.18, 0.32), seat, swing(Y, down))
    areas = lengths(face_vectors(stand))
    count = int(areas.sum() / part.area * min(samples, len(part.points)))
    points = points_on(stand, weighted_indices(areas, count, rng), rng)
    return piece.joined(OTHER, points[part.interior.fullness(points) < 0.5])


def _stand(rng: Generator) -> Mesh:
    """From the origin up the y axis: a block or a turned foot, on a rod or not."""
    sides = int(rng.choice([4, 4, 24]))
    width, height = rng.uniform(0.5, 1.3), log_uniform(rng, 0.2, 1.8)
    if rng.random() < 0.35:  # a waisted foot
        sides, height = 24, rng.uniform(0.7, 1.6)
        along = np.linspace(0, 1, 12)
        waist = 1 - rng.uniform(0.2, 0.5) * np.sin(np.pi * along**0.8)
        base = lathe(width * waist * (0.75 + 0.25 * along), height * along, sides)
    else:
        base = lathe([width * rng.choice([1, 1, 0.8]), width], [0, height], sides)
    base = base.placed([1, 1, rng.uniform(0.75, 1) if sides == 4 else 1])
    if rng.random() < 0.4:
        return base.placed(at=-0.15 * Y)
    length, radius = log_uniform(rng, 0.15, 1.2), log_uniform(rng, 0.05, 0.35)
    return join([lathe([radius, radius], [-0.3, length]), base.placed(at=length * Y)])
