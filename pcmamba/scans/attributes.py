"""What a point can carry beside its position, and its place among a model's input channels.

A cloud is (points, channels): x, y and z, then the normal, then the colour, where those are used.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.model_input import ModelInput
from pcmamba.scans.sampling import lengths
from pcmamba.scans.scan import Scan

Attribute = Literal["normals", "colours"]
# Each is stored in a byte a channel: the type, and the value that stands for 1.
STORED: dict[Attribute, tuple[str, int]] = {"normals": ("|i1", 127), "colours": ("|u1", 255)}
NORMALS = slice(3, 6)  # their channels, in a cloud that has them
_REMEDIES = {"normals": "Export it with normals, or as a mesh.", "colours": "Export it in colour."}


def attributes_of(scan: Scan, drawn: ModelInput) -> dict[Attribute, np.ndarray]:
    """Those that the scan has, for each drawn point, as they are stored.

    A mesh's normals are those of its triangles, since not every format stores others.
    """
    found: dict[Attribute, np.ndarray] = {}
    normals = None if scan.normals is None else scan.normals[drawn.sources].astype(np.float64)
    if drawn.faces is not None:
        a, b, c = scan.vertices[scan.faces[drawn.faces].T] / drawn.frame.scale
        normals = np.cross(b - a, c - a)
    if normals is not None:
        turned = normals @ drawn.frame.rotation
        directions = turned / np.maximum(lengths(turned), 1e-300)[:, None]
        found["normals"] = np.rint(directions * STORED["normals"][1]).astype(np.int8)
    if scan.colours is not None:
        found["colours"] = scan.colours[drawn.sources]
    return found


def with_attributes(
    points: np.ndarray, stored: Mapping[Attribute, np.ndarray], inputs: Sequence[Attribute]
) -> np.ndarray:
    """(..., 3) -> (..., channels) float32. Colours run from 0 to 1."""
    if not inputs:
        return points
    scaled = (stored[name] / np.float32(STORED[name][1]) for name in inputs)
    return np.concatenate([points, *scaled], axis=-1)


def cloud_of(scan: Scan, drawn: ModelInput, inputs: Sequence[Attribute]) -> np.ndarray:
    stored = attributes_of(scan, drawn) if inputs else {}
    for name in inputs:
        if name not in stored:
            raise PcmError(f"{scan.name}: has no {name}, which this model needs. {_REMEDIES[name]}")
    return with_attributes(drawn.points, stored, inputs)


def as_scan_with(cloud: np.ndarray, inputs: Sequence[Attribute]) -> Scan:
    """The way back from `with_attributes`."""
    normals = cloud[:, NORMALS].astype(np.float32) if "normals" in inputs else None
    colours = np.rint(255 * cloud[:, -3:]).astype(np.uint8) if "colours" in inputs else None
    return Scan(cloud[:, :3].astype(np.float64), colours=colours, normals=normals)
