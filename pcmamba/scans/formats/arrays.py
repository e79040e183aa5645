"""Arrays, from NPY files or from a reader, as a checked `Scan`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.checks import check_size, damaged
from pcmamba.scans.scan import Scan


def read_npy(path: Path) -> Scan:
    # A memory map allocates nothing, and refuses pickled objects and a file that is cut short.
    array = np.lib.format.open_memmap(path, mode="r")
    check_size(array.size if array.dtype.names else max(array.shape, default=0))
    return scan_of(coordinates(array))


def coordinates(array: np.ndarray) -> np.ndarray:
    """A new (n, 3) array: the fields x, y and z, or the first three columns."""
    if array.dtype.names:
        return named_coordinates({name: array[name].ravel() for name in array.dtype.names})
    if array.ndim == 3 and len(array) == 1:  # a batch of one
        array = array[0]
    # Wide arrays hold the points in columns, or are no points at all.
    if array.ndim != 2 or not 3 <= array.shape[1] <= 16 or array.dtype.kind not in "fiu":
        raise PcmError(
            f"an array of {array.dtype} with shape {array.shape} is not a point cloud. "
            "Give numbers of shape (points, 3)."
        )
    return np.array(array[:, :3], np.float64, order="C")


def named_coordinates(columns: dict[str, np.ndarray]) -> np.ndarray:
    lowered = {name.lower(): column for name, column in columns.items()}
    if not {"x", "y", "z"} <= lowered.keys():
        found = ", ".join(list(columns)[:8]) or "none"
        raise PcmError(f"its points have no x, y and z (found: {found}). Export the coordinates.")
    return np.stack([lowered[axis] for axis in "xyz"], axis=1, dtype=np.float64)


def scan_of(
    vertices: np.ndarray, faces: np.ndarray | None = None, labels: np.ndarray | None = None
) -> Scan:
    """Check the face indices, and drop the vertices that are not finite with their faces."""
    if not len(vertices):
        raise PcmError("holds no points. Export it again.")
    vertices = np.ascontiguousarray(vertices, np.float64)
    if vertices.shape[1:] != (3,):
        raise damaged("a vertex lacks a coordinate")
    if faces is None or not len(faces):
        faces = np.empty((0, 3), np.int64)
    elif not (faces.min() >= 0 and faces.max() < len(vertices)):
        wrong = faces.min() if faces.min() < 0 else faces.max()
        raise damaged(f"a face uses vertex {wrong:.0f}, and there are {len(vertices):,} vertices")
    faces = np.ascontiguousarray(faces, np.int64)
    if np.isfinite(vertices).all():
        return Scan(vertices, faces, labels=labels)
    finite = np.isfinite(vertices).all(1)
    if not finite.any():
        raise PcmError(f"none of its {len(vertices):,} points is finite. Export it again.")
    faces = (np.cumsum(finite) - 1)[faces[finite[faces].all(1)]]
    labels = None if labels is None else labels[finite]
    return Scan(vertices[finite], faces, labels=labels, dropped=int((~finite).sum()))


def joined(parts: Sequence[tuple[np.ndarray, np.ndarray | None]]) -> Scan:
    """One scan from several (vertices, faces), each with its own indices."""
    vertices, faces, start = [np.empty((0, 3))], [np.empty((0, 3), np.int64)], 0
    for points, triangles in parts:
        if triangles is not None and len(triangles):
            if triangles.min() < 0 or triangles.max() >= len(points):
                raise damaged("a face uses a vertex that does not exist")
            faces.append(triangles.astype(np.int64) + start)
        vertices.append(points)
        start += len(points)
    return scan_of(np.concatenate(vertices), np.concatenate(faces))
