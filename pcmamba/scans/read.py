"""Find scan files, and read them or the objects of other libraries into a `Scan`."""

import codecs
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.errors import PcmError, no_such
from pcmamba.scans.formats import (
    arrays,
    assimp,
    draco,
    e57,
    gltf,
    las,
    meshes,
    obj,
    objects,
    pcd,
    ply,
    ptx,
    table,
    threemf,
    usd,
    vtk,
)
from pcmamba.scans.formats.checks import MAX_FILE_BYTES, first_line, unreadable
from pcmamba.scans.formats.soundness import checked
from pcmamba.scans.formats.source import Source, unpacked
from pcmamba.scans.scan import Scan

TABLE_SUFFIXES = (".xyz", ".xyzrgb", ".xyzn", ".pts", ".asc", ".txt", ".csv")
READERS: dict[str, Callable[[Source], Scan]] = {
    ".ply": ply.read_ply,
    ".obj": obj.read_obj,
    ".stl": meshes.read_stl,
    ".off": meshes.read_off,
    **dict.fromkeys((".gltf", ".glb"), gltf.read_gltf),
    **dict.fromkeys((".fbx", ".dae"), assimp.read_with_assimp),
    ".3mf": threemf.read_3mf,
    **dict.fromkeys((".usdz", ".usdc", ".usda", ".usd"), usd.read_usd),
    **dict.fromkeys((".vtk", ".vtp", ".vtu", ".wrl", ".vrml"), vtk.read_with_vtk),
    ".drc": draco.read_draco,
    ".pcd": pcd.read_pcd,
    **dict.fromkeys((".las", ".laz"), las.read_las),
    ".e57": e57.read_e57,
    ".ptx": ptx.read_ptx,
    ".npy": arrays.read_npy,
    **dict.fromkeys(TABLE_SUFFIXES, table.read_table),
}
SCAN_SUFFIXES = tuple(READERS)
# Scans and 3D models that we can name but not read.
UNREAD_SUFFIXES = {
    **dict.fromkeys((".x3d", ".x3dv", ".x3db"), "X3D"),
    **dict.fromkeys((".step", ".stp"), "STEP"),
    **dict.fromkeys((".iges", ".igs"), "IGES"),
    **dict.fromkeys((".nxs", ".nxz"), "Nexus"),
    **dict.fromkeys((".rcp", ".rcs"), "Autodesk ReCap"),
    **dict.fromkeys((".fls", ".fws"), "FARO"),
    **dict.fromkeys((".ptg", ".lgs", ".lgsx"), "Leica"),
    **dict.fromkeys((".psx", ".psz"), "Metashape"),
    **dict.fromkeys((".a3d", ".sproj"), "Artec Studio"),
    **dict.fromkeys((".splat", ".ksplat", ".spz"), "Gaussian splat"),
    **dict.fromkeys((".3ds", ".max"), "3ds Max"),
    ".3dm": "Rhino",
    ".abc": "Alembic",
    ".amf": "AMF",
    ".blend": "Blender",
    ".ctm": "OpenCTM",
    ".rxp": "RIEGL",
    ".skp": "SketchUp",
    ".u3d": "U3D",
    ".wrp": "Geomagic",
    ".zfs": "Z+F",
}
# An error from these that is not a `PcmError` is our fault, not the file's.
OWN_READERS = (ply.read_ply, table.read_table)


def read_scan(path: str | os.PathLike[str], *, textures: bool = False) -> Scan:
    """The whole file, or a `PcmError` that names it and the cause: never part of a shape.

    Colours and normals that are stored with the vertices are always kept. With `textures`, a
    textured mesh's images are opened too, and each vertex takes its colour from them.
    """
    path = Path(path)
    with _blaming(str(path)):
        _check_file(path)
        with unpacked(path) as plain:
            source = Source(plain.absolute(), path.absolute().parent, textures)
            return replace(_read(source), name=str(path))


def as_scan(source: Any, textures: bool = False) -> Scan:
    """A path, a `Scan`, (n, 3) points, or a mesh or cloud from trimesh or Open3D."""
    if isinstance(source, Scan):
        return source
    if isinstance(source, str | os.PathLike):
        return read_scan(source, textures=textures)
    name = f"the {type(source).__name__}"
    with _blaming(name):
        return replace(checked(objects.convert(source)), name=name)


def scan_suffix(path: Path) -> str:
    """The extension that tells the format, in lower case: `.ply` for `a.PLY` and `a.ply.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_scan(path: Path) -> bool:
    return scan_suffix(path) in READERS


def _check_file(path: Path) -> None:
    if not path.is_file():
        cause = "not a file" if path.exists() else no_such("file", path)
        raise PcmError(f"{cause}. Check the path.")
    if kind := UNREAD_SUFFIXES.get(scan_suffix(path)):
        raise PcmError(f"{kind} files are not read. Export it as PLY, OBJ, GLB or E57.")
    if not is_scan(path):
        raise PcmError(f"not a known kind of scan. Export it as one of: {' '.join(READERS)}")
    size = path.stat().st_size
    if not size:
        raise PcmError("the file is empty. Copy or export it again.")
    if size > MAX_FILE_BYTES:
        raise PcmError(f"larger than the limit of {MAX_FILE_BYTES // 10**9} GB. Subsample it.")


def _read(source: Source) -> Scan:
    suffix = scan_suffix(source.path)
    try:
        return checked(READERS[suffix](source))
    except OSError, MemoryError:
        raise
    except Exception as error:  # the libraries fail on a damaged file in every possible way
        if _is_utf_16(source.path):
            raise PcmError("it is UTF-16 text. Save it as UTF-8.") from None
        if isinstance(error, PcmError) or READERS[suffix] in OWN_READERS:
            raise
        raise unreadable(suffix, first_line(error)) from error


def _is_utf_16(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # what is not finite is dropped and counted
            yield
    except PcmError as error:
        raise type(error)(f"{name}: {error}") from error.__cause__
    except OSError as error:
        raise PcmError(f"{name}: cannot be read ({error.strerror or error}).") from None
    except MemoryError:
        raise PcmError(f"{name}: too large for this computer's memory. Subsample it.") from None
