"""Things that stand off the skin: headgear, hair, shoes, mittens, staves and a robe.

Each is a closed mesh that overlaps the figure; re-meshing fuses the two.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.geometry import (
    Mesh,
    Waves,
    X,
    Y,
    Z,
    blob,
    bounds,
    lathe,
    loft,
    outline,
    rotation,
    swing,
    unit,
)
from pcmamba.datasets.breaking.kit import Kit


def worn(
    kit: Kit, vertices: np.ndarray, lifelike: bool, rng: Generator
) -> Iterator[tuple[str, Mesh]]:
    """Accessories for a figure in the rest pose, each with the joint that carries it."""
    centre, radii = bounds(vertices[kit.vertices[:, 1] > 1.46])
    hatted = rng.random() < (0.12 if lifelike else 0.55)
    for mesh in (*_hair(rng), *(_hat(rng) if hatted else ())):
        yield "head", mesh.placed(radii, centre)
    shod, mittens, armed = rng.random(3) < (0.4, 0.12, 0.04)
    shoe = blob(rng.uniform(2.1, 3.3)).placed(rng.uniform([0.8, 0.8, 0.98], [1.05, 1.15, 1.12]))
    toe = shoe.vertices[:, 2:].clip(0)
    shoe.vertices[:, 1:2] -= (shoe.vertices[:, 1:2] + 0.8) * toe * rng.uniform(0, 0.5)
    for side, sign in (("_l", 1), ("_r", -1)):
        if shod:
            foot = (kit.vertices[:, 1] < 0.06) & (kit.vertices[:, 0] * sign > 0)
            centre, radii = bounds(vertices[foot])
            yield "foot" + side, shoe.placed(radii, centre)
        palm = vertices[kit.skin[:, kit.joint["middle_01" + side]] > 0.3].mean(0)
        if mittens:
            yield "hand" + side, blob().placed(rng.uniform(0.025, 0.05, 3), palm)
        if armed:  # what is left of a staff or a hilt
            across = swing(Y, kit.at("index_01" + side) - kit.at("pinky_01" + side))
            stump = blob(4).placed([0.02, rng.uniform(0.06, 0.13), 0.02], palm, across)
            yield "hand" + side, stump


def _hair(rng: Generator) -> Iterator[Mesh]:
    """On a skull that is the unit ball."""
    between, ball = rng.uniform, blob()
    if rng.random() < 0.3:  # a bun, anywhere from a topknot to the nape
        place = rotation(Z, rng.normal(0, 15)) @ rotation(X, -between(0, 115)) @ Y
        yield ball.placed(between(0.17, 0.45) * between(0.8, 1.3, 3), place * between(0.95, 1.2))
    if rng.random() < 0.12:  # long hair
        drop = between(0.2, 0.8)
        size = [between(0.85, 1.2), 0.85 + drop, between(0.55, 0.8)]
        yield blob(between(2, 3)).placed(size, [0, -drop, -0.4])
    if rng.random() < 0.05:  # a plait
        yield ball.placed([0.3, between(0.6, 1.2), 0.25], [0, -0.5, -1])
    if rng.random() < 0.18:  # a full beard
        yield ball.placed(between([0.3, 0.4, 0.25], [0.8, 0.95, 0.55]), [0, -1.05, 0.5])
    if rng.random() < 0.15:  # locks, a wreath or a wig: anything but the face may be hidden
        lock = between(0.2, 0.6)
        for place in unit(rng.normal(size=(int(between(1, 5) / lock), 3))):
            if place[2] < 0.3 or place[1] > 0.6:
                yield ball.placed(lock * between(0.6, 1.3, 3), place * between(0.8, 1.1))


def _hat(rng: Generator) -> Iterator[Mesh]:
    """A helmet, a cap or crown, a brimmed hat, a board, or a hood or headcloth."""
    between, style = rng.uniform, rng.integers(6)
    tilt = rotation(X, -between(0, 55))
    if style == 0:
        yield blob().placed(between([1, 0.8, 1], [1.25, 1.3, 1.2]), [0, 0.4, -0.15], tilt)
        if rng.random() < 0.5:
            yield blob().placed([0.18, between(0.5, 0.9), 1.2], [0, 1.1, -0.3], tilt)
    elif style in (1, 2, 3):
        top, height = between(0.2, 1.7), between(0.9, 2.5)
        radii = [0.95, 0.5 + top / 2 + between(0, 0.15), top, top * 0.6]
        yield lathe(radii, [0.25, height * 0.65, height, height + 0.1]).placed(1, 0, tilt)
        if style == 3:
            brim = between(1.15, 2.1)
            yield lathe([brim, brim], [0.25, 0.45]).placed(1, 0, tilt)
    elif style == 4:
        yield blob(4).placed(between([0.3, 0.15, 0.5], [0.7, 0.4, 0.9]), [0, 1.1, -0.3], tilt.T)
    else:
        size = between([1.1, 1.1, 0.7], [1.9, 1.7, 1.2])
        yield blob(between(2, 3.5)).placed(size, [0, 1.25 - size[1], 0.55 - size[2]])


def robe(covered: np.ndarray, top: float, hem: float, rng: Generator) -> Mesh:
    """A flaring, pleated skirt that hangs round the `covered` points of a posed figure."""
    heights = np.linspace(hem, top, 24)
    levels = [covered[np.argsort(np.abs(covered[:, 1] - y))[:90]] for y in heights]
    low = np.array([level.min(0) for level in levels])
    high = np.array([level.max(0) for level in levels])
    # Cloth falls from the widest place above; a tight robe follows the legs part of the way in.
    slack = rng.uniform(0.4, 1)
    low += slack * (np.minimum.accumulate(low[::-1])[::-1] - low)
    high += slack * (np.maximum.accumulate(high[::-1])[::-1] - high)
    fall = np.linspace(1, 0, len(heights))[:, None]
    radii = (high - low) / 2 + 0.012 + fall * rng.uniform(0, 0.07)
    ring = outline(64, rng.uniform(2.2, 3))
    pleats = Waves(rng, rng.uniform(0.4, 1.2), rng.uniform(0, 0.07), 1)
    relief = pleats(ring + heights[:, None, None] * Y * rng.uniform(0, 2))[..., :1]
    rings = (
        ring * radii[:, None] * (1 + relief * np.sqrt(fall)[:, None]) + (low + high)[:, None] / 2
    )
    rings[..., 1] = heights[:, None]
    # Rings across the underside, because labels spread from the nearest vertex.
    hub = rings[0].mean(0)
    underside = hub + np.linspace(0.1, 0.9, 9)[:, None, None] * (rings[0] - hub)
    return loft(np.concatenate([underside, rings]))
