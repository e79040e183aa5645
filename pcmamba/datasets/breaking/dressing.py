"""Clothes, armour and hair that follow the skin, as offsets along its normal.

Regions are given in the template's coordinates, so they fit every shape.
"""

import numpy as np
from numpy.random import Generator

from pcmamba.datasets.breaking.geometry import Waves, log_uniform, ramp, unit
from pcmamba.datasets.breaking.kit import Kit
from pcmamba.models.point_labels import ARM, BODY, HEAD
from pcmamba.scans.sampling import lengths


def dressed(kit: Kit, vertices: np.ndarray, lifelike: bool, rng: Generator) -> np.ndarray:
    bulk = 0.5 if lifelike else 1
    offset = _hair(kit, rng)
    if rng.random() < (0.3 if lifelike else 0.75):
        cloth = bulk * np.maximum(_shirt(kit, rng), _trousers(kit, rng))
        vertices = kit.smoothed(vertices, rng.integers(1, 8), cloth > 0.003)  # hides the muscles
        stretch = rng.choice([0.25, 1, 2.5])  # folds that hang, crumple or ring the limb
        folds = Waves(rng, rng.uniform(0.06, 0.2), rng.uniform(0, 0.008), 1)
        offset += cloth + ramp(cloth, 0, 0.01) * folds(kit.vertices * [1, stretch, 1])[:, 0]
        for extra, share in ((_armour, 0.25), (_belt, 0.3), (_collar, 0.3), (_boots, 0.4)):
            if rng.random() < share * bulk:
                offset += extra(kit, rng)
    if rng.random() < 0.6:  # no two sculptors agree on anatomy
        lumps = Waves(rng, rng.uniform(0.15, 0.4), rng.uniform(0, 0.004 * bulk), 1)
        offset += lumps(kit.folded)[:, 0] * (_down_the_arm(kit) < 0.45)
    normals = unit(kit.smoothed(kit.normals(vertices), 4))
    return vertices + normals * offset[:, None].astype(np.float32)


def _down_the_arm(kit: Kit) -> np.ndarray:
    """Metres from the shoulder, with the wrist at 0.45; zero off the arm."""
    return lengths(kit.folded - kit.at("upperarm_l")) * (kit.labels == ARM)


def _shirt(kit: Kit, rng: Generator) -> np.ndarray:
    y, reach = kit.vertices[:, 1], _down_the_arm(kit)
    thickness, hem = log_uniform(rng, 0.003, 0.025), rng.uniform(0.75, 1)
    trunk = ramp(y, hem - 0.01, hem) * ramp(y, 1.42, 1.36) * (kit.labels != HEAD)
    trunk *= 1 + rng.uniform(0, 1) * ramp(y, 1.25, 1.05)  # hangs loose at the waist
    cuff = rng.uniform(0.36, 0.44) if rng.random() < 0.6 else rng.uniform(0.05, 0.3)
    sleeve = (thickness + rng.random() ** 3 * 0.06 * reach) * ramp(reach, cuff + 0.01, cuff)
    return np.where(kit.labels == ARM, sleeve, thickness * trunk)


def _trousers(kit: Kit, rng: Generator) -> np.ndarray:
    y = kit.vertices[:, 1]
    hem = rng.uniform(0.05, 0.14) if rng.random() < 0.65 else rng.uniform(0.25, 0.7)
    thickness = log_uniform(rng, 0.004, 0.025) + rng.random() ** 2 * 0.035 * ramp(y, 0.7, 0.12)
    return thickness * ramp(y, hem - 0.01, hem) * ramp(y, 1.02, 0.95) * (kit.labels != ARM)


def _armour(kit: Kit, rng: Generator) -> np.ndarray:
    """Overlapping rows of plates on the trunk and shoulders."""
    x, y, _ = kit.vertices.T
    guards = (kit.labels == ARM) & (_down_the_arm(kit) < rng.uniform(0, 0.2))
    cuirass = (kit.labels == BODY) & (y > rng.uniform(0.82, 1)) & (y < 1.38)
    plate = rng.uniform(0.04, 0.09)
    relief = -y / plate % 1 + 0.5 * (x / plate % 1)
    return (guards | cuirass) * (rng.uniform(0.004, 0.02) + rng.uniform(0, 0.01) * relief)


def _belt(kit: Kit, rng: Generator) -> np.ndarray:
    near = np.abs(kit.vertices[:, 1] - rng.uniform(0.93, 1.08)) < rng.uniform(0.015, 0.04)
    return near * (kit.labels == BODY) * rng.uniform(-0.015, 0.02)


def _collar(kit: Kit, rng: Generator) -> np.ndarray:
    x, y, z = kit.folded.T
    height = (y + 0.4 * z - rng.uniform(1.39, 1.42)) / 0.02
    return np.exp(-(height**2)) * ramp(x, 0.12, 0.08) * rng.uniform(0.008, 0.03)


def _boots(kit: Kit, rng: Generator) -> np.ndarray:
    top = rng.uniform(0.1, 0.45)
    return ramp(kit.vertices[:, 1], top + 0.01, top) * rng.uniform(0.004, 0.016)


def _hair(kit: Kit, rng: Generator) -> np.ndarray:
    x, y, z = kit.folded.T
    offset = np.zeros(len(y))
    if rng.random() < 0.7:
        hairline = y - rng.uniform(0.5, 1) * (z - 0.13) - rng.uniform(1.58, 1.62)
        offset += ramp(hairline, 0, rng.uniform(0.005, 0.04)) * log_uniform(rng, 0.004, 0.028)
    if rng.random() < 0.12:
        beard = (
            ramp(y, 1.48, 1.455) * ramp(y, 1.42, 1.44) * ramp(z, 0.04, 0.1) * ramp(x, 0.09, 0.04)
        )
        offset += beard * rng.uniform(0.006, 0.03)
    curls = Waves(rng, rng.uniform(0.03, 0.12), 0.3 * rng.random() ** 2)
    return offset * (1 + curls(kit.vertices)[:, 0]) * (kit.labels == HEAD)
