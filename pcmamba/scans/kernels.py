"""The loops of scan geometry that numpy cannot do quickly."""

import numpy as np
from numpy import ndarray

from pcmamba.ops.cpu.kernel import Kernel, inlined
from pcmamba.ops.process import one_thread


def components(links: ndarray, count: int) -> ndarray:
    """For each of `count` items, the lowest item that it is joined to.

    A row of `links`, such as an edge or a triangle, joins the items that it names.
    """
    roots = np.arange(count)
    with one_thread():
        _join(_plain(links, np.int64), roots)
    return roots


def local_planes(points: ndarray, neighbourhoods: ndarray) -> tuple[ndarray, ndarray]:
    """For each row of indices: its plane's normal, of either sign, and the shares of its variance
    along its three principal axes, least first."""
    normals, spreads = np.zeros((2, len(neighbourhoods), 3))
    indices = _plain(neighbourhoods, np.int64)
    with one_thread():
        _fit_planes(_plain(points, np.float64), indices, normals, spreads)
    return normals, spreads


def triangle_areas(vertices: ndarray, faces: ndarray) -> ndarray:
    areas = np.empty(len(faces))
    with one_thread():
        _areas(_plain(vertices, np.float64), _plain(faces, np.int64), areas)
    return areas


def first_hits(vertices: ndarray, faces: ndarray, starts: ndarray, normals: ndarray) -> ndarray:
    """How far each line, either way from its start, runs to another triangle; else infinity."""
    distances = np.full(len(starts), np.inf)
    lines = np.ascontiguousarray(np.hstack([starts, normals]).T)
    mesh = _plain(vertices, np.float64), _plain(faces, np.int64)
    with one_thread():
        _cast(*mesh, lines, distances)
    return distances


def next_layers(points: ndarray, starts: ndarray, normals: ndarray, reach: ndarray) -> ndarray:
    """As `first_hits`, for a cloud: the next layer of points in a tube narrower than `reach`."""
    distances = np.full(len(starts), np.inf)
    columns, lines = np.ascontiguousarray(points.T), np.c_[starts, normals, reach]
    with one_thread():
        _probe(columns, _plain(lines, np.float64), np.empty(len(points)), distances)
    return distances


def mutual_components(neighbours: ndarray, points: ndarray, reach: ndarray, roots: ndarray) -> None:
    """Join further in `roots` the neighbours that are each within the other's `reach`."""
    with one_thread():
        _join_mutual(_plain(neighbours, np.int64), _plain(points, np.float64), reach, roots)


def _plain(array: ndarray, kind: type) -> ndarray:
    """Of the one type that a kernel is compiled for."""
    return np.require(array, kind, ["C", "W"])


@inlined
def _root(roots: ndarray, item: int) -> int:
    while roots[item] != item:
        roots[item] = roots[roots[item]]
        item = roots[item]
    return item


@Kernel
def _join(links: ndarray, roots: ndarray) -> None:
    for row in range(len(links)):
        for column in range(1, links.shape[1]):
            a, b = _root(roots, links[row, 0]), _root(roots, links[row, column])
            roots[max(a, b)] = min(a, b)
    for item in range(len(roots)):
        roots[item] = roots[roots[item]]


Vector = tuple[float, float, float]


@inlined
def _between(points: ndarray, start: int, end: int) -> Vector:
    return (
        points[end, 0] - points[start, 0],
        points[end, 1] - points[start, 1],
        points[end, 2] - points[start, 2],
    )


@inlined
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@Kernel
def _areas(vertices: ndarray, faces: ndarray, areas: ndarray) -> None:
    for face in range(len(faces)):
        u = _between(vertices, faces[face, 0], faces[face, 1])
        normal = _cross(u, _between(vertices, faces[face, 0], faces[face, 2]))
        areas[face] = np.sqrt(_dot(normal, normal)) / 2


@Kernel
def _join_mutual(near: ndarray, points: ndarray, reach: ndarray, roots: ndarray) -> None:
    for own in range(len(near)):
        for other in near[own]:
            step = _between(points, own, other)
            if np.sqrt(_dot(step, step)) < 1.000001 * min(reach[own], reach[other]):
                a, b = _root(roots, own), _root(roots, other)
                roots[max(a, b)] = min(a, b)
    for item in range(len(roots)):
        roots[item] = roots[roots[item]]


@Kernel
def _fit_planes(points: ndarray, near: ndarray, normals: ndarray, spreads: ndarray) -> None:
    k = near.shape[1]
    for row in range(len(near)):
        sx = sy = sz = xx = xy = xz = yy = yz = zz = 0.0
        for column in range(k):
            x, y, z = _between(points, near[row, 0], near[row, column])
            sx, sy, sz = sx + x, sy + y, sz + z
            xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
            xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
        xx, yy, zz = xx - sx * sx / k, yy - sy * sy / k, zz - sz * sz / k
        xy, xz, yz = xy - sx * sy / k, xz - sx * sz / k, yz - sy * sz / k
        normals[row, 2] = 1.0  # where the points span no plane
        trace = xx + yy + zz
        if not trace > 0:
            continue

        # The eigenvalues of a symmetric 3x3 matrix in closed form (Smith, 1961), for a trace of 1.
        xx, yy, zz = xx / trace - 1 / 3, yy / trace - 1 / 3, zz / trace - 1 / 3
        xy, xz, yz = xy / trace, xz / trace, yz / trace
        size = np.sqrt((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
        determinant = _dot((xx, xy, xz), _cross((xy, yy, yz), (xz, yz, zz)))
        cosine = determinant / (2 * size * size * size + 1e-30)
        angle = np.arccos(min(max(cosine, -1.0), 1.0)) / 3
        most, least = 2 * size * np.cos(angle), 2 * size * np.cos(angle + 2 * np.pi / 3)
        spreads[row, 0], spreads[row, 2] = least + 1 / 3, most + 1 / 3
        spreads[row, 1] = 1 / 3 - least - most

        # The normal is across every row of the matrix less its least eigenvalue.
        a, b, c = (xx - least, xy, xz), (xy, yy - least, yz), (xz, yz, zz - least)
        longest = 1e-30
        for normal in (_cross(a, b), _cross(b, c), _cross(c, a)):
            if _dot(normal, normal) > longest:
                longest = _dot(normal, normal)
                for axis in range(3):
                    normals[row, axis] = normal[axis] / np.sqrt(longest)


@Kernel
def _cast(vertices: ndarray, faces: ndarray, lines: ndarray, distances: ndarray) -> None:
    """The test of Moeller and Trumbore (1997), for lines that come near the triangle."""
    for face in range(len(faces)):
        corner = faces[face, 0]
        u = _between(vertices, corner, faces[face, 1])
        v = _between(vertices, corner, faces[face, 2])
        x, y, z = vertices[corner, 0], vertices[corner, 1], vertices[corner, 2]
        reach = max(_dot(u, u), _dot(v, v))
        for line in range(len(distances)):
            offset = lines[0, line] - x, lines[1, line] - y, lines[2, line] - z
            direction = lines[3, line], lines[4, line], lines[5, line]
            along = _dot(offset, direction)
            if _dot(offset, offset) - along * along > reach:
                continue
            p, q = _cross(direction, v), _cross(offset, u)
            scale = 1 / _dot(u, p)
            a, b = _dot(offset, p) * scale, _dot(direction, q) * scale
            distance = abs(_dot(v, q) * scale)
            is_own = distance * distance < 1e-10 * reach  # the triangle that the line starts on
            if a >= 0 and b >= 0 and a + b <= 1 and not is_own:
                distances[line] = min(distances[line], distance)


@Kernel
def _probe(columns: ndarray, lines: ndarray, heights: ndarray, distances: ndarray) -> None:
    for line in range(len(lines)):
        x, y, z = lines[line, 0], lines[line, 1], lines[line, 2]
        normal, reach = (lines[line, 3], lines[line, 4], lines[line, 5]), lines[line, 6]
        tube, layer = (0.6 * reach) ** 2, 0.7 * reach
        found, nearest = 0, np.inf
        for point in range(columns.shape[1]):
            offset = columns[0, point] - x, columns[1, point] - y, columns[2, point] - z
            along = _dot(offset, normal)
            if _dot(offset, offset) - along * along < tube and abs(along) > layer:
                heights[found] = along
                found += 1
                if abs(along) < abs(nearest):
                    nearest = along
        total, count = 0.0, 0
        for place in range(found):
            if abs(heights[place] - nearest) < layer:
                total, count = total + heights[place], count + 1
        if count:
            distances[line] = abs(total / count)
