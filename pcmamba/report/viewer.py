"""Shows a piece in an Open3D window."""

import os
import sys
from typing import Any

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.inference.result import Result
from pcmamba.report import console
from pcmamba.report.render import CLAY, colours_of
from pcmamba.scans.read import read_scan

INSTEAD = "Or use --report FILE.html, which draws each piece."


def require_viewer() -> Any:
    """The `open3d` module, if it has somewhere to open a window."""
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        raise PcmError(f"--view needs a display, and there is none. Run it on a desktop. {INSTEAD}")
    try:
        import open3d
    except (ImportError, OSError) as error:
        raise PcmError(
            f'--view needs Open3D ({error}). Install it with: pip install ".[open3d]". {INSTEAD}'
        ) from None
    return open3d


def view(result: Result) -> None:
    """Returns when the window is closed. We read the file, since Open3D misreads some silently."""
    open3d, labelled_copy = require_viewer(), result.get("output")
    scan, vectors = read_scan(labelled_copy or result["file"]), open3d.utility.Vector3dVector
    # OpenGL's float32 cannot hold map coordinates.
    vertices = vectors(scan.vertices - np.median(scan.vertices, axis=0))
    paint = colours_of(scan.labels) if labelled_copy and scan.labels is not None else CLAY
    colours = vectors(np.broadcast_to(paint, scan.vertices.shape) / 255)
    if len(scan.faces):
        faces = open3d.utility.Vector3iVector(scan.faces.astype(np.int32))
        piece = open3d.geometry.TriangleMesh(vertices, faces).compute_vertex_normals()
        piece.vertex_colors = colours
    else:
        piece = open3d.geometry.PointCloud(vertices)
        piece.estimate_normals()
        piece.colors = colours

    confidence = console.percent(result.confidence) if result.confidence else None
    answer = ", ".join(filter(None, (result.label, confidence, result.verdict)))
    window = open3d.visualization.Visualizer()
    if not window.create_window(console.plain(f"{result.file}: {answer}"), width=1000, height=800):
        raise PcmError(f"--view: Open3D could not open a window. Check OpenGL. {INSTEAD}")
    try:
        window.get_render_option().mesh_show_back_face = True  # an open patch has two sides
        window.add_geometry(piece)
        window.run()
    finally:
        window.destroy_window()
