"""glTF and GLB through trimesh, after a look at the header for what it would misread."""

import io
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import joined
from pcmamba.scans.formats.checks import check_size, damaged, incomplete, optional_library
from pcmamba.scans.scan import Scan

DRACO = "KHR_draco_mesh_compression"
UNSUPPORTED = {"EXT_meshopt_compression", "KHR_meshopt_compression", "EXT_mesh_gpu_instancing"}
TRIANGLE_FAN = 6
# What stands for 1.0 in a normalised accessor, by component type.
FULL_SCALE = {5120: 127, 5121: 255, 5122: 32_767, 5123: 65_535}


def read_gltf(path: Path) -> Scan:
    import trimesh

    data = path.read_bytes()
    binary = data.startswith(b"glTF")
    header = _glb_header(data) if binary else json.loads(data)
    _check_features(header)
    full_scale = _full_scale(header)
    scene: Any = trimesh.load(
        io.BytesIO(data),
        file_type="glb" if binary else "gltf",
        resolver=_buffers(header, path.parent),  # the only files that trimesh can reach
        force="scene",
        process=False,
        skip_materials=True,
    )
    placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
    check_size(sum(len(scene.geometry[name].vertices) for _, name in placed))
    parts = []
    for matrix, name in placed:
        part = scene.geometry[name]
        if isinstance(part, trimesh.Trimesh | trimesh.PointCloud):
            if not part.vertices.any():  # trimesh's stand-in for what it could not decode
                raise damaged("a compressed mesh in it cannot be decoded")
            vertices = (part.vertices / full_scale) @ matrix[:3, :3].T + matrix[:3, 3]
            parts.append((vertices, getattr(part, "faces", None)))
    return joined(parts)


def _glb_header(data: bytes) -> dict[str, Any]:
    size, header_size = struct.unpack_from("<II", data, 8)
    if len(data) < size:
        raise incomplete(f"the {size:,} bytes that its header declares")
    return json.loads(data[20 : 20 + header_size])


def _primitives(header: dict[str, Any]) -> list[dict[str, Any]]:
    return [part for mesh in header.get("meshes", []) for part in mesh["primitives"]]


def _positions(header: dict[str, Any]) -> list[dict[str, Any]]:
    return [header["accessors"][part["attributes"]["POSITION"]] for part in _primitives(header)]


def _check_features(header: dict[str, Any]) -> None:
    extensions = {*header.get("extensionsUsed", []), *header.get("extensionsRequired", [])}
    if extensions & UNSUPPORTED:
        raise _unsupported(min(extensions & UNSUPPORTED))
    if any(part.get("mode") == TRIANGLE_FAN for part in _primitives(header)):
        raise _unsupported("triangle fans")
    if any("sparse" in accessor for accessor in _positions(header)):
        raise _unsupported("sparse positions")
    if DRACO in extensions:
        optional_library("DracoPy")
    longest = max((accessor["count"] for accessor in header.get("accessors", [])), default=0)
    check_size(sum(accessor["count"] for accessor in _positions(header)), longest // 3)


def _full_scale(header: dict[str, Any]) -> int:
    """trimesh leaves normalised integer positions as integers."""
    scales = {
        FULL_SCALE[accessor["componentType"]] if accessor.get("normalized") else 1
        for accessor in _positions(header)
    }
    if len(scales) > 1:
        raise _unsupported("several kinds of quantisation")
    return max(scales, default=1)


def _buffers(header: dict[str, Any], folder: Path) -> dict[str, bytes]:
    buffers = {}
    for buffer in header.get("buffers", []):
        uri = buffer.get("uri", "data:")
        if uri.startswith("data:"):
            continue
        name = unquote(uri).replace("\\", "/")
        # The spelling is judged first: on Windows, even resolving //host/share uses the network.
        remote = ":" in name or name.startswith("/")
        if remote or not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise PcmError(f"its data lies outside its folder, at {uri!r}. Export it as GLB.")
        if not (folder / name).is_file():
            raise PcmError(f"its data file {name!r} is missing. Copy that beside it.")
        with (folder / name).open("rb") as file:
            buffers[uri] = file.read(min(buffer["byteLength"], (folder / name).stat().st_size))
        if len(buffers[uri]) < buffer["byteLength"]:
            raise incomplete(f"the {buffer['byteLength']:,} bytes declared for {name!r}")
    return buffers


def _unsupported(feature: str) -> PcmError:
    return PcmError(f"uses {feature}, which pcmamba cannot read. Export it as PLY or plain GLB.")
