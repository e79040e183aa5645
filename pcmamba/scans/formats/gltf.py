"""glTF and GLB: the meshes and points of the default scene, placed by their nodes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats import textures
from pcmamba.scans.formats.arrays import as_colours, joined, placed, pose_matrix
from pcmamba.scans.formats.checks import check_size, damaged, ends_in_zeros
from pcmamba.scans.formats.draco import decode_draco
from pcmamba.scans.formats.gltf_data import Document, Json
from pcmamba.scans.formats.polygons import fans, strips
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan

DRACO = "KHR_draco_mesh_compression"
INSTANCING = "EXT_mesh_gpu_instancing"
POINTS, TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN = 0, 4, 5, 6  # the other modes draw lines
ZERO_TAIL = 24  # corners or vertices: a mesh may end in a degenerate triangle, but not in many


def read_gltf(source: Source) -> Scan:
    document = Document(source)
    instances = [
        (primitive, matrix)
        for mesh, matrix in _meshes(document)
        for primitive in mesh["primitives"]
        if "POSITION" in primitive["attributes"]
        and primitive.get("mode", TRIANGLES) in (POINTS, TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN)
    ]
    positions = [primitive["attributes"]["POSITION"] for primitive, _ in instances]
    check_size(sum(document.item("accessors", index)["count"] for index in positions))
    image_of = cache(partial(_image, document))
    parts: dict[int, Scan] = {}  # a mesh that several nodes use is decoded once
    for primitive, _ in instances:
        if id(primitive) not in parts:
            parts[id(primitive)] = _Primitive(document, primitive).scan(image_of)
    check_size(faces=sum(len(parts[id(primitive)].faces) for primitive, _ in instances))
    return joined([placed(parts[id(primitive)], matrix) for primitive, matrix in instances])


def _meshes(document: Document) -> Iterator[tuple[Json, np.ndarray]]:
    """Each mesh in the scene, and where it stands."""
    nodes = document.json.get("nodes", [])
    if not nodes:
        yield from ((mesh, np.eye(4)) for mesh in document.json.get("meshes", []))
        return
    if document.json.get("scenes"):
        roots = document.item("scenes", document.json.get("scene", 0)).get("nodes", [])
    else:
        children = {child for node in nodes for child in node.get("children", [])}
        roots = [index for index in range(len(nodes)) if index not in children]
    waiting = [(index, np.eye(4)) for index in roots]
    for visited, (index, parent) in enumerate(waiting):
        if visited > 100 * len(nodes):  # some exporters give a node several parents
            raise damaged("its nodes contain one another")
        node = document.item("nodes", index)
        if INSTANCING in node.get("extensions", {}):
            raise PcmError(f"uses {INSTANCING}, which is not read. Export it as PLY or plain GLB.")
        matrix = parent @ _matrix(node)
        if "mesh" in node:
            yield document.item("meshes", node["mesh"]), matrix
        waiting += [(child, matrix) for child in node.get("children", [])]


def _matrix(node: Json) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T  # it is listed by columns
    return pose_matrix(
        node.get("translation", (0, 0, 0)),
        node.get("rotation", (0, 0, 0, 1)),
        node.get("scale", (1, 1, 1)),
    )


class _Primitive:
    def __init__(self, document: Document, description: Json) -> None:
        self.document = document
        self.description = description
        self.decoded: dict[str, np.ndarray] = {}
        if packed := description.get("extensions", {}).get(DRACO):
            self.decoded = decode_draco(bytes(document.view(packed["bufferView"])))

    def scan(self, image_of: Callable[[int], np.ndarray]) -> Scan:
        vertices = self._attribute("POSITION").astype(np.float64)
        if vertices.shape[1] != 3:
            raise damaged("a vertex lacks a coordinate")
        part = Scan(vertices, self._faces(vertices))
        with textures.ignoring_faults():
            part = replace(part, normals=self._attribute("NORMAL").reshape(vertices.shape))
        with textures.ignoring_faults():
            part = replace(part, colours=as_colours(self._attribute("COLOR_0")))
        if self.document.source.textures:
            with textures.ignoring_faults():
                part = replace(part, colours=self._texture_colours(image_of))
        return part

    def _attribute(self, name: str) -> np.ndarray:
        index = self.description["attributes"][name]
        values = self.decoded[name] if name in self.decoded else self.document.accessor(index)
        return self.document.scaled(values, index)

    def _faces(self, vertices: np.ndarray) -> np.ndarray:
        mode = self.description.get("mode", TRIANGLES)
        if mode == POINTS:
            return np.empty((0, 3), np.int64)
        if "indices" in self.decoded:
            return self.decoded["indices"]
        if "indices" in self.description:
            corners = self.document.accessor(self.description["indices"]).ravel()
        else:
            corners = np.arange(len(vertices))
        for values in corners, vertices:
            if len(values) > ZERO_TAIL and not values[-ZERO_TAIL:].any():
                raise ends_in_zeros()
        if mode == TRIANGLES:
            return corners[: len(corners) // 3 * 3].reshape(-1, 3)
        triangulate = strips if mode == TRIANGLE_STRIP else fans
        return triangulate(corners, np.array([len(corners)]))

    def _texture_colours(self, image_of: Callable[[int], np.ndarray]) -> np.ndarray:
        material = self.document.item("materials", self.description["material"])
        older = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
        use = older.get("diffuseTexture") or material["pbrMetallicRoughness"]["baseColorTexture"]
        uv = self._attribute(f"TEXCOORD_{use.get('texCoord', 0)}")
        # Quantised files keep the range of their coordinates here.
        transform = use.get("extensions", {}).get("KHR_texture_transform", {})
        angle = transform.get("rotation", 0)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        uv = (uv * transform.get("scale", (1, 1))) @ turn + transform.get("offset", (0, 0))
        return textures.look_up(image_of(use["index"])[::-1], uv)  # glTF's v runs downwards


def _image(document: Document, texture_index: int) -> np.ndarray:
    texture = document.item("textures", texture_index)
    texture = texture.get("extensions", {}).get("EXT_texture_webp", texture)
    image = document.item("images", texture["source"])
    if "uri" in image:
        return textures.decode_image(document.linked_bytes(image["uri"]))
    return textures.decode_image(bytes(document.view(image["bufferView"])))
