"""Planes and point pair features, a place at a time."""

import math

import numpy as np
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.edges import checked
from pcmamba.ops.cpu.kernel import Kernel, inlined
from pcmamba.ops.surface import FLOOR, SQUARINGS

Vector = tuple[float, float, float]
Symmetric = tuple[float, float, float, float, float, float]  # xx, yy, zz, xy, xz, yz


def pair_features(places: Tensor, planes: Tensor, neighbours: Tensor, pairs: Tensor) -> None:
    _pairs(places, planes, checked(neighbours, places), pairs)


@inlined
def _covariance(patch: ndarray) -> tuple[Vector, Symmetric]:
    x = y = z = xx = yy = zz = xy = xz = yz = 0.0
    for j in range(len(patch)):
        u, v, w = np.float64(patch[j, 0]), np.float64(patch[j, 1]), np.float64(patch[j, 2])
        x, y, z = x + u, y + v, z + w
        xx, yy, zz = xx + u * u, yy + v * v, zz + w * w
        xy, xz, yz = xy + u * v, xz + u * w, yz + v * w
    share = 1 / len(patch)
    x, y, z = x * share, y * share, z * share
    diagonal = xx * share - x * x, yy * share - y * y, zz * share - z * z
    return (x, y, z), (*diagonal, xy * share - x * y, xz * share - x * z, yz * share - y * z)


@inlined
def _scaled(m: Symmetric, factor: float) -> Symmetric:
    xx, yy, zz, xy, xz, yz = m
    return xx * factor, yy * factor, zz * factor, xy * factor, xz * factor, yz * factor


@inlined
def _adjugate(m: Symmetric) -> Symmetric:
    xx, yy, zz, xy, xz, yz = m
    diagonal = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    return (*diagonal, xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz)


@inlined
def _times(m: Symmetric, x: float, y: float, z: float) -> Vector:
    xx, yy, zz, xy, xz, yz = m
    return xx * x + xy * y + xz * z, xy * x + yy * y + yz * z, xz * x + yz * y + zz * z


@inlined
def _squared(m: Symmetric) -> Symmetric:
    xx, xy, xz = _times(m, m[0], m[3], m[4])
    _, yy, yz = _times(m, m[3], m[1], m[5])
    return xx, yy, _times(m, m[4], m[5], m[2])[2], xy, xz, yz


@Kernel
def fit_planes(offsets: ndarray, hint: ndarray, planes: ndarray) -> None:
    for b in prange(len(offsets)):
        for i in range(offsets.shape[1]):
            middle, m = _covariance(offsets[b, i])
            m = _scaled(m, 1 / (m[0] + m[1] + m[2] + 1e-9))
            spread = m[0] + FLOOR, m[1] + FLOOR, m[2] + FLOOR, m[3], m[4], m[5]
            m = _adjugate(spread)
            m = _scaled(m, 1 / (m[0] + m[1] + m[2]))
            across = _times(spread, m[0], m[3], m[4])[0]
            for _ in range(SQUARINGS):
                m = _squared(m)
                m = _scaled(m, 1 / (m[0] + m[1] + m[2]))
            along = _times(m, hint[b, i, 0], hint[b, i, 1], hint[b, i, 2])
            length = math.sqrt(along[0] ** 2 + along[1] ** 2 + along[2] ** 2)
            for axis in range(3):
                planes[b, i, axis] = along[axis] / max(length, 1e-12)
                planes[b, i, 5 + axis] = middle[axis]
            planes[b, i, 3], planes[b, i, 4] = min(4 * length, 1.0), math.sqrt(max(across, 0.0))


@inlined
def _row(rows: ndarray, b: int, i: int) -> Vector:
    return rows[b, i, 0], rows[b, i, 1], rows[b, i, 2]


@Kernel
def _pairs(places: ndarray, planes: ndarray, neighbours: ndarray, pairs: ndarray) -> None:
    batch, queries, k = neighbours.shape
    for b in prange(batch):
        summed = 0.0
        for i in range(queries):
            x, y, z = _row(places, b, i)
            nx, ny, nz = _row(planes, b, i)
            for j in range(k):
                to = neighbours[b, i, j]
                dx, dy, dz = _row(places, b, to)
                dx, dy, dz = dx - x, dy - y, dz - z
                mx, my, mz = _row(planes, b, to)
                length = np.sqrt(dx * dx + dy * dy + dz * dz) + np.float32(1e-6)
                scale = np.float32(2) / length
                rise = (nx * dx + ny * dy + nz * dz) * scale
                fall = (mx * dx + my * dy + mz * dz) * scale
                bend = nx * mx + ny * my + nz * mz
                own, other, pair = planes[b, i, 3], planes[b, to, 3], pairs[b, i, j]
                pair[0] = length
                pair[1], pair[2], pair[3] = rise * own, fall * other, bend * own * other
                pair[4], pair[5], pair[6] = abs(rise), abs(fall), abs(bend)
                summed = summed + length
        for i in range(queries):
            for j in range(k):
                pairs[b, i, j, 0] *= queries * k / summed
