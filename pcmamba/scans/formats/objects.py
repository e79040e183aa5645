"""Arrays, tensors, and the meshes and clouds of trimesh and Open3D, without importing them."""

from dataclasses import replace
from typing import Any

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import as_colours, from_array
from pcmamba.scans.scan import Scan


def convert(source: Any) -> Scan:
    if hasattr(source, "to_geometry"):  # a trimesh scene
        source = source.to_geometry()
    if hasattr(source, "to_legacy"):  # Open3D's tensor classes
        source = source.to_legacy()
    points = _first(source, "vertices", "points")
    try:
        scan = from_array(_array(source) if points is None else points)
    except ValueError, TypeError:
        raise PcmError("not a point cloud. Give numbers of shape (points, 3).") from None
    if hasattr(source, "visual"):  # trimesh makes up the colours and normals that it lacks
        colours = source.visual.vertex_colors if source.visual.kind == "vertex" else None
        scan = replace(scan, colours=as_colours(colours))
    elif points is not None:
        colours = _first(source, "vertex_colors", "colors")
        normals = _first(source, "vertex_normals", "normals")
        scan = replace(scan, colours=as_colours(colours), normals=normals)
    # trimesh's `triangles` are coordinates, and Open3D's are indices.
    faces = _first(source, "faces", "triangles") if hasattr(source, "vertices") else None
    if faces is None or not faces.size:
        return scan
    if faces.shape[1:] != (3,):
        raise PcmError(f"its faces have shape {faces.shape}. Give triangles, of shape (faces, 3).")
    return replace(scan, faces=faces)


def _first(source: Any, *names: str) -> np.ndarray | None:
    for name in names:
        if (values := getattr(source, name, None)) is not None:
            return _array(values)
    return None


def _array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # a torch tensor
        values = values.detach().cpu().double()
    return values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
