"""E57 through pye57: all the scans in the file, each moved by its pose."""

import platform
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import from_columns, joined, placed, pose_matrix
from pcmamba.scans.formats.checks import check_count, check_size, require
from pcmamba.scans.formats.isolation import isolated
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan

CARTESIAN = {"cartesianX": "x", "cartesianY": "y", "cartesianZ": "z"}
SPHERICAL = {"sphericalRange": "range", "sphericalAzimuth": "azimuth", "sphericalElevation": "up"}
APPEARANCE = {
    **{"colorRed": "red", "colorGreen": "green", "colorBlue": "blue"},
    **{"nor:normalX": "nx", "nor:normalY": "ny", "nor:normalZ": "nz"},
}


def read_e57(source: Source) -> Scan:
    if platform.machine() == "aarch64" and not find_spec("pye57"):
        raise PcmError(
            "E57 needs pye57, which has no wheel for Arm Linux. Export it as PLY or LAS."
        )
    require("pye57")
    return isolated(_read, source.path, size=source.path.stat().st_size)


def _read(path: Path) -> Scan:
    import pye57

    with pye57.E57(str(path)) as file:
        headers = [file.get_header(index) for index in range(file.scan_count)]
        check_size(sum(header.point_count for header in headers))
        headers = [header for header in headers if header.point_count]
        return joined([placed(_points(file, header), _pose(header.node)) for header in headers])


def _points(file: Any, header: Any) -> Scan:
    """pye57's own `read_scan` fails on 16-bit colours, and takes a pose's numbers by position."""
    from pye57 import libe57

    cartesian = "cartesianX" in header.point_fields
    if cartesian:
        wanted = CARTESIAN | APPEARANCE | {"cartesianInvalidState": "invalid"}
    else:
        wanted = SPHERICAL | APPEARANCE | {"sphericalInvalidState": "invalid"}
    count = header.point_count
    columns, buffers = {}, libe57.VectorSourceDestBuffer()
    for field in wanted.keys() & header.point_fields:
        column = np.empty(count, "d" if field in CARTESIAN | SPHERICAL else "f")
        columns[wanted[field]] = column
        buffers.append(libe57.SourceDestBuffer(file.image_file, field, column, count, True, True))
    reader = header.points.reader(buffers)
    check_count(reader.read(), count)
    reader.close()
    if not cartesian:
        level = columns["range"] * np.cos(columns["up"])
        columns["x"] = level * np.cos(columns["azimuth"])
        columns["y"] = level * np.sin(columns["azimuth"])
        columns["z"] = columns["range"] * np.sin(columns["up"])
    scan = from_columns(columns)
    return scan.select(columns["invalid"] == 0) if "invalid" in columns else scan


def _pose(node: Any) -> np.ndarray:
    def numbers(group: str, names: str) -> list[float]:
        return [node["pose"][group][name].value() for name in names]

    rotation, translation = [0.0, 0.0, 0.0, 1.0], [0.0, 0.0, 0.0]
    if node.isDefined("pose") and node["pose"].isDefined("rotation"):
        rotation = numbers("rotation", "xyzw")
    if node.isDefined("pose") and node["pose"].isDefined("translation"):
        translation = numbers("translation", "xyz")
    return pose_matrix(translation, rotation)
