"""The build of a figure: its shape, its proportions and how much detail it keeps."""

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.geometry import log_uniform, unit
from pcmamba.datasets.breaking.kit import Kit
from pcmamba.models.point_labels import HEAD
from pcmamba.scans.sampling import lengths

FINGERS = ("index", "middle", "ring", "pinky")
HAND = ("hand", "thumb", *FINGERS)
LIMB_BONES = {"upperarm": "lowerarm", "lowerarm": "hand", "thigh": "calf", "calf": "foot"}


def shaped(kit: Kit, lifelike: bool, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and joints of a random person in the rest pose."""
    amounts = rng.uniform(*kit.shape_ranges.T) * rng.uniform(0.2, 0.7 if lifelike else 1.1)
    amounts[: kit.shape["head_fat"]] = 0  # these exclude one another, so are drawn below
    amounts[kit.shape["head_round"] : kit.shape["head_triangular"] + 1] *= 0.5
    amounts[kit.shape["gender_male"]] = rng.choice([-1, 1], p=[0.4, 0.6]) * rng.uniform(0.4, 1.1)
    amounts[kit.shape["age_old"]] = rng.random() ** 3
    rivals = [
        ("weight_max", "weight_min"),
        ("muscle_max", "muscle_max", "muscle_min"),
        ("height_max", "height_min"),
        ("proportions_ideal", "proportions_uncommon"),
        ("ancestry_african", "ancestry_asian", "ancestry_caucasian"),
    ]
    for names in rivals:
        index = kit.shape[rng.choice(names)]
        amounts[index] = rng.uniform(*kit.shape_ranges[index])
    if rng.random() < 0.15:
        amounts[kit.shape["weight_max"] : kit.shape["muscle_min"] + 1] *= 0.3
        amounts[kit.shape["heavy_soft"]] = rng.uniform(0.4, 1.1)
    amounts = amounts.astype(np.float32)
    return (
        kit.vertices + np.tensordot(amounts, kit.shape_dirs, 1),
        kit.joints + np.tensordot(amounts, kit.shape_joint_dirs, 1),
    )


def bone_stretches(kit: Kit, lifelike: bool, rng: Generator) -> np.ndarray:
    """(joints, 3, 3) matrices that turn a person into a child, a cartoon or a maimed statue."""
    length, girth = np.ones((2, len(kit.joints)))
    spread = 0.04 if lifelike else rng.uniform(0.04, 0.14)
    arms, legs, trunk = ("upperarm", "lowerarm"), ("thigh", "calf"), ("pelvis", "spine", "clavicle")
    for bones in (arms, legs, trunk, ("neck",), ("foot", "ball"), HAND):
        length[kit.named(*bones)] *= rng.lognormal(0, spread * 0.8)
        girth[kit.named(*bones)] *= rng.lognormal(0.02, spread)
    girth[kit.named(*HAND)] *= rng.uniform(1, 1.2)
    for extremity in () if lifelike else (HAND, ("foot", "ball")):
        size = log_uniform(rng, 0.8, 1.35)
        length[kit.named(*extremity)] *= size
        girth[kit.named(*extremity)] *= size
    for bone in (*arms, *legs):
        girth[kit.named(bone)] *= rng.lognormal(0.01, spread / 2)
    head = rng.lognormal(0, spread)
    if rng.random() < 0.1:  # a child
        head *= rng.uniform(1.2, 1.7)
        length[kit.named(*legs, "neck")] *= rng.uniform(0.7, 0.95)
        girth[kit.named("lowerarm", "calf")] *= rng.uniform(1, 1.25)
    length[kit.joint["head"]], girth[kit.joint["head"]] = head * rng.lognormal(0, spread / 2), head
    for extremity in (HAND, ("foot", "ball")):
        if not lifelike and rng.random() < 0.05:
            length[kit.named(*extremity)] = girth[kit.named(*extremity)] = 0.1
    along = kit.bones[:, :, None] * kit.bones[:, None]
    return length[:, None, None] * along + girth[:, None, None] * (np.eye(3) - along)


def stylised(kit: Kit, vertices: np.ndarray, joints: np.ndarray, rng: Generator) -> np.ndarray:
    """Trade the limbs' anatomy for tapering, bulging tubes, as on a doll or an archaic statue."""
    amount, moved = rng.uniform(0.4, 1), vertices.copy()
    for bone, end in LIMB_BONES.items():
        taper, bulge = rng.uniform(0, 0.5), rng.uniform(-0.1, 0.45)
        for side in ("_l", "_r"):
            start, stop = joints[kit.joint[bone + side]], joints[kit.joint[end + side]]
            weights = kit.skin[:, kit.joint[bone + side]]
            own = np.flatnonzero(weights > 0.01)
            axis, offsets = stop - start, vertices[own] - start
            along = offsets @ axis / (axis @ axis)
            radial = offsets - along[:, None] * axis
            radius, along = lengths(radial), along.clip(0, 1)
            profile = (1 + taper * (0.5 - along)) * (1 + bulge * (np.sin(np.pi * along) - 0.6))
            wanted = np.average(radius, weights=weights[own]) * profile
            # The hip and the shoulder keep their place on the trunk.
            share = amount * weights[own] * (radius < 1.6 * wanted)
            moved[own] += (share * (wanted - radius))[:, None] * unit(radial)
    return kit.smoothed(moved, rng.integers(1, 6), kit.labels != HEAD)


def simplified(kit: Kit, vertices: np.ndarray, rng: Generator) -> np.ndarray:
    """Wear away the face and toes, and thicken the fingers, each some of the time."""
    if rng.random() < 0.25:
        vertices = kit.smoothed(vertices, rng.integers(2, 20), kit.labels == HEAD)
    if rng.random() < 0.4:
        vertices = kit.smoothed(vertices, rng.integers(5, 30), kit.vertices[:, 1] < 0.05)
    fingers = kit.skin[:, kit.named("thumb", *FINGERS)].sum(1)
    swelling = fingers * rng.uniform(0.0005, 0.005)
    if rng.random() < 0.15:  # a hand like a paddle, with its fingers barely marked
        hands = kit.skin[:, kit.named(*HAND)].sum(1)
        vertices = kit.smoothed(vertices, rng.integers(5, 40), hands > 0.5)
        swelling = swelling + hands * rng.uniform(0.002, 0.008)
    # Faces differ by more than the kit's shapes allow.
    for centre in ([0, 1.51, 0.16], [0, 1.45, 0.13], [0.03, 1.57, 0.14], [0.08, 1.53, 0.04]):
        nearness = np.exp(-((lengths(kit.folded - centre) / 0.03) ** 2))
        swelling = swelling + nearness * rng.normal(0.001, 0.002)
    return vertices + kit.smoothed(kit.normals(vertices), 2) * swelling[:, None].astype(np.float32)
