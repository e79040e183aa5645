"""The checks that every scan passes, whatever its format."""

from dataclasses import replace

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.checks import damaged
from pcmamba.scans.scan import Scan

SAMPLE_POINTS = 4096  # enough to judge a scan's extent
FAR_FROM_ORIGIN = 10_000
LEAST_STEPS = 100  # of float32, along the scan's longest side
# A degree is about 100 km, so a scan with its height in metres is a needle along z.
NEEDLE_RATIO = 1000


def checked(scan: Scan) -> Scan:
    """A reader's raw arrays, with the types that `Scan` promises and only finite vertices."""
    count = len(scan.vertices)
    if not count:
        raise PcmError("holds no points. Export it again.")
    if scan.vertices.shape[1:] != (3,):
        raise damaged("a vertex lacks a coordinate")
    check_indices(scan.faces, count)
    scan = replace(
        scan,
        vertices=np.ascontiguousarray(scan.vertices, np.float64),
        faces=np.ascontiguousarray(scan.faces, np.int64).reshape(-1, 3),
        colours=_per_vertex(scan.colours, count, np.uint8),
        normals=_per_vertex(scan.normals, count, np.float32),
    ).finite()
    if not len(scan.vertices):
        raise PcmError(f"none of its {count:,} points is finite. Export it again.")
    _check_coordinates(scan.vertices)
    return replace(scan, labels=whole(scan.labels), normals=_usable(scan.normals))


def check_indices(faces: np.ndarray, vertices: int) -> None:
    if faces.size and not (faces.min() >= 0 and faces.max() < vertices):
        wrong = faces.min() if faces.min() < 0 else faces.max()
        raise damaged(f"a face uses vertex {wrong:.0f}, and there are {vertices:,} vertices")


def whole(values: np.ndarray | None) -> np.ndarray | None:
    """As int64, or None unless all are whole numbers."""
    if values is None:
        return None
    integers = values.astype(np.int64)
    return integers if (integers == values).all() else None


def _per_vertex(values: np.ndarray | None, count: int, dtype: type) -> np.ndarray | None:
    """Colours or normals that do not fit are left out: they cannot spoil the shape."""
    if values is None or values.shape != (count, 3):
        return None
    return np.ascontiguousarray(values, dtype)


def _usable(normals: np.ndarray | None) -> np.ndarray | None:
    if normals is None or not normals.any():
        return None
    if np.isfinite(normals).all():
        return normals
    return np.nan_to_num(normals, posinf=0, neginf=0)


def _check_coordinates(vertices: np.ndarray) -> None:
    sample = vertices[:: 1 + len(vertices) // SAMPLE_POINTS]
    sample = sample[sample.any(axis=1)]  # scanners write zeros for a missed point
    if not len(sample):
        return
    extent = np.ptp(sample, axis=0)
    farthest = np.abs(sample).max(axis=0)
    if farthest[:2].max() <= 360 and 0 < NEEDLE_RATIO * extent[:2].max() < extent[2]:
        raise PcmError(
            "its x and y seem to be longitude and latitude in degrees. Export it in a projected "
            "or local system, with all three as lengths."
        )
    step = np.spacing(np.float32(farthest.max()))
    coarse = farthest.max() > FAR_FROM_ORIGIN and LEAST_STEPS * step > extent.max()
    if coarse and (sample.astype(np.float32) == sample).all():
        raise PcmError(
            f"its precision is lost: 32-bit coordinates near {farthest.max():,.0f} come in steps "
            f"of {step:g}, and it is {extent.max():g} across. Export the original again, moved "
            "to the origin or with 64-bit coordinates."
        )
