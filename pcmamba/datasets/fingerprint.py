"""A few numbers that describe a cloud's shape, whatever its pose, unit and density.

The cloud is stretched until it is about as wide as long, so that a rod or a plate is described as
finely as a ball, and is expanded in spherical harmonics. A rotation only mixes the coefficients of
one degree, so their norm does not change. Norms cannot tell a shape from its mirror image; the
product of an axial and a polar vector can, as a mirror changes its sign. No direction is kept, so
the cloud cannot be rebuilt.

Each number is divided by its usual change between two exports of one scan, so that plain distance
compares fingerprints. Sets and model files store them: any change here changes those formats.
"""

import numpy as np
import torch

from pcmamba import ops
from pcmamba.ops.cpu.kernel import Kernel
from pcmamba.ops.process import one_thread
from pcmamba.scans.kernels import local_planes
from pcmamba.scans.sampling import lengths

FINGERPRINT_SIZE = 59
POINTS = 1024
NEIGHBOURS = 16
DEGREES = range(1, 7)
HANDED_DEGREES = (2, 3, 4)
THINNEST = 0.05  # of the variance, added to each axis so that a flat piece is not blown up
TINY = 1e-9


def fingerprint(cloud: np.ndarray) -> np.ndarray:
    """(FINGERPRINT_SIZE,) float32, from (points, 3) in farthest-point order."""
    points = np.array(cloud[:POINTS], np.float64)
    batch = torch.from_numpy(points)[None]
    neighbours = ops.nearest_neighbours(batch, batch, min(NEIGHBOURS, len(points)))[0].numpy()
    weights = _area_weights(points, neighbours)
    centred = _unit_size(points - weights @ points, weights)
    variances, axes = np.linalg.eigh((centred.T * weights) @ centred)
    stretch = (axes / np.sqrt(variances + THINNEST)) @ axes.T
    stretched = _unit_size(centred @ stretch, weights)

    radii = lengths(stretched)
    directions = stretched / (radii[:, None] + TINY)
    elongation = lengths(centred) - radii
    # Four ways to weigh the points. All fade at the centre, where a direction means nothing.
    profiles = np.array([np.ones_like(radii), 3 * (radii - 1), 3 * elongation, np.cos(5 * radii)])
    profiles *= np.tanh(2 * radii) * weights
    coefficients = _expansion(profiles, directions)
    polar = np.sqrt(3) * profiles[[0, 1, 3]] @ directions

    numbers = [
        np.sqrt(np.abs(variances[:2])) / 0.002,
        _roughness(points, neighbours) / 0.005,
        profiles.sum(1) / [0.001, 0.001, 0.001, 0.004],
    ]
    for degree in DEGREES:
        numbers.append(np.linalg.norm(coefficients[degree], axis=1) / (0.003 + 0.0006 * degree))
    for degree in HANDED_DEGREES:
        numbers.append(_handedness(coefficients[degree], polar) / 0.0035)
    return np.concatenate(numbers, dtype=np.float32)


def fingerprints(clouds: np.ndarray) -> np.ndarray:
    """(clouds, FINGERPRINT_SIZE) float32."""
    rows = [fingerprint(cloud) for cloud in clouds]
    return np.array(rows, np.float32).reshape(-1, FINGERPRINT_SIZE)


def _area_weights(points: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Each point's share of the surface, which evens out the luck of the draw."""
    squared = np.empty(neighbours.shape, np.float32)
    with one_thread():
        _square_distances(points, neighbours, squared)
    spacing = squared[:, :2].sum() / len(points) or squared.mean() or 1.0  # points may be repeated
    weights = 1 / (np.exp(squared / (-2 * spacing)) @ np.ones(neighbours.shape[1]))
    return weights / weights.sum()


@Kernel
def _square_distances(points: np.ndarray, neighbours: np.ndarray, squared: np.ndarray) -> None:
    for row in range(len(points)):
        for rank in range(neighbours.shape[1]):
            other = neighbours[row, rank]
            total = 0.0
            for axis in range(3):
                total += (points[other, axis] - points[row, axis]) ** 2
            squared[row, rank] = total


def _unit_size(centred: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return centred / (np.sqrt(weights @ lengths(centred) ** 2) or 1.0)


def _roughness(points: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """How far from flat the smoother and the rougher half are: one wall, or two close ones."""
    _, spreads = local_planes(points, neighbours[:256, :12])
    shares = np.sort(np.sqrt(np.abs(spreads[:, 0])))
    half = len(shares) // 2
    return np.array([shares[: half + 1].mean(), shares[half:].mean()])


def _expansion(profiles: np.ndarray, directions: np.ndarray) -> dict[int, np.ndarray]:
    """For each degree l, (profiles, 2 l + 1): the coefficients of the orders m = -l ... l."""
    last = DEGREES[-1]
    harmonics = np.zeros((2, last + 1, last + 1, len(directions)))
    with one_thread():
        _fill_harmonics(np.ascontiguousarray(directions.T), harmonics)
    sums = harmonics.reshape(-1, len(directions)) @ profiles.T
    real, imaginary = sums.reshape(2, last + 1, last + 1, -1)
    upper = (real + 1j * imaginary).transpose(0, 2, 1)  # (l, profiles, m) for m from 0
    lower = upper.conj() * (-1) ** np.arange(last + 1)
    table = np.concatenate([lower[..., :0:-1], upper], axis=2)
    return {degree: table[degree, :, last - degree : last + degree + 1] for degree in DEGREES}


@Kernel
def _fill_harmonics(directions: np.ndarray, out: np.ndarray) -> None:
    """(real or imaginary, l, m, points), by the Legendre recurrence; scipy's takes too long."""
    x, y, z = directions[0], directions[1], directions[2]
    for m in range(out.shape[2]):
        factor = -np.sqrt(1 + 0.5 / max(m, 1))
        for i in range(len(x)):
            if m == 0:
                out[0, 0, 0, i], out[1, 0, 0, i] = 1.0, 0.0
            else:
                real, imaginary = out[0, m - 1, m - 1, i], out[1, m - 1, m - 1, i]
                out[0, m, m, i] = factor * (real * x[i] - imaginary * y[i])
                out[1, m, m, i] = factor * (real * y[i] + imaginary * x[i])
        for degree in range(m + 1, out.shape[1]):
            rise = np.sqrt((4 * degree**2 - 1) / (degree**2 - m**2))
            fall = np.sqrt(((degree - 1) ** 2 - m**2) / (4 * (degree - 1) ** 2 - 1))
            for part in range(2):
                above, before = out[part, degree - 1, m], out[part, max(degree - 2, 0), m]
                for i in range(len(x)):
                    out[part, degree, m, i] = rise * (z[i] * above[i] - fall * before[i])


def _handedness(coefficients: np.ndarray, polar: np.ndarray) -> np.ndarray:
    """Nine numbers that a rotation keeps and a mirror negates.

    Two profiles make one complex wave, whose angular momentum is an axial vector.
    """
    degree = coefficients.shape[1] // 2
    m = np.arange(-degree, degree + 1)
    waves = coefficients[[0, 0, 1]] + 1j * coefficients[[1, 2, 2]]
    ladder = np.sqrt(degree * (degree + 1) - m[:-1] * m[1:])
    across = (waves[:, 1:] * waves[:, :-1].conj()) @ ladder
    along = np.abs(waves) ** 2 @ m
    axial = np.c_[across.real, across.imag, along]
    axial /= degree * np.linalg.norm(waves, axis=1, keepdims=True) + TINY
    # Divided so, the product changes no faster than either vector does.
    sizes = np.hypot(lengths(axial)[:, None], lengths(polar)) + TINY
    return (axial @ polar.T / sizes).ravel()
