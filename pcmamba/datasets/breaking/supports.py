"""What a sculptor leaves beside a figure: a plinth, a stump, a back slab, a seat, a staff.

Each is a closed mesh that touches the posed figure, in metres. None of it is of the figure.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.geometry import Mesh, Waves, Y, bounds, loft, log_uniform, outline
from pcmamba.datasets.breaking.kit import Kit
from pcmamba.models.point_labels import ARM

SPACING = 0.025  # of the vertices, because labels spread from the nearest one
GROUND = [0, 2]  # the x and z columns


def supports(kit: Kit, posed: np.ndarray, stance: str, rng: Generator) -> Iterator[Mesh]:
    floor = float(posed[:, 1].min()) + 0.01
    beside = []
    if stance == "sitting":
        beside.append(_seat(posed[_between(kit, 0.72, 0.9)], floor, rng))
    elif rng.random() < 0.6:
        beside.append(_stump(kit, posed, floor, rng))
    elif rng.random() < 0.4:
        beside.append(_back_slab(posed[_between(kit, 0.8, 1.3)], floor, rng))
    if rng.random() < 0.3:
        beside.append(_under_hand(kit, posed, floor, rng))
    yield from beside
    standing = np.vstack([posed, *(mesh.vertices for mesh in beside)])
    yield _plinth(standing[standing[:, 1] < floor + 0.25], floor, rng)


def _between(kit: Kit, low: float, high: float) -> np.ndarray:
    """The trunk and legs between two heights of the rest pose."""
    y = kit.vertices[:, 1]
    return (kit.labels != ARM) & (y > low) & (y < high)


def _footprint(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle and half the extent, along x and z."""
    return bounds(points[:, GROUND])


def _plinth(standing: np.ndarray, floor: float, rng: Generator) -> Mesh:
    middle, half = _footprint(standing)
    squareness = float(rng.choice([2, 4, 20]))
    half = half * (1.3 if squareness == 2 else 1) + rng.uniform(0.01, 0.12, 2)
    height = log_uniform(rng, 0.04, 0.3)
    return _column(middle, half, (floor - height, floor), squareness, rng)


def _seat(thighs: np.ndarray, floor: float, rng: Generator) -> Mesh:
    middle, half = _footprint(thighs)
    top = max(np.quantile(thighs[:, 1], 0.1), floor + 0.1)
    half = half + rng.uniform(0, 0.12, 2)
    return _column(
        middle - [0, 0.06], half, (floor - 0.02, top), float(rng.choice([2, 4, 20])), rng
    )


def _stump(kit: Kit, posed: np.ndarray, floor: float, rng: Generator) -> Mesh:
    """A tree trunk, pillar or vase against the outside or the back of a leg."""
    side = rng.choice([-1, 1])
    reach = rng.uniform(0.4, 0.85)
    leg = _between(kit, reach - 0.08, reach + 0.08) & (kit.vertices[:, 0] * side > 0)
    middle, half = _footprint(posed[leg])
    radius, angle = rng.uniform(0.06, 0.16), rng.uniform(-0.3, 1.6)
    middle += (half + 0.6 * radius) * [side * np.cos(angle), -np.sin(angle)]
    top = max(posed[leg, 1].mean(), floor + 0.2)
    half = radius * rng.uniform(0.8, 1.2, 2)
    return _column(middle, half, (floor - 0.02, top), float(rng.choice([2, 2, 2, 20])), rng)


def _back_slab(trunk: np.ndarray, floor: float, rng: Generator) -> Mesh:
    middle, half = _footprint(trunk)
    thickness = rng.uniform(0.04, 0.12)
    middle[1] -= half[1] + 0.4 * thickness
    top = max(trunk[:, 1].max() + rng.uniform(-0.5, 0.15), floor + 0.2)
    half = np.array([half[0] * rng.uniform(0.5, 1.7), thickness])
    return _column(middle, half, (floor - 0.02, top), float(rng.choice([3, 20])), rng)


def _under_hand(kit: Kit, posed: np.ndarray, floor: float, rng: Generator) -> Mesh:
    """A staff, or a shield or cloth that hangs from the hand."""
    joint = kit.joint[str(rng.choice(["middle_01_l", "middle_01_r"]))]
    palm = posed[kit.skin[:, joint] > 0.3].mean(0)
    if rng.random() < 0.4:
        half, heights = np.full(2, rng.uniform(0.02, 0.04)), (floor - 0.02, palm[1] + 0.15)
    else:
        half = rng.uniform([0.025, 0.07], [0.07, 0.25])
        heights = max(palm[1] - rng.uniform(0.3, 0.9), floor - 0.02), palm[1] + 0.02
    return _column(palm[GROUND], half, heights, 2, rng)


def _column(
    middle: np.ndarray,
    half: np.ndarray,
    heights: tuple[float, float],
    squareness: float,
    rng: Generator,
) -> Mesh:
    """An upright prism: dressed, turned with mouldings, or left rough like rock or bark."""
    levels = np.linspace(*heights, max(int(np.ptp(heights) / SPACING), 3))
    girth = 1 + np.linspace(1, -1, len(levels)) * rng.uniform(0, min(0.25, np.ptp(heights)))
    finish = rng.choice(["dressed", "turned", "rough"])
    if finish == "turned":
        girth += rng.uniform(0.02, 0.1) * np.sin(levels * rng.uniform(8, 40)) ** 3
    lid = np.linspace(0.05, 0.95, max(int(half.max() / SPACING), 2))
    sizes = np.concatenate([lid * girth[0], girth, lid[::-1] * girth[-1]])
    levels = np.pad(levels, len(lid), "edge")
    ring = outline(max(int(4 * half.sum() / SPACING), 12))
    ring /= (np.abs(ring) ** squareness).sum(1, keepdims=True) ** (1 / squareness)
    rings = sizes[:, None, None] * ring * [half[0], 0, half[1]] + levels[:, None, None] * Y
    rings += [middle[0], 0, middle[1]]
    if finish == "rough":
        rings += Waves(rng, rng.uniform(0.25, 0.7), rng.uniform(0.005, 0.03), 2.5)(rings)
    return loft(rings)
