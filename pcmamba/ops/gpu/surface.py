"""Planes and point pair features, a thread to each. A symmetric matrix is its six numbers."""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from pcmamba.ops.gpu.tiles import ceil_div, launch
from pcmamba.ops.surface import FLOOR, PAIR_FEATURES, SQUARINGS

BLOCK = 128


def fit_planes(offsets: Tensor, hint: Tensor, planes: Tensor) -> None:
    batch, places, k, _ = offsets.shape
    operands = offsets.contiguous(), hint.contiguous(), planes, batch * places, k
    launch(_planes, ceil_div(batch * places, BLOCK), *operands, FLOOR, SQUARINGS, BLOCK)


def pair_features(places: Tensor, planes: Tensor, neighbours: Tensor, pairs: Tensor) -> None:
    edges, (_, queries, k) = neighbours.numel(), neighbours.shape
    operands = places.contiguous(), planes.contiguous(), neighbours.contiguous(), pairs
    sizes = edges, places.shape[1], queries, k
    launch(_pairs, ceil_div(edges, BLOCK), *operands, *sizes, PAIR_FEATURES, BLOCK)
    pairs[..., 0] /= pairs[..., 0].mean((1, 2), keepdim=True)


@triton.jit
def _vector(first: tensor, mask: tensor) -> tuple:
    return tl.load(first, mask, 0.0), tl.load(first + 1, mask, 0.0), tl.load(first + 2, mask, 0.0)


@triton.jit
def _over_trace(xx: tensor, yy: tensor, zz: tensor, xy: tensor, xz: tensor, yz: tensor) -> tuple:
    scale = 1 / (xx + yy + zz)
    return xx * scale, yy * scale, zz * scale, xy * scale, xz * scale, yz * scale


@triton.jit
def _planes(
    offsets: tensor, hint: tensor, planes: tensor, patches: tensor, k: tensor,
    FLOOR: constexpr, SQUARINGS: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    patch = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside, zero = patch < patches, tl.full((BLOCK,), 0.0, tl.float32)
    mx, my, mz = zero, zero, zero
    for j in range(k):
        x, y, z = _vector(offsets + 3 * (patch * k + j), inside)
        mx, my, mz = mx + x / k, my + y / k, mz + z / k
    xx, yy, zz, xy, xz, yz = zero, zero, zero, zero, zero, zero
    for j in range(k):
        x, y, z = _vector(offsets + 3 * (patch * k + j), inside)
        x, y, z = x - mx, y - my, z - mz
        xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
        xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
    scale = 1 / (xx + yy + zz + 1e-9 * k)
    xx, yy, zz = xx * scale + FLOOR, yy * scale + FLOOR, zz * scale + FLOOR
    xy, xz, yz = xy * scale, xz * scale, yz * scale

    # The adjugate, [a d e ; d b f ; e f c].
    a, b, c = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    d, e, f = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
    a, b, c, d, e, f = _over_trace(a, b, c, d, e, f)
    across = xx * a + xy * d + xz * e
    for _ in tl.static_range(SQUARINGS):
        a, b, c, d, e, f = _over_trace(
            a * a + d * d + e * e, d * d + b * b + f * f, e * e + f * f + c * c,
            a * d + d * b + e * f, a * e + d * f + e * c, d * e + b * f + f * c,
        )  # fmt: skip
    hx, hy, hz = _vector(hint + 3 * patch, inside)
    nx, ny, nz = a * hx + d * hy + e * hz, d * hx + b * hy + f * hz, e * hx + f * hy + c * hz
    length = tl.sqrt(nx * nx + ny * ny + nz * nz)
    unit = 1 / tl.maximum(length, 1e-12)
    clear, roughness = tl.minimum(4 * length, 1.0), tl.sqrt(tl.maximum(across, 0.0))
    plane = nx * unit, ny * unit, nz * unit, clear, roughness, mx, my, mz
    for place in tl.static_range(8):
        tl.store(planes + 8 * patch + place, plane[place], inside)


@triton.jit
def _pairs(
    places: tensor, planes: tensor, neighbours: tensor, pairs: tensor,
    edges: tensor, n: tensor, queries: tensor, k: tensor, FEATURES: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    edge = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside, first = edge < edges, edge // k // queries * n
    to = tl.load(neighbours + edge, inside, 0)
    exists = inside & (to >= 0) & (to < n)
    own, other = first + edge // k % queries, first + to
    ax, ay, az = _vector(places + 3 * own, inside)
    bx, by, bz = _vector(places + 3 * other, exists)
    x, y, z = bx - ax, by - ay, bz - az
    length = tl.where(exists, tl.sqrt(x * x + y * y + z * z) + 1e-6, float("nan"))
    ax, ay, az = _vector(planes + 8 * own, inside)
    bx, by, bz = _vector(planes + 8 * other, exists)
    rise, fall = 2 * (ax * x + ay * y + az * z) / length, 2 * (bx * x + by * y + bz * z) / length
    bend = ax * bx + ay * by + az * bz
    a, b = tl.load(planes + 8 * own + 3, inside, 0.0), tl.load(planes + 8 * other + 3, exists, 0.0)
    pair = length, rise * a, fall * b, bend * a * b, tl.abs(rise), tl.abs(fall), tl.abs(bend)
    for place in tl.static_range(FEATURES):
        tl.store(pairs + FEATURES * edge + place, pair[place], inside)
