"""Colours for vertices from a texture image."""

import io
import warnings
from contextlib import suppress
from pathlib import PureWindowsPath

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.source import Source

IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "TGA")
ENOUGH_PIXELS = (2048, 2048)  # JPEG decodes several times faster at a fraction of its size


def ignoring_faults() -> suppress:
    """A texture that is missing or damaged costs its colours, and never the shape."""
    return suppress(Exception)


def linked_image(source: Source, name: str) -> np.ndarray:
    try:
        path = source.linked(name)
    except PcmError:  # exporters write the path that the image had on their own computer
        path = source.linked(PureWindowsPath(name).name)
    return decode_image(path.read_bytes())


def decode_image(data: bytes) -> np.ndarray:
    """(height, width, 3) uint8."""
    from PIL import Image

    with warnings.catch_warnings(action="ignore"):
        image = Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
        image.draft("RGB", ENOUGH_PIXELS)
        return np.asarray(image.convert("RGB"))


def look_up(image: np.ndarray, uv: np.ndarray) -> np.ndarray:
    """The pixels at (n, 2) coordinates, with v upwards. Beyond 0 to 1 the image repeats."""
    uv = np.nan_to_num(uv, posinf=0, neginf=0)
    uv = np.where((uv < 0) | (uv > 1), uv % 1, uv)
    height, width = image.shape[:2]
    rows = np.minimum((1 - uv[:, 1]) * height, height - 1).astype(np.int64)
    columns = np.minimum(uv[:, 0] * width, width - 1).astype(np.int64)
    return image[rows, columns]
