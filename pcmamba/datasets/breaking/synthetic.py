"""Whole labelled figures, made up from the kit."""

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.accessories import robe, worn
from pcmamba.datasets.breaking.dressing import dressed
from pcmamba.datasets.breaking.geometry import Mesh, Waves, Z, join, log_uniform, rotation
from pcmamba.datasets.breaking.kit import Kit, load_kit
from pcmamba.datasets.breaking.posing import (
    LEGS,
    bone_transforms,
    choose,
    clearance,
    random_pose,
    skinned,
)
from pcmamba.datasets.breaking.remeshing import coarsened, fused
from pcmamba.datasets.breaking.shaping import bone_stretches, shaped, simplified, stylised
from pcmamba.datasets.breaking.supports import supports
from pcmamba.models.point_labels import ARM, BODY, HEAD, LEG, OTHER
from pcmamba.scans.sampling import lengths
from pcmamba.scans.scan import Scan

# While a figure is built, its right limbs carry their class plus RIGHT.
RIGHT = 8
SUPPORTED = 0.6  # the share of re-meshed figures that stand on a plinth


def synthetic_figure(rng: Generator) -> Scan:
    """A shaped, dressed and posed figure: a labelled mesh in metres, with +y up."""
    kit = load_kit()
    lifelike = rng.random() < 0.5  # the others are freer in build and heavier in dress
    rest, joints = shaped(kit, lifelike, rng)
    if rng.random() < (0.1 if lifelike else 0.5):
        rest = stylised(kit, rest, joints, rng)
    rest = dressed(kit, simplified(kit, rest, rng), lifelike, rng)
    stance = choose(LEGS, rng)
    stretches = bone_stretches(kit, lifelike, rng)
    turns = random_pose(kit, stance, clearance(kit, rest, joints, stretches), rng)
    transforms = bone_transforms(kit, joints, turns, stretches)
    mesh = Mesh(skinned(rest, kit.skin, transforms), kit.faces)
    regions = _regions(kit, stance, rng)
    if stance == "sitting" and rng.random() < 0.6:  # the seat flattens what rests on it
        seat = (kit.labels != ARM) & (kit.vertices[:, 1] > 0.6)
        height = joints[kit.joint["thigh_l"], 1] - rng.uniform(0.05, 0.09)
        mesh.vertices[seat, 1] = np.maximum(mesh.vertices[seat, 1], height)
    if rng.random() < (0.55 if lifelike else 0.85):
        layers = [(mesh, regions)]
        for joint, extra in worn(kit, rest, lifelike, rng):
            transform = transforms[kit.joint[joint]]
            region = regions[kit.skin[:, kit.joint[joint]].argmax()]
            placed = extra.placed(at=transform[:, 3], turn=transform[:, :3])
            layers.append((placed, np.full(len(placed.vertices), region)))
        if not lifelike and rng.random() < (0.4 if stance == "standing" else 0.15):
            layers.append(_robe(kit, mesh.vertices, rng))
        if rng.random() < SUPPORTED:
            for support in supports(kit, mesh.vertices, stance, rng):
                layers.append((support, np.full(len(support.vertices), OTHER)))
        mesh, regions = _fuse(layers, log_uniform(rng, 0.008, 0.013 if lifelike else 0.02))
    if rng.random() < 0.25:
        mesh, regions = coarsened(mesh, regions, log_uniform(rng, 0.014, 0.034))
    warp = Waves(rng, rng.uniform(0.6, 1.5), rng.uniform(0, 0.007 if lifelike else 0.014))
    vertices = (mesh.vertices + warp(mesh.vertices)) * rng.lognormal(0, 0.035, 3)
    faces = mesh.faces
    if rng.random() < 0.75:  # otherwise limbs that touch stay together as one part
        a, b, c = regions[faces.T]
        faces = faces[((a ^ b) != RIGHT) & ((b ^ c) != RIGHT) & ((c ^ a) != RIGHT)]
    return Scan(vertices, faces, "a synthetic figure", regions % RIGHT)


def _regions(kit: Kit, stance: str, rng: Generator) -> np.ndarray:
    """Label the template, with shoulders, neck and hips falling to either side of a border."""
    ragged = Waves(rng, 0.1, rng.uniform(0, 0.008))
    places = kit.folded + ragged(kit.vertices)
    x, y, z = places.T
    regions = np.full(len(x), BODY, np.uint8)

    hips = rng.choice(3, p=[0.55, 0.3, 0.15])  # along the groin, across the thighs, at the waist
    level = rng.uniform(*[(0.74, 0.8), (0.7, 0.82), (0.84, 0.98)][hips])
    slope = rng.uniform(0.3, 1) if hips == 0 else rng.uniform(0, 0.2)
    if stance == "sitting" and rng.random() < 0.5:
        level, slope = rng.uniform(0.6, 0.75), 0
    regions[(y < level + slope * x + rng.uniform(-0.1, 0.4) * z) & (kit.labels != ARM)] = LEG

    from_shoulder = places - kit.at("upperarm_l")
    outwards = rotation(Z, -rng.uniform(0, 35))[:, 0]
    beyond = from_shoulder @ outwards > rng.triangular(-0.045, -0.01, 0.05)
    shoulder = (lengths(from_shoulder) < 0.13) & (y > 1.25)
    regions[beyond & ((kit.labels == ARM) | shoulder)] = ARM

    neck = y + rng.uniform(0.2, 0.6) * z - 1.5 * x**2 > rng.triangular(1.37, 1.43, 1.48)
    skull = kit.skin[:, kit.joint["head"]] > 0.8
    regions[(neck & (x < 0.13)) | skull] = HEAD
    regions[np.isin(regions, (ARM, LEG)) & (kit.vertices[:, 0] < 0)] += RIGHT
    return regions


def _robe(kit: Kit, posed: np.ndarray, rng: Generator) -> tuple[Mesh, np.ndarray]:
    """A skirt is body down to the knee; what a longer one covers is leg."""
    y = kit.vertices[:, 1]
    covered = posed[(kit.labels != ARM) & (y < 1.1) & (y > 0.08)]
    top, ankle = (
        posed[(kit.labels == BODY) & (np.abs(y - 1.02) < 0.02), 1].mean(),
        covered[:, 1].min(),
    )
    share = rng.uniform(0.3, 0.6) if rng.random() < 0.7 else rng.uniform(0.8, 1)
    skirt = robe(covered, top, top - share * (top - ankle), rng)
    border = top - (top - ankle) * (1 if share < 0.7 else rng.uniform(0.2, 0.5))
    return skirt, np.where(skirt.vertices[:, 1] < border, LEG, BODY)


def _fuse(layers: list[tuple[Mesh, np.ndarray]], cell: float) -> tuple[Mesh, np.ndarray]:
    from scipy.spatial import KDTree

    whole = join([mesh for mesh, _ in layers])
    regions = np.concatenate([regions for _, regions in layers]).astype(np.uint8)
    skin = fused(whole, cell)
    tree = KDTree(whole.vertices, balanced_tree=False, compact_nodes=False)
    return skin, regions[tree.query(skin.vertices, eps=0.5)[1]]
