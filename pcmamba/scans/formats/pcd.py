"""PCD through pypcd4, which is stricter about headers and spacing than PCL is."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import from_columns
from pcmamba.scans.formats.checks import check_count, check_size, check_zero_tail, require
from pcmamba.scans.formats.isolation import isolated
from pcmamba.scans.formats.numerals import parse_numbers, plain_numbers
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan

MAX_HEADER_LINES = 1000


def read_pcd(source: Source) -> Scan:
    require("pypcd4")
    return isolated(_read, source.path, size=source.path.stat().st_size)


def _read(path: Path) -> Scan:
    import pypcd4

    with path.open("rb") as file:
        lines = _header_lines(file)
        body = file.read()
    header = pypcd4.MetaData.parse_header(lines)
    layout = header.build_dtype()
    if header.data == "ascii":
        columns = _ascii_columns(body, layout, header.points)
    else:
        if header.data == "binary":
            check_count(min(len(body) // layout.itemsize, header.points), header.points)
            check_zero_tail(path)
        tidy: Any = io.BytesIO(header.compose_header().encode() + body)
        rows = pypcd4.PointCloud.from_fileobj(tidy).pc_data
        columns = {name: rows[name] for name in rows.dtype.names or ()}
    scan = from_columns(columns)
    packed = columns.get("rgb", columns.get("rgba"))
    if packed is None or packed.itemsize != 4:
        return scan
    # Four bytes, blue first, whatever type the header gives them.
    channels = np.ascontiguousarray(packed).view(np.uint8).reshape(-1, 4)
    return replace(scan, colours=channels[:, 2::-1])


def _header_lines(file: Any) -> list[str]:
    entries: dict[str, list[str]] = {}
    for _ in range(MAX_HEADER_LINES):
        key, *values = file.readline().decode("utf-8-sig", "replace").split() or ["#"]
        entries[key] = values
        if key == "DATA":
            break
    if "POINTS" not in entries:
        raise PcmError("not a PCD file: its header has no POINTS line. Export it again.")
    check_size(int(entries["POINTS"][0]))
    entries.setdefault("COUNT", ["1"] * len(entries.get("FIELDS", [])))
    entries.setdefault("WIDTH", entries["POINTS"])
    # The older versions differ only in lines that have defaults.
    wanted = ("FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "POINTS", "DATA")
    if lacking := [key for key in wanted if not entries.get(key)]:
        raise PcmError(f"not a PCD file: its header has no {lacking[0]} line. Export it again.")
    return [" ".join([key, *entries[key]]) for key in wanted]


def _ascii_columns(body: bytes, layout: Any, declared: int) -> dict[str, np.ndarray]:
    numbers = parse_numbers(plain_numbers(body))
    check_count(len(numbers) / len(layout.names), declared)
    columns = dict(zip(layout.names, numbers.reshape(declared, len(layout.names)).T))
    for name in columns.keys() & {"rgb", "rgba"}:
        # PCL prints the four bytes as an integer, and its early versions as a tiny float.
        as_integers = (columns[name] >= 1).any() and (columns[name] < 2**32).all()
        columns[name] = columns[name].astype(np.uint32 if as_integers else np.float32)
    return columns
