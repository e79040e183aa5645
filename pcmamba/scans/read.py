"""Find scan files, and read them or the objects of other libraries into a `Scan`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.folders import files_below
from pcmamba.scans.formats import arrays, gltf, meshes, ply, survey, table
from pcmamba.scans.formats.checks import MAX_FILE_BYTES
from pcmamba.scans.scan import Scan

READERS: dict[str, Callable[[Path], Scan]] = {
    ".ply": ply.read_ply,
    ".obj": meshes.read_obj,
    ".stl": meshes.read_stl,
    ".off": meshes.read_off,
    **dict.fromkeys((".gltf", ".glb"), gltf.read_gltf),
    ".drc": survey.read_draco,
    ".pcd": survey.read_pcd,
    **dict.fromkeys((".las", ".laz"), survey.read_las),
    ".e57": survey.read_e57,
    ".npy": arrays.read_npy,
    **dict.fromkeys((".xyz", ".pts", ".asc", ".txt", ".csv"), table.read_table),
}
SCAN_SUFFIXES = tuple(READERS)
OWN_READERS = (ply.read_ply, table.read_table)


def read_scan(path: str | os.PathLike[str]) -> Scan:
    """The whole file, or a `PcmError` that names it and the cause: never part of a shape."""
    path = Path(path)
    with _blaming(str(path)):
        reader = _reader_for(path)
        try:
            return replace(reader(path), name=str(path))
        except (PcmError, OSError, MemoryError):
            raise
        except Exception as error:  # the libraries fail on a damaged file in every possible way
            if reader in OWN_READERS:
                raise
            cause = str(error).strip().partition("\n")[0][:120] or type(error).__name__
            raise PcmError(
                f"damaged, incomplete or not {path.suffix[1:].upper()} ({cause}). "
                "Copy or export it again."
            ) from error


def as_scan(source: Any) -> Scan:
    """A path, a `Scan`, (n, 3) points, or a mesh or cloud from trimesh or Open3D."""
    if isinstance(source, Scan):
        return source
    if isinstance(source, str | os.PathLike):
        return read_scan(source)
    name = f"the {type(source).__name__}"
    with _blaming(name):
        points, faces = _points_and_faces(source)
        try:
            vertices = arrays.coordinates(_array(points))
        except (ValueError, TypeError):
            raise PcmError("not a point cloud. Give numbers of shape (points, 3).") from None
        scan = arrays.scan_of(vertices, None if faces is None else _array(faces))
        return replace(scan, name=name)


def find_scans(folder: Path) -> list[Path]:
    return [path for path in files_below(folder) if path.suffix.lower() in READERS]


def _reader_for(path: Path) -> Callable[[Path], Scan]:
    if not path.is_file():
        raise PcmError(f"{'not a file' if path.exists() else 'no such file'}. Check the path.")
    if path.suffix.lower() not in READERS:
        raise PcmError(f"not a known kind of scan. Export it as one of: {' '.join(READERS)}")
    size = path.stat().st_size
    if not size:
        raise PcmError("the file is empty. Copy or export it again.")
    if size > MAX_FILE_BYTES:
        raise PcmError(f"larger than the limit of {MAX_FILE_BYTES // 10**9} GB. Subsample it.")
    return READERS[path.suffix.lower()]


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # what is not finite is dropped and counted
            yield
    except PcmError as error:
        raise PcmError(f"{name}: {error}") from error.__cause__
    except OSError as error:
        raise PcmError(f"{name}: cannot be read ({error.strerror or error}).") from None
    except MemoryError:
        raise PcmError(f"{name}: too large for this computer's memory. Subsample it.") from None


def _points_and_faces(source: Any) -> tuple[Any, Any]:
    if hasattr(source, "to_geometry"):  # a trimesh scene
        source = source.to_geometry()
    if hasattr(source, "to_legacy"):  # Open3D's tensor classes
        source = source.to_legacy()
    if hasattr(source, "vertices"):  # trimesh's `triangles` are coordinates, Open3D's indices
        faces = source.faces if hasattr(source, "faces") else getattr(source, "triangles", None)
        return source.vertices, faces
    return getattr(source, "points", source), None


def _array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values)
