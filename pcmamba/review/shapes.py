"""A piece as the page draws it: triangles or discs, in the unit ball and its principal frame."""

import json
from dataclasses import replace

import numpy as np

from pcmamba.report.render import CLAY, as_jpeg, discs, render_views
from pcmamba.scans.handling import InputHandling
from pcmamba.scans.model_input import model_input
from pcmamba.scans.sampling import first_copies, is_mesh, triangle_areas
from pcmamba.scans.scan import Scan
from pcmamba.scans.strays import far_points

MOST_FACES = 400_000
MOST_POINTS = 60_000
FRAME = InputHandling(points=512, frame="principal")
THUMBNAIL = 192  # pixels


def packed(scan: Scan) -> bytes:
    """Four bytes give the length of a JSON header, which lists the arrays that follow it.

    The scan's `labels`, if it has any, are sent as `parts`.
    """
    scan = _lighter_mesh(scan) if is_mesh(scan) else _lighter_cloud(scan)
    frame = model_input(scan, FRAME).frame
    positions = frame.apply(scan.vertices)
    positions -= (positions.min(0) + positions.max(0)) / 2
    radius = float(np.linalg.norm(positions, axis=1).max())
    positions /= radius
    arrays = {"positions": positions}
    if len(scan.faces):
        arrays["faces"] = scan.faces.astype("<u4")
    else:
        arrays["discs"] = np.column_stack(discs(positions.astype(np.float64))).astype("<f4")
    if scan.colours is not None:
        arrays["colours"] = scan.colours.astype("u1")
    if scan.labels is not None:
        arrays["parts"] = scan.labels.astype("u1")
    sizes = [(name, array.nbytes) for name, array in arrays.items()]
    header = json.dumps({"radius": radius * frame.scale, "arrays": sizes}).encode()
    blocks = (array.tobytes() for array in arrays.values())
    return b"".join([len(header).to_bytes(4, "little"), header, *blocks])


def thumbnail(cloud: np.ndarray) -> bytes:
    return as_jpeg(render_views(cloud, [(20.0, 15.0)], CLAY, THUMBNAIL), quality=85)


def _lighter_cloud(scan: Scan) -> Scan:
    keep = np.zeros(len(scan.vertices), bool)
    keep[np.random.default_rng(0).permutation(len(keep))[:MOST_POINTS]] = True
    scan = replace(scan, faces=scan.faces[:0]).select(keep)
    distinct = first_copies(scan.vertices) == np.arange(len(scan.vertices))
    with np.errstate(over="ignore"):
        return scan.select(distinct & ~far_points(scan.vertices))


def _lighter_mesh(scan: Scan) -> Scan:
    """Without unused vertices. In a large mesh, those in one cell of a grid become one."""
    if len(scan.faces) > MOST_FACES:
        area = triangle_areas(scan.vertices, scan.faces).sum()
        side = np.sqrt(3 * area / MOST_FACES)
        cells = np.floor((scan.vertices - scan.vertices[scan.faces[0, 0]]) / side).astype(np.int64)
        _, first, cell = np.unique(cells @ [1, 1 << 21, 1 << 42], True, True)
        faces = first[cell][scan.faces]
        scan = replace(scan, faces=faces[(faces != np.roll(faces, 1, 1)).all(1)])
    used = np.zeros(len(scan.vertices), bool)
    used[scan.faces] = True
    return scan.select(used)
