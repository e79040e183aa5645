"""What a PLY file says that it holds."""

import codecs
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.checks import check_size, damaged, incomplete

MAX_HEADER_BYTES = 1_000_000
BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"},
    **{f"{sign}int{8 * n}": f"{sign or 'i'}{n}" for sign in ("", "u") for n in (1, 2, 4, 8)},
}


@dataclass(frozen=True)
class Property:
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None = None  # for a list

    @property
    def least_bytes(self) -> int:
        """A list may be empty."""
        return (self.dtype if self.length_dtype is None else self.length_dtype).itemsize


@dataclass(frozen=True)
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)


@dataclass(frozen=True)
class Header:
    encoding: str
    elements: list[Element]
    images: list[str]  # the names of its textures


def read_header(file: BinaryIO) -> Header:
    """Every type in an ascii file is given as float64."""
    start = file.readline(80).removeprefix(codecs.BOM_UTF8).strip().lower()
    if start.startswith(b"ply\r"):
        raise PcmError("its lines end in a bare carriage return. Save it with LF or CRLF endings.")
    if start != b"ply":
        raise PcmError("not a PLY file: it does not start with 'ply'. Export it again.")
    encoding = ""
    elements: list[Element] = []
    images: list[str] = []

    def dtype(name: str) -> np.dtype:
        return np.dtype("f8" if encoding == "ascii" else BYTE_ORDERS[encoding] + TYPES[name])

    def known(*names: str) -> bool:
        return all(name in TYPES for name in names)

    while line := file.readline(MAX_HEADER_BYTES - file.tell()):
        text = line.decode("utf-8", "replace")
        match text.split():
            case ["end_header"] if encoding:
                return Header(encoding, elements, images)
            case ["format", name, *_] if name in BYTE_ORDERS and not encoding:
                encoding = name
            case ["element", name, count] if encoding and count.isdecimal() and len(count) < 30:
                elements.append(Element(name, int(count)))
                if name == "face":
                    check_size(faces=int(count))
                else:
                    check_size(vertices=int(count))
            case ["property", "list", length, kind, name] if elements and known(length, kind):
                elements[-1].properties.append(Property(name, dtype(kind), dtype(length)))
            case ["property", kind, *words] if elements and known(kind) and words:
                elements[-1].properties.append(Property(" ".join(words), dtype(kind)))
            case ["comment", "TextureFile", *words]:
                images.append(" ".join(words))
            # Anything else is a comment: some exporters leave out the keyword.
            case ["format" | "element" | "property" | "end_header", *_] if text.endswith("\n"):
                raise damaged(f"its header has the line {text.strip()[:60]!r}")
    raise incomplete("the line 'end_header'")
