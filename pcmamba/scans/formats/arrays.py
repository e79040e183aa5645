"""NPY files, and the steps from arrays to a `Scan` that the readers share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.checks import check_size
from pcmamba.scans.formats.soundness import check_indices
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan

MAX_COLUMNS = 16  # wider arrays hold the points in columns, or are no points at all
ROWS_AT_ONCE = 16_384
GREY = 180  # for the uncoloured parts of a coloured scan
COLOUR_NAMES = (
    ("red", "green", "blue"),
    ("r", "g", "b"),
    ("diffuse_red", "diffuse_green", "diffuse_blue"),
)
NORMAL_NAMES = (("nx", "ny", "nz"), ("normal_x", "normal_y", "normal_z"))
UNNAMED_ROWS = 1000  # that show what a column holds


def read_npy(source: Source) -> Scan:
    # A memory map allocates nothing, and refuses pickled objects and a file that is cut short.
    array = np.lib.format.open_memmap(source.path, mode="r")
    check_size(array.size if array.dtype.names else max(array.shape, default=0))
    return from_array(array)


def from_array(array: np.ndarray) -> Scan:
    """A copy of the fields x, y and z, or of the first three columns and any normals after them."""
    if array.dtype.names:
        return from_columns({name: array[name].ravel() for name in array.dtype.names})
    if array.ndim == 3 and len(array) == 1:  # a batch of one
        array = array[0]
    if array.ndim != 2 or not 3 <= array.shape[1] <= MAX_COLUMNS or array.dtype.kind not in "fiu":
        raise PcmError(
            f"an array of {array.dtype} with shape {array.shape} is not a point cloud. "
            "Give numbers of shape (points, 3)."
        )
    return Scan(_stacked(list(array[:, :3].T), np.float64), normals=normals_among(array))


def normals_among(table: np.ndarray) -> np.ndarray | None:
    """The three unnamed columns after the coordinates, if nearly all their rows have length 1."""
    if table.shape[1] < 6 or not len(table):
        return None
    with np.errstate(all="ignore"):
        sizes = np.linalg.norm(table[:UNNAMED_ROWS, 3:6].astype(np.float64), axis=1)
        if np.mean(np.abs(sizes - 1) < 0.02) < 0.9:
            return None
        return np.nan_to_num(table[:, 3:6].astype(np.float32), posinf=0, neginf=0)


def from_columns(columns: Mapping[str, np.ndarray]) -> Scan:
    """The coordinates, colours and normals among columns that have their usual names."""
    lowered = {name.lower(): column for name, column in columns.items()}

    def find(*choices: Sequence[str]) -> list[np.ndarray] | None:
        for names in choices:
            if all(name in lowered and lowered[name].dtype.kind in "fiu" for name in names):
                return [lowered[name] for name in names]
        return None

    coordinates, colours, normals = find("xyz"), find(*COLOUR_NAMES), find(*NORMAL_NAMES)
    if not coordinates:
        found = ", ".join(list(columns)[:8]) or "none"
        raise PcmError(f"its points have no x, y and z (found: {found}). Export the coordinates.")
    return Scan(
        _stacked(coordinates, np.float64),
        colours=as_colours(_stacked(colours, np.result_type(*colours).type)) if colours else None,
        normals=_stacked(normals, np.float32) if normals else None,
    )


def as_colours(values: np.ndarray | None) -> np.ndarray | None:
    """(n, 3) uint8 from RGB or RGBA that runs to 1, to 255 or to 65,535."""
    if values is None or values.ndim != 2 or values.shape[1] < 3 or not len(values):
        return None
    values = values[:, :3]
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "f":
        values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0).clip(min=0)
        if values.max() < 1.5:  # rounding takes some a little over 1
            values = (255 * values.clip(max=1)).round()
    if values.max() > 255:
        values = values // 256
    return values.astype(np.uint8)


def pose_matrix(
    translation: Sequence[float], quaternion: Sequence[float], scale: Sequence[float] = (1, 1, 1)
) -> np.ndarray:
    """4 x 4: scale, then turn by a quaternion (x, y, z, w), then move."""
    matrix = np.eye(4)
    if any(quaternion[:3]):
        from scipy.spatial.transform import Rotation

        matrix[:3, :3] = Rotation.from_quat(quaternion).as_matrix()
    matrix[:3, :3] *= scale
    matrix[:3, 3] = translation
    return matrix


def placed(part: Scan, matrix: np.ndarray) -> Scan:
    """Moved by a 4 x 4 matrix that acts on column vectors."""
    if np.array_equal(matrix, np.eye(4)):
        return part
    linear = matrix[:3, :3]
    mirrored = np.linalg.det(linear) < 0
    normals = part.normals
    if normals is not None:
        # Normals turn by the inverse transpose, to which the cofactors are proportional.
        cofactors = np.cross(linear[[1, 2, 0]], linear[[2, 0, 1]])
        normals = normals @ (-cofactors if mirrored else cofactors).T
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return replace(
        part,
        vertices=part.vertices @ linear.T + matrix[:3, 3],
        faces=part.faces[:, ::-1] if mirrored else part.faces,
        normals=normals,
    )


def joined(parts: Sequence[Scan]) -> Scan:
    """One scan from several, each with its own face indices."""
    if len(parts) < 2:
        return parts[0] if parts else Scan(np.empty((0, 3)))
    faces, colours, start = [], [], 0
    for part in parts:
        check_indices(part.faces, len(part.vertices))
        faces.append(part.faces.astype(np.int64) + start)
        start += len(part.vertices)
        fits = part.colours is not None and part.colours.shape == part.vertices.shape
        colours.append(part.colours if fits else None)
    normals = [part.normals for part in parts if part.normals is not None]
    scan = Scan(
        np.concatenate([part.vertices for part in parts]),
        np.concatenate(faces),
        normals=np.concatenate(normals) if len(normals) == len(parts) else None,
    )
    if all(each is None for each in colours):
        return scan
    filled = [
        np.full(part.vertices.shape, GREY, np.uint8) if each is None else each
        for part, each in zip(parts, colours)
    ]
    return replace(scan, colours=np.concatenate(filled))


def _stacked(columns: Sequence[np.ndarray], dtype: type) -> np.ndarray:
    """(n, 3), with NaN for the masked values of a masked array."""
    stacked: np.ndarray = np.empty((len(columns[0]), 3), dtype)
    # In blocks, so that a row of a large file is still in the cache for its second column.
    for start in range(0, len(stacked), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        for axis, column in enumerate(columns):
            stacked[rows, axis] = column[rows]
    for axis, column in enumerate(columns):
        if hasattr(column, "mask") and stacked.dtype.kind == "f":
            stacked[np.ma.getmaskarray(column), axis] = np.nan
    return stacked
