"""Things that are no part of a statue. They teach a classifier to answer "unfamiliar"."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.cuts import random_cell
from pcmamba.datasets.breaking.geometry import (
    Mesh,
    Waves,
    X,
    Y,
    Z,
    blob,
    join,
    lathe,
    loft,
    log_uniform,
    outline,
    random_rotation,
    rotation,
)
from pcmamba.datasets.breaking.parts import MeshPart
from pcmamba.datasets.breaking.surfaces import POINTS, Surface, patch, scanned, shell, solid
from pcmamba.models.point_labels import OTHER
from pcmamba.scans.scan import Scan

# All reach from -1 to 1 along each axis.
BOX, ROD, BALL = lathe([1, 1], [-1, 1], 4), lathe([1, 1], [-1, 1]), blob()
CUSHION, CONE = blob(5), lathe([1, 0], [-1, 1])
ON_SIDE, FORWARDS = rotation(Z, 90), rotation(X, 90)


def foreign_object(rng: Generator) -> Scan:
    """Points on a made-up block, vessel, piece of furniture, vehicle, plant or the like."""
    shares = np.array(list(MAKERS.values()))
    make = list(MAKERS)[rng.choice(len(shares), p=shares / shares.sum())]
    mesh = join(make(rng))
    samples = 3 * POINTS if make in (_brick, _stone, _pot) else POINTS
    part = MeshPart(mesh, np.full(len(mesh.faces), OTHER, np.uint8), rng, samples)
    if make in (_brick, _stone):
        cell = random_cell(part.points, int(rng.integers(make is _brick, 3)), True, rng)
        surface = solid(part, cell, 2 * POINTS, rng)
    elif make is _pot:
        surface = _pot_sherd(part, rng)
    else:
        surface = Surface(part.points, part.labels)
    surface = scanned(surface, rng)
    return Scan(surface.points, name="a foreign object", labels=surface.labels)


def _pot_sherd(pot: MeshPart, rng: Generator) -> Surface:
    """A piece of wall, plain or decorated, scanned from one side or all round."""
    cell = random_cell(pot.points, int(rng.integers(1, 4)), rng.random() < 0.7, rng)
    if rng.random() < 0.65:  # grooves, cords or a stamp
        waves = Waves(rng, log_uniform(rng, 0.12, 0.6), 1, int(rng.choice([0, 0, 1])))
        relief = np.tanh(2 * waves(pot.points)[:, :1]) * log_uniform(rng, 0.002, 0.015)
        pot.points = pot.points + relief * pot.normals
    if rng.random() < 0.5:
        return patch(pot, cell, len(pot.points))
    return shell(pot, cell, len(pot.points), log_uniform(rng, 0.02, 0.12), rng)


def _pot(rng: Generator) -> list[Mesh]:
    """Half of a smooth pot's wall, or less."""
    along = np.linspace(0, 1, 24)
    belly = rng.uniform(0, 0.6) * np.sin(rng.uniform(1.5, 5) * along + rng.uniform(0, 1))
    pot = lathe(1 + belly, along * rng.uniform(1, 3), 48)
    wall = pot.faces[96:-96]  # without the lids
    return [Mesh(pot.vertices, wall[pot.vertices[wall[:, 0], 0] > rng.uniform(-0.5, 0.3)])]


def _stone(rng: Generator) -> list[Mesh]:
    stone = blob(rng.uniform(1.6, 4)).placed(rng.uniform([1, 0.5, 0.2], [1, 1, 0.8]))
    lumps = Waves(rng, rng.uniform(2, 4), rng.uniform(0.03, 0.15), 2)
    return [stone.placed(at=lumps(stone.vertices))]


def _any(rng: Generator, *meshes: Mesh) -> Mesh:
    return meshes[rng.integers(len(meshes))]


def _mirrored(mesh: Mesh) -> list[Mesh]:
    return [mesh, mesh.placed([-1, 1, 1])]


def _brick(rng: Generator) -> list[Mesh]:
    return [BOX.placed(rng.uniform([1, 0.4, 0.15], [1, 0.9, 0.6]))]


def _block(rng: Generator) -> list[Mesh]:
    """A box, slab, beam, drum, cone or prism, perhaps with knobs or panels on it."""
    prism = lathe([1, float(rng.choice([0, 0.6, 1]))], [-1, 1], int(rng.integers(3, 9)))
    size = np.array([log_uniform(rng, 0.15, 1), 1, log_uniform(rng, 0.02, 1)])[rng.permutation(3)]
    body = _any(rng, BOX, BOX, BOX, BOX, CUSHION, ROD, CONE, prism)
    trim = [
        BOX.placed(
            size * rng.uniform(0.05, 0.6, 3), size * rng.uniform([-0.5, -0.5, 0.6], [0.5, 0.5, 1])
        )
        for _ in range(rng.integers(4))
    ]
    return [body.placed(size), *trim]


def _sheet(rng: Generator) -> list[Mesh]:
    """A flat or corrugated plate, or a flight of steps."""
    along = np.linspace(-1, 1, 60)
    waves = rng.uniform(8, 40) * along
    depth = np.sin(waves) * rng.uniform(0, 0.08)
    if rng.random() < 0.4:
        steps = rng.integers(2, 8)
        along, depth = (np.floor(along * steps + shift) / steps for shift in (0, 0.5))
    section = outline(4) * [log_uniform(rng, 0.3, 2), 1, 0.01]
    return [loft(section + (np.outer(along, Y) + np.outer(depth, Z))[:, None])]


def _vessel(rng: Generator) -> list[Mesh]:
    """A pot, bowl, bottle, pipe or column: a turned profile, solid or hollow."""
    knots = rng.uniform(0.15, 1, rng.integers(2, 7))
    if rng.random() < 0.3:
        knots = np.repeat([1, rng.uniform(0.25, 1)], [int(rng.integers(2, 5)), 2])
    radii = np.interp(np.linspace(0, 1, 22), np.linspace(0, 1, len(knots)), knots)
    radii = np.convolve(radii, np.ones(3) / 3, "valid")
    height = log_uniform(rng, 0.5, 7)
    heights = np.linspace(0, height, len(radii))
    if rng.random() < 0.55:
        radii = np.r_[radii, radii[:0:-1] * rng.uniform(0.8, 0.98)]
        heights = np.r_[heights, heights[:0:-1]]
    meshes = [lathe(radii, heights, int(rng.choice([4, 8, 24, 24, 24, 24])))]
    if rng.random() < 0.25:
        meshes.append(_ring(rng)[0].placed(height / 4, [radii[10], height / 2, 0], FORWARDS))
    if rng.random() < 0.2:
        meshes += [BOX.placed([1.1, 0.15, 1.1], y * Y) for y in (0, height)[: rng.integers(1, 3)]]
    return meshes


def _ring(rng: Generator) -> list[Mesh]:
    angle, tube = np.linspace(0, 2 * np.pi, 10), rng.uniform(0.06, 0.4)
    ring = lathe(1 + tube * np.cos(angle), tube * np.sin(angle), 24)
    return [Mesh(ring.vertices, ring.faces[48:-48])]  # without the lids


def _seat(rng: Generator) -> list[Mesh]:
    """A table, desk, stool, chair, bench, sofa or bed."""
    width, depth = log_uniform(rng, 0.4, 1.6), rng.uniform(0.35, 0.9)
    thick, legs, post = (
        log_uniform(rng, 0.015, 0.3),
        log_uniform(rng, 0.08, 1.2),
        log_uniform(rng, 0.02, 0.08),
    )
    slab = _any(rng, BOX, BOX, CUSHION)
    meshes = [_any(rng, slab, slab, slab, ROD).placed([width, thick, depth])]
    support = rng.random()
    if support < 0.6:
        for z in (post - depth, depth - post):
            meshes += _mirrored(BOX.placed([post, legs / 2, post], [width - post, -legs / 2, z]))
    elif support < 0.8:
        post *= rng.choice([1, 4])
        meshes += _mirrored(BOX.placed([post, legs / 2, depth], [width - post, -legs / 2, 0]))
    else:
        meshes.append(lathe([depth, post, post], [-legs, -0.9 * legs, 0]))
    if rng.random() < 0.65:
        back, lean = rng.uniform(0.2, 0.7), rotation(X, -rng.uniform(0, 20))
        meshes.append(slab.placed([width, back, min(thick, 0.15)], [0, back, -depth], lean))
        if rng.random() < 0.5:
            size = [min(thick, 0.15), rng.uniform(0.03, 0.25), depth]
            meshes += _mirrored(slab.placed(size, [width, 0.25, 0]))
    return meshes


def _cabinet(rng: Generator) -> list[Mesh]:
    """Shelves, a crate or a trough."""
    size = rng.uniform([0.3, 0.4, 0.12], [1, 1, 0.6])
    levels = np.linspace(-1, 1, rng.integers(2, 7))
    meshes = [BOX.placed(size * [1, 0.02, 1], size * Y * level) for level in levels]
    meshes += _mirrored(BOX.placed(size * [0.02, 1, 1], size * X))
    return meshes + [
        BOX.placed(size * [1, 1, 0.02], size * Z * z) for z in (-1, 1)[: rng.integers(3)]
    ]


def _stand(rng: Generator) -> list[Mesh]:
    """A lamp, screen, hammer or spade: a head on a stem, perhaps on a foot."""
    stem, length = log_uniform(rng, 0.015, 0.08), log_uniform(rng, 0.15, 1.3)
    shade = lathe([1, rng.uniform(0.2, 1)], [-1, 1])
    size = rng.uniform(0.15, 0.7) * np.array([1, rng.uniform(0.4, 1.4), 1])
    flat = _any(rng, BOX, ROD, CUSHION).placed([1, 1, log_uniform(rng, 0.04, 0.4)])
    head = _any(rng, shade, shade, BALL, flat, flat, flat).placed(size, (length + size[1]) * Y)
    foot = _any(rng, ROD, BOX).placed(rng.uniform([0.1, 0.01, 0.1], [0.4, 0.04, 0.3]), -length * Y)
    return [ROD.placed([stem, length, stem]), head, foot][: rng.integers(2, 4)]


def _vehicle(rng: Generator) -> list[Mesh]:
    """A cart or car, or something with wings."""
    size = rng.uniform([0.3, 0.12, 1], [0.5, 0.25, 1])
    if rng.random() < 0.6:
        cabin = _any(rng, BOX, CUSHION).placed(
            size * [0.9, 0.8, rng.uniform(0.3, 0.7)], size * [0, 1.3, -0.1]
        )
        meshes = [_any(rng, BOX, CUSHION).placed(size), cabin]
        for z in (-0.6, 0.6):
            meshes += _mirrored(ROD.placed([0.17, 0.06, 0.17], size * [0.9, -0.8, z], ON_SIDE))
        return meshes
    sweep = rotation(Y, rng.uniform(0, 40))
    meshes = [
        BALL.placed([size[1] * 0.7, size[1] * 0.7, 1]),
        BOX.placed([0.01, 0.15, 0.1], [0, 0.18, -0.85]),
    ]
    for span, z in ((rng.uniform(0.3, 0.6), 0), (0.17, -0.85)):
        meshes += _mirrored(BOX.placed([span, 0.01, span / 3.5], [span * 0.9, 0, z], sweep))
    return meshes


def _plant(rng: Generator) -> list[Mesh]:
    leaf = BOX.placed([log_uniform(rng, 0.01, 0.15), log_uniform(rng, 0.1, 0.6), 0.003])
    spread = rng.uniform(0.1, 0.4, 3)
    places = rng.normal(Y, spread, (rng.integers(8, 40), 3))
    crown = join(
        [leaf.placed(1, at, rotation(rng.normal(size=3), rng.normal(0, 70))) for at in places]
    )
    bent = crown.placed(1, Waves(rng, 1, 0.08)(crown.vertices))
    pot = lathe(rng.uniform(0.1, 0.5, 2), [0, rng.uniform(0.2, 0.7)])
    return [bent, ROD.placed([0.02, 0.5, 0.02], Y / 2), pot][: rng.integers(2, 4)]


def _assembly(rng: Generator) -> list[Mesh]:
    """A few simple solids stuck together: square and symmetric, or anyhow."""
    square = rng.random() < 0.75
    meshes = []
    for _ in range(rng.integers(2, 6)):
        turn = [None, ON_SIDE, FORWARDS][rng.integers(3)] if square else random_rotation(rng)
        size = np.exp(rng.uniform(-2.8, 0, 3)) ** 0.8
        shape = _any(rng, BOX, BOX, BOX, ROD, CUSHION, CONE, BALL)
        mesh = shape.placed(size, rng.normal(0, 0.3, 3) * [rng.integers(2), 1, 1], turn)
        meshes += _mirrored(mesh) if square else [mesh]
    return meshes


MAKERS: dict[Callable[[Generator], list[Mesh]], int] = {  # and how often each is used
    _pot: 26,
    _stone: 10,
    _brick: 12,
    _block: 14,
    _sheet: 4,
    _vessel: 17,
    _ring: 1,
    _seat: 14,
    _cabinet: 6,
    _stand: 8,
    _vehicle: 6,
    _plant: 5,
    _assembly: 15,
}
