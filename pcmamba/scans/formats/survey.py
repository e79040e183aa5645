"""PCD, LAS, LAZ, E57 and Draco, each through its library from the `formats` extra."""

import io
import re
from pathlib import Path

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import coordinates, joined, scan_of
from pcmamba.scans.formats.checks import check_size, damaged, incomplete, optional_library
from pcmamba.scans.scan import Scan

LAS_POINTS_AT_ONCE = 1_000_000


def read_pcd(path: Path) -> Scan:
    pypcd4 = optional_library("pypcd4")
    data = path.read_bytes()
    header = re.search(rb"(?m)^POINTS +(\d+)", data[:65_536])
    if not header:
        raise PcmError("not a PCD file: its header has no POINTS line. Export it again.")
    declared = int(header[1])
    check_size(declared)
    # The older versions differ only in lines that pypcd4 has defaults for.
    data = re.sub(rb"(?m)^VERSION .*", b"VERSION 0.7", data, count=1)
    rows = pypcd4.PointCloud.from_fileobj(io.BytesIO(data)).pc_data
    _check_count(rows.size, declared)
    return scan_of(coordinates(rows))


def read_las(path: Path) -> Scan:
    laspy = optional_library("laspy")
    with laspy.open(path, read_evlrs=False) as file:
        declared = file.header.point_count
        check_size(declared)
        if file.header.are_points_compressed:
            optional_library("lazrs")
        else:
            stored = path.stat().st_size - file.header.offset_to_point_data
            _check_count(min(stored // file.header.point_format.size, declared), declared)
        chunks = file.chunk_iterator(LAS_POINTS_AT_ONCE)
        parts = [(np.stack([chunk.x, chunk.y, chunk.z], axis=1), None) for chunk in chunks]
    _check_count(sum(len(points) for points, _ in parts), declared)
    return joined(parts)


def read_e57(path: Path) -> Scan:
    """All the scans in the file, each moved by its pose."""
    pye57 = optional_library("pye57")
    with pye57.E57(str(path)) as file:
        counts = [file.get_header(index).point_count for index in range(file.scan_count)]
        check_size(sum(counts))
        scans = [
            file.read_scan(index, ignore_missing_fields=True)
            for index, count in enumerate(counts)
            if count
        ]
    return joined([(np.stack([s[f"cartesian{a}"] for a in "XYZ"], axis=1), None) for s in scans])


def read_draco(path: Path) -> Scan:
    decoded = optional_library("DracoPy").decode(path.read_bytes())
    return scan_of(decoded.points, getattr(decoded, "faces", None))


def _check_count(found: int, declared: int) -> None:
    if found < declared:
        raise incomplete(f"the {declared:,} points that its header declares")
    if found > declared:
        raise damaged("it holds more data than its header declares")
