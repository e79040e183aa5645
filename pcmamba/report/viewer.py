"""Shows a piece in an Open3D window."""

import os
import sys
from typing import Any

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.inference.result import Result
from pcmamba.inference.sampled import scene_of
from pcmamba.models.file import ModelCard
from pcmamba.report import console
from pcmamba.report.render import CLAY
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


def view(result: Result, card: ModelCard) -> None:
    """Returns when the window is closed. We read the file, since Open3D misreads some silently."""
    open3d = require_viewer()
    vectors = open3d.utility.Vector3dVector
    scan = read_scan(result.output or result["file"], textures=True)
    if not result.output:
        scan = scene_of(scan, card).pieces[result["piece"] - 1].scan
    # OpenGL's float32 cannot hold map coordinates.
    vertices = vectors(scan.vertices - np.median(scan.vertices, axis=0))
    paint = CLAY if scan.colours is None else scan.colours
    colours = vectors(np.broadcast_to(paint, scan.vertices.shape) / 255)
    if len(scan.faces):
        faces = open3d.utility.Vector3iVector(scan.faces.astype(np.int32))
        piece = open3d.geometry.TriangleMesh(vertices, faces).compute_vertex_normals()
        piece.vertex_colors = colours
    else:
        piece = open3d.geometry.PointCloud(vertices)
        piece.estimate_normals()
        piece.colors = colours

    confidence = console.percent(result.confidence) if result.answer and result.confidence else None
    answer = ", ".join(filter(None, (result.answer, confidence, result.verdict)))
    window = open3d.visualization.Visualizer()
    if not window.create_window(console.plain(f"{result.name}: {answer}"), width=1000, height=800):
        raise PcmError(f"--view: Open3D could not open a window. Check OpenGL. {INSTEAD}")
    try:
        window.get_render_option().mesh_show_back_face = True  # an open patch has two sides
        window.add_geometry(piece)
        window.run()
    finally:
        window.destroy_window()
