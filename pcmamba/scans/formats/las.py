"""LAS and LAZ through laspy."""

from pathlib import Path

import numpy as np

from pcmamba.scans.formats.arrays import as_colours
from pcmamba.scans.formats.checks import check_count, check_size, check_zero_tail, require
from pcmamba.scans.formats.isolation import isolated
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan

POINTS_AT_ONCE = 500_000


def read_las(source: Source) -> Scan:
    require("laspy")
    check_zero_tail(source.path)
    # A damaged header can keep laspy busy for ever. Behind a sound one, plain records are safe
    # to read here, which saves passing them between processes.
    if isolated(_is_compressed, source.path, size=0):
        require("lazrs")
        return isolated(_read, source.path, size=source.path.stat().st_size)
    return _read(source.path)


def _is_compressed(path: Path) -> bool:
    import laspy

    with laspy.open(path, read_evlrs=False) as file:
        return file.header.are_points_compressed


def _read(path: Path) -> Scan:
    import laspy

    with laspy.open(path, read_evlrs=False) as file:
        header = file.header
        declared = header.point_count
        check_size(declared)
        if not header.are_points_compressed:
            stored = (path.stat().st_size - header.offset_to_point_data) // header.point_format.size
            check_count(min(stored, declared), declared)
        coloured = "red" in header.point_format.dimension_names
        vertices = np.empty((declared, 3))
        colours = np.zeros((declared if coloured else 0, 3), np.uint16)
        done = 0
        for chunk in file.chunk_iterator(POINTS_AT_ONCE):
            rows = slice(done, done + len(chunk))
            for axis, name in enumerate("xyz"):
                vertices[rows, axis] = chunk[name]
            for channel, name in enumerate(("red", "green", "blue") if coloured else ()):
                colours[rows, channel] = chunk[name]
            done = rows.stop
    check_count(done, declared)
    # Many files have the fields for colour and leave them empty.
    return Scan(vertices, colours=as_colours(colours) if colours.any() else None)
