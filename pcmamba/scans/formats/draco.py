"""Draco's compressed meshes and clouds, alone or inside glTF, through DracoPy."""

import numpy as np

from pcmamba.scans.formats.arrays import as_colours
from pcmamba.scans.formats.checks import require
from pcmamba.scans.formats.isolation import isolated
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan

# DracoPy's names for the attributes, and glTF's.
ATTRIBUTES = {
    "points": "POSITION",
    "faces": "indices",
    "colors": "COLOR_0",
    "normals": "NORMAL",
    "tex_coord": "TEXCOORD_0",
}


def read_draco(source: Source) -> Scan:
    found = decode_draco(source.path.read_bytes())
    return Scan(
        found.get("POSITION", np.empty((0, 3))),
        found.get("indices", np.empty((0, 3))),
        colours=as_colours(found.get("COLOR_0")),
        normals=found.get("NORMAL"),
    )


def decode_draco(data: bytes) -> dict[str, np.ndarray]:
    require("DracoPy")
    return isolated(_decode, data, size=len(data))


def _decode(data: bytes) -> dict[str, np.ndarray]:
    import DracoPy

    decoded = DracoPy.decode(data)
    found = {key: np.asarray(getattr(decoded, name, None)) for name, key in ATTRIBUTES.items()}
    return {key: array for key, array in found.items() if array.ndim == 2}
