"""The JSON of a glTF or GLB file, and the arrays that its buffers hold."""

import base64
import json
import struct
from typing import Any
from urllib.parse import unquote

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.checks import check_size, damaged, incomplete, require
from pcmamba.scans.formats.source import Source

MESHOPT = ("EXT_meshopt_compression", "KHR_meshopt_compression")
MAX_MESHOPT_RATIO = 1024  # its best case, for a run of equal vertices
COMPONENTS = {5120: "<i1", 5121: "<u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}

Json = dict[str, Any]


class Document:
    """Buffers are read and decoded when they are first needed."""

    def __init__(self, source: Source) -> None:
        self.source = source
        data = source.path.read_bytes()
        self._buffers: dict[int, memoryview] = {}
        self._views: dict[int, memoryview] = {}
        self._binary_chunk = memoryview(b"")
        if data.startswith(b"glTF"):
            version, size, json_size = struct.unpack_from("<III", data, 4)
            if version != 2:
                raise _old_version()
            if len(data) < size:
                raise incomplete(f"the {size:,} bytes that its header declares")
            self._binary_chunk = memoryview(data)[28 + json_size :]
            data = data[20 : 20 + json_size].rstrip(b"\0")
        self.json: Json = json.loads(data.decode("utf-8-sig", "replace"))
        if isinstance(self.json.get("meshes"), dict):
            raise _old_version()

    def item(self, kind: str, index: int) -> Json:
        items = self.json.get(kind, [])
        if not 0 <= index < len(items):
            raise damaged(f"it uses number {index} of its {len(items)} {kind}")
        return items[index]

    def accessor(self, index: int) -> np.ndarray:
        """(count, width), in the type that is stored."""
        accessor = self.item("accessors", index)
        check_size(faces=accessor["count"] // 3)
        dtype, width = COMPONENTS[accessor["componentType"]], WIDTHS[accessor["type"]]
        if "bufferView" not in accessor:
            raise damaged("an array in it has no data")
        values = self._array(accessor, accessor["count"], width, dtype)
        if sparse := accessor.get("sparse"):
            index_type = COMPONENTS[sparse["indices"]["componentType"]]
            rows = self._array(sparse["indices"], sparse["count"], 1, index_type)
            values = values.copy()
            values[rows[:, 0]] = self._array(sparse["values"], sparse["count"], width, dtype)
        return values

    def scaled(self, values: np.ndarray, index: int) -> np.ndarray:
        """An accessor's values as what they mean: normalised integers are fractions."""
        accessor = self.item("accessors", index)
        dtype = np.dtype(COMPONENTS[accessor["componentType"]])
        if not accessor.get("normalized") or dtype.kind == "f":
            return values
        return np.maximum(values / np.iinfo(dtype).max, -1)

    def view(self, index: int) -> memoryview:
        if index not in self._views:
            view = self.item("bufferViews", index)
            extensions = view.get("extensions", {})
            packed = next((extensions[name] for name in MESHOPT if name in extensions), None)
            self._views[index] = self._decode_meshopt(packed) if packed else self._slice(view)
        return self._views[index]

    def linked_bytes(self, uri: str, limit: int | None = None) -> bytes:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        path = self.source.linked(unquote(uri))
        with path.open("rb") as file:
            return file.read(limit and min(limit, path.stat().st_size))

    def _array(self, place: Json, count: int, width: int, dtype: str) -> np.ndarray:
        data = self.view(place["bufferView"])
        size = np.dtype(dtype).itemsize
        stride = self.item("bufferViews", place["bufferView"]).get("byteStride") or width * size
        offset = place.get("byteOffset", 0)
        end = offset + (count - 1) * stride + width * size
        if offset < 0 or stride < width * size or end > len(data):
            raise damaged("an array in it does not fit its buffer")
        return np.ndarray((count, width), dtype, data, offset, (stride, size))

    def _slice(self, view: Json) -> memoryview:
        index = view["buffer"]
        if index not in self._buffers:
            buffer = self.item("buffers", index)
            uri, size = buffer.get("uri"), buffer["byteLength"]
            data = memoryview(self.linked_bytes(uri, size)) if uri else self._binary_chunk
            if len(data) < size:
                name = "its data" if not uri or uri.startswith("data:") else repr(unquote(uri))
                raise incomplete(f"the {size:,} bytes declared for {name}")
            self._buffers[index] = data
        start = view.get("byteOffset", 0)
        return self._buffers[index][start : start + view["byteLength"]]

    def _decode_meshopt(self, packed: Json) -> memoryview:
        """In this process, as meshoptimizer's decoders are made for untrusted input."""
        require("meshopt")
        import meshopt

        data = self._slice(packed)
        count, stride = packed["count"], packed["byteStride"]
        if not 0 < count * stride <= MAX_MESHOPT_RATIO * len(data):
            raise damaged("a compressed array in it is too short for its count")
        rows = meshopt.decode_gltf_buffer(data, count, stride, packed["mode"], packed.get("filter"))
        return rows.reshape(-1).view(np.uint8).data


def _old_version() -> PcmError:
    return PcmError("only version 2 of glTF is read. Export it as glTF 2 or PLY.")
