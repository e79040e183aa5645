"""Re-mesh a figure on a grid, as a scanner, a sculptor or a modeller would give it."""

import numpy as np

from pcmamba.datasets.breaking.geometry import Mesh

MARGIN = 3  # empty cells round the figure


def coarsened(mesh: Mesh, regions: np.ndarray, cell: float) -> tuple[Mesh, np.ndarray]:
    """A mesh of few, flat faces: the vertices of one region in one cell become one."""
    keys = np.floor((mesh.vertices - mesh.vertices.min(0)) / cell) @ [2**4, 2**14, 2**24] + regions
    _, first, merged = np.unique(keys, return_index=True, return_inverse=True)
    sums = [np.bincount(merged, column) for column in mesh.vertices.T]
    faces = merged[mesh.faces]
    faces = faces[(faces != np.roll(faces, 1, 1)).all(1)]
    return Mesh(np.stack(sums, 1) / np.bincount(merged)[:, None], faces), regions[first]


def fused(mesh: Mesh, cell: float) -> Mesh:
    """One skin: hidden surfaces vanish, limbs that touch fuse, and finer detail is lost."""
    origin = mesh.vertices.min(0) - MARGIN * cell
    in_cells = Mesh((mesh.vertices - origin).astype(float) / cell, mesh.faces)
    filled = _filled(in_cells)
    flat = filled.ravel()
    for stride in np.array(filled.strides) // filled.itemsize:  # blur by (1, 2, 1) / 4
        pairs = flat[stride:] + flat[:-stride]
        flat[stride:-stride] = (pairs[stride:] + pairs[:-stride]) / 4
    return _surface(filled - 0.45).placed(cell, origin)  # under a half: blurring thins the fingers


def _filled(mesh: Mesh) -> np.ndarray:
    """How full each cell is, by counting the faces that a ray along z enters and leaves."""
    shape = mesh.vertices.max(0).astype(int) + MARGIN + 2
    x, y, z = (column[mesh.faces.T] for column in mesh.vertices.T)  # each (3, faces)
    left, bottom = np.ceil(x.min(0)).astype(int), np.ceil(y.min(0)).astype(int)
    width, height = x.max(0).astype(int) + 1 - left, y.max(0).astype(int) + 1 - bottom
    rays = width * height  # through each face's bounding box
    face = np.repeat(np.arange(len(rays)), rays)
    row, column = np.divmod(np.arange(len(face)) - (np.cumsum(rays) - rays)[face], width[face])
    ray_x, ray_y = left[face] + column, bottom[face] + row
    dx, dy = x[:, face] - ray_x, y[:, face] - ray_y
    shares = dx[[1, 2, 0]] * dy[[2, 0, 1]] - dx[[2, 0, 1]] * dy[[1, 2, 0]]  # barycentric
    hit = (shares > 0).all(0) | (shares < 0).all(0)
    total = shares[:, hit].sum(0)
    depth, beyond = np.divmod((shares[:, hit] * z[:, face[hit]]).sum(0) / total + 0.5, 1)
    steps = np.zeros(shape[::-1], np.float32)  # z first: summing whole slices is faster
    depth, entering = depth.astype(int), -np.sign(total).astype(np.float32)
    np.add.at(steps, (depth, ray_y[hit], ray_x[hit]), entering * (1 - beyond).astype(np.float32))
    np.add.at(steps, (depth + 1, ray_y[hit], ray_x[hit]), entering * beyond.astype(np.float32))
    for layer in range(1, len(steps)):
        steps[layer] += steps[layer - 1]
    return steps.clip(0, 1, out=steps)


def _surface(field: np.ndarray) -> Mesh:
    """Surface nets on a (z, y, x) grid: a vertex in each cell that the zero level crosses."""
    flat, strides = field.ravel(), np.array(field.strides)[::-1] // field.itemsize
    inside = flat > 0
    quads, crossings = [], []
    for axis in range(3):
        along, u, v = np.roll(strides, -axis)
        start = np.flatnonzero(inside[along:] != inside[:-along])
        crossing = np.array(np.unravel_index(start, field.shape)[::-1], float)
        crossing[axis] += flat[start] / (flat[start] - flat[start + along])
        around = start[:, None] - [0, u, u + v, v]
        quads.append(np.where(inside[start, None], around, around[:, ::-1]))
        crossings.append(crossing)
    cells = np.concatenate(quads)
    used, number = np.zeros(len(flat), bool), np.empty(len(flat), np.int32)
    used[cells] = True
    occupied = np.flatnonzero(used)
    number[occupied] = np.arange(len(occupied))
    corners = number[cells].astype(np.int64)
    sums = [np.bincount(corners.ravel(), np.repeat(row, 4)) for row in np.hstack(crossings)]
    vertices = np.stack(sums, 1) / np.bincount(corners.ravel())[:, None]
    return Mesh(vertices, corners[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))
