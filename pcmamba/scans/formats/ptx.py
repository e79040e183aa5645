"""Leica's PTX: one grid of points after another, each under its size and its pose."""

from itertools import islice

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import joined, placed
from pcmamba.scans.formats.checks import check_size, damaged, incomplete
from pcmamba.scans.formats.numerals import optional_rows, parse_numbers, parse_rows, plain_numbers
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan

HEADER_LINES = 10  # columns, rows, the scanner's place, its three axes, and a 4 x 4 matrix
HEADER_NUMBERS = 2 + 3 + 9 + 16
LINES_AT_ONCE = 200_000


def read_ptx(source: Source) -> Scan:
    parts, total = [], 0
    with source.path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = filter(str.strip, file)
        while header := list(islice(lines, HEADER_LINES)):
            numbers = parse_numbers(plain_numbers("".join(header).encode()))
            if len(numbers) != HEADER_NUMBERS or numbers[:2].min() < 0:
                raise PcmError("not a PTX file: a scan's header is not whole. Export it again.")
            declared = int(numbers[0] * numbers[1])
            total += declared
            check_size(total)
            pose = numbers[-16:].reshape(4, 4).T  # it is written for row vectors
            for done in range(0, declared, LINES_AT_ONCE):
                wanted = min(declared - done, LINES_AT_ONCE)
                block = list(islice(lines, wanted))
                if len(block) < wanted:
                    raise incomplete(f"the {declared:,} points that its header declares")
                parts.append(placed(_points(block), pose))
    return joined(parts)


def _points(block: list[str]) -> Scan:
    """Each line holds x, y, z, the intensity and perhaps a colour."""
    lines = plain_numbers("".join(block).encode()).splitlines()
    try:
        vertices = parse_rows(lines, range(3))
    except ValueError:
        raise damaged("a point lacks a coordinate, or has text in place of one") from None
    returned = vertices.any(axis=1)  # zeros stand where the beam met nothing
    lines = [lines[index] for index in np.flatnonzero(returned)]
    colours = optional_rows(lines, range(4, 7))
    return Scan(vertices[returned], colours=None if colours is None else colours.astype(np.uint8))
