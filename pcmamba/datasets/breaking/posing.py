"""Random poses, and the skinning that applies them. Angles are in degrees."""

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.geometry import X, Y, Z, rotation, swing, unit
from pcmamba.datasets.breaking.kit import Kit
from pcmamba.datasets.breaking.shaping import FINGERS
from pcmamba.models.point_labels import ARM

Turns = dict[str, np.ndarray]  # by joint name; limbs are posed as left ones and then mirrored
MIRROR = np.diag([-1.0, 1, 1])

# share, then the ranges of: lift to the side, swing forwards, bend of the elbow
ARMS = {
    "down": (0.27, (3, 18), (-10, 12), (0, 30)),
    "apart": (0.22, (18, 60), (-10, 15), (0, 35)),
    "spread": (0.13, (70, 100), (-10, 15), (0, 20)),
    "holding": (0.18, (5, 35), (-15, 45), (40, 115)),
    "raised": (0.10, (70, 150), (-10, 50), (10, 115)),
    "reaching": (0.10, (5, 70), (-35, 100), (0, 135)),
}
# share, then the ranges of: bend of the hip, bend of the knee
LEGS = {
    "standing": (0.62, (-5, 6), (-4, 10)),
    "striding": (0.18, (-25, 45), (0, 60)),
    "sitting": (0.13, (65, 95), (60, 110)),
    "kneeling": (0.07, (0, 100), (85, 140)),
}


def choose(postures: dict, rng: Generator) -> str:
    return str(rng.choice(list(postures), p=[posture[0] for posture in postures.values()]))


def random_pose(kit: Kit, stance: str, least_lift: float, rng: Generator) -> np.ndarray:
    """(joints, 3, 3) rotations, each relative to the joint's parent."""
    turns = np.tile(np.eye(3), (len(kit.joints), 1, 1))
    liveliness = rng.choice([0.2, 1, 2], p=[0.5, 0.35, 0.15])
    for name, spread in (
        ("spine_01", 4),
        ("spine_02", 4),
        ("spine_03", 4),
        ("neck_01", 7),
        ("head", 9),
    ):
        turns[kit.joint[name]] = rotation(rng.normal(size=3), rng.normal(0, spread * liveliness))
    posture = choose(ARMS, rng)
    for side, flip in (("_l", np.eye(3)), ("_r", MIRROR)):
        if rng.random() < 0.3:
            posture = choose(ARMS, rng)
        for name, turn in (
            _arm(kit, posture, least_lift, rng) | _hand(kit, rng) | _leg(stance, rng)
        ).items():
            turns[kit.joint[name + side]] = flip @ turn @ flip
    return turns


def clearance(kit: Kit, vertices: np.ndarray, joints: np.ndarray, stretches: np.ndarray) -> float:
    """The lift at which a hanging arm just touches the trunk, instead of sinking into it."""
    still = bone_transforms(kit, joints, np.tile(np.eye(3), (len(joints), 1, 1)), stretches)
    flank = (kit.labels != ARM) & (np.abs(kit.vertices[:, 1] - 0.92) < 0.18)
    x, y, _ = skinned(vertices[flank], kit.skin[flank], still).T
    arm = kit.joint["upperarm_l"]
    shoulder = still[arm] @ np.r_[joints[arm], 1]
    return float(np.degrees(np.arctan2(x + 0.035 - shoulder[0], shoulder[1] - y).max()))


def _arm(kit: Kit, posture: str, least_lift: float, rng: Generator) -> Turns:
    lift, forwards, bend = (rng.uniform(*span) for span in ARMS[posture][1:])
    lift = max(lift, least_lift + rng.uniform(-3, 6))
    upper = unit(kit.at("lowerarm_l") - kit.at("upperarm_l"))
    lower = unit(kit.at("hand_l") - kit.at("lowerarm_l"))
    direction = rotation(X, -forwards) @ rotation(Z, lift) @ -Y
    shrug = rotation(Z, max(lift - 50, 0) * 0.25 + rng.normal(0, 4))
    twist = rng.normal(-55 if posture == "raised" else -10, 18)
    roll = rotation(lower, rng.normal(0, 18))  # of the forearm, and as much again of the wrist
    rest_bend = np.degrees(np.arccos(upper @ lower))
    return {
        "clavicle": shrug,
        "upperarm": shrug.T @ swing(upper, direction) @ rotation(upper, twist),
        "lowerarm": rotation(np.cross(upper, lower), bend - rest_bend) @ roll,
        "hand": roll @ rotation(rng.normal(size=3), rng.normal(0, rng.choice([12, 12, 32]))),
    }


def _hand(kit: Kit, rng: Generator) -> Turns:
    """An open hand, a relaxed one or a fist, with the fingers together or apart."""
    curl = rng.uniform(*[(-18, 5), (5, 35), (50, 80)][rng.choice(3, p=[0.45, 0.3, 0.25])])
    middle = kit.bones[kit.joint["middle_01_l"]]
    knuckles = kit.at("index_01_l") - kit.at("pinky_01_l")
    together = rng.uniform(-0.7, 1.1)
    turns = {}
    for finger in FINGERS:
        bone = kit.bones[kit.joint[f"{finger}_01_l"]]
        bent = rotation(knuckles, -curl + rng.normal(0, 5))
        turns[f"{finger}_01"] = bent @ swing(bone, bone + together * (middle - bone))
        turns[f"{finger}_02"] = turns[f"{finger}_03"] = bent
    thumb = kit.bones[kit.joint["thumb_02_l"]]
    tucked = rng.uniform(-0.35, 0.7) if curl < 50 else rng.uniform(0.4, 0.9)
    turns["thumb_01"] = rotation(middle, rng.uniform(-45, 5) if curl < 50 else 0)
    turns["thumb_02"] = swing(thumb, thumb + tucked * (middle - thumb))
    return turns


def _leg(stance: str, rng: Generator) -> Turns:
    hip, knee = (rng.uniform(*span) for span in LEGS[stance][1:])
    apart = rng.uniform(-6, 3) if rng.random() < 0.75 else rng.uniform(0, 15)
    pointed = rng.uniform(15, 60) if rng.random() < 0.15 else rng.normal(0, 6)
    return {
        "thigh": rotation(X, -hip) @ rotation(Z, apart) @ rotation(Y, rng.normal(4, 8)),
        "calf": rotation(X, knee),
        "foot": rotation(Y, rng.normal(4, 8)) @ rotation(X, pointed) @ rotation(Z, -apart),
    }


def bone_transforms(
    kit: Kit, joints: np.ndarray, turns: np.ndarray, stretches: np.ndarray
) -> np.ndarray:
    """(joints, 3, 4) affine maps from the rest pose to the posed figure."""
    turned, places = turns.copy(), joints.astype(float)
    for joint, parent in enumerate(kit.parents[1:], 1):
        turned[joint] = turned[parent] @ turns[joint]
        bone = stretches[parent] @ (joints[joint] - joints[parent])
        places[joint] = places[parent] + turned[parent] @ bone
    linear = turned @ stretches
    return np.concatenate([linear, places[..., None] - linear @ joints[..., None]], 2)


def skinned(vertices: np.ndarray, skin: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    blend = (skin @ transforms.reshape(-1, 12).astype(np.float32)).reshape(-1, 3, 4)
    return np.einsum("nij,nj->ni", blend[..., :3], vertices) + blend[..., 3]
