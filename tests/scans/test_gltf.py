import base64
import json
import struct

import meshopt
import numpy as np
import pytest
from fuzzing import (
    byte_edits,
    fuzz,
    value_edits,
    with_bytes_edited,
    with_values_edited,
    works_or_is_refused,
)
from scan_files import BOX, QUARTER_UV, QUARTERS, SQUARE, area, write_image

from pcmamba.errors import PcmError
from pcmamba.scans.read import read_scan

COMPONENTS = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}


class Gltf:
    """One primitive under one node."""

    def __init__(self, **attributes):
        self.data = b""
        self.primitive, self.node = {"attributes": {}}, {"mesh": 0}
        self.json = {
            "scenes": [{"nodes": [0]}],
            "nodes": [self.node],
            "meshes": [{"primitives": [self.primitive]}],
            "accessors": [],
            "bufferViews": [],
        }
        for name, values in attributes.items():
            self.primitive["attributes"][name] = self.accessor(np.asarray(values, np.float32))

    def view(self, data):
        view = {"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data)}
        self.json["bufferViews"].append(view)
        self.data += data + bytes(-len(data) % 4)
        return len(self.json["bufferViews"]) - 1

    def accessor(self, values, **more):
        kind = "SCALAR" if values.ndim == 1 else f"VEC{values.shape[1]}"
        accessor = {"type": kind, "count": len(values), "bufferView": self.view(values.tobytes())}
        accessor["componentType"] = COMPONENTS[values.dtype.name]
        self.json["accessors"].append(accessor | more)
        return len(self.json["accessors"]) - 1

    def compressed(self, values, mode, **more):
        packed = self.json["bufferViews"][self.view(meshopt.encode_gltf_buffer(values, mode))]
        stride = values.nbytes // len(values)
        extension = packed | {"mode": mode, "count": len(values), "byteStride": stride}
        index = self.accessor(values, **more)
        self.json["bufferViews"][-1] = {
            "buffer": 1,
            "byteStride": stride,
            "extensions": {"EXT_meshopt_compression": extension},
        }
        return index

    def document(self, uri=None):
        uri = uri or "data:application/octet-stream;base64," + base64.b64encode(self.data).decode()
        return self.json | {"buffers": [{"byteLength": len(self.data), "uri": uri}]}

    def glb(self):
        text = json.dumps(self.json | {"buffers": [{"byteLength": len(self.data)}]}).encode()
        text += b" " * (-len(text) % 4)
        header = struct.pack("<4sII", b"glTF", 2, 28 + len(text) + len(self.data))
        chunks = [(b"JSON", text), (b"BIN\0", self.data)]
        return header + b"".join(struct.pack("<I4s", len(d), kind) + d for kind, d in chunks)

    def read(self, folder, **options):
        (folder / "a.glb").write_bytes(self.glb())
        return read_scan(folder / "a.glb", **options)


def box():
    file = Gltf(POSITION=BOX.vertices)
    file.primitive["indices"] = file.accessor(BOX.faces.ravel().astype(np.uint16))
    return file


def meshopt_box():
    file = Gltf()
    padded = np.c_[32767 * np.sign(BOX.vertices - BOX.centroid), np.zeros(8)].astype(np.int16)
    positions = file.compressed(padded, "ATTRIBUTES", type="VEC3", normalized=True)
    file.primitive["attributes"]["POSITION"] = positions
    file.primitive["indices"] = file.compressed(BOX.faces.ravel().astype(np.uint16), "TRIANGLES")
    file.node |= {"scale": [0.5, 1, 1.5], "translation": [4, 5, 6]}
    return file


def draco_box():
    data = pytest.importorskip("DracoPy").encode(BOX.vertices, BOX.faces, quantization_bits=24)
    file = Gltf(POSITION=np.zeros((8, 3)))
    del file.json["accessors"][0]["bufferView"]
    file.primitive["extensions"] = {"KHR_draco_mesh_compression": {"bufferView": file.view(data)}}
    return file


def box_and_camera():
    file = box()
    file.node["camera"] = 0
    return file


def box_and_things_without_surface():
    file = box()
    lines = {"attributes": {"POSITION": file.accessor(np.ones((2, 3), np.float32))}, "mode": 1}
    file.json["meshes"][0]["primitives"] += [{"attributes": {"NORMAL": 0}}, lines]
    return file


def box_without_scene():
    file = box()
    del file.json["scenes"]
    return file


def sparse_box():
    file = box()
    file.data = bytes(12) + file.data[12:]
    file.json["accessors"][0]["sparse"] = {
        "count": 1,
        "indices": {"bufferView": file.view(bytes(1)), "componentType": 5121},
        "values": {"bufferView": file.view(BOX.vertices[0].astype(np.float32).tobytes())},
    }
    return file


@pytest.mark.parametrize(
    "make",
    [
        box,
        meshopt_box,
        draco_box,
        box_and_camera,
        box_and_things_without_surface,
        box_without_scene,
        sparse_box,
    ],
)
def test_every_form_gives_the_box(tmp_path, make):
    scan = make().read(tmp_path)
    assert (len(scan.faces), area(scan)) == (12, pytest.approx(22))
    assert [scan.vertices.min(0), scan.vertices.max(0)] == pytest.approx(BOX.bounds)


def test_text_may_start_with_a_byte_order_mark(tmp_path):
    (tmp_path / "a.gltf").write_text(json.dumps(box().document()), encoding="utf-8-sig")
    assert area(read_scan(tmp_path / "a.gltf")) == pytest.approx(22)


@pytest.mark.parametrize(
    ("mode", "faces"), [(0, []), (5, [[0, 1, 2], [2, 1, 3]]), (6, [[0, 1, 2], [0, 2, 3]])]
)
def test_points_strips_and_fans(tmp_path, mode, faces):
    file = Gltf(POSITION=SQUARE)
    file.primitive["mode"] = mode
    assert file.read(tmp_path).faces.tolist() == faces


def test_normals_stay_at_right_angles_to_a_stretched_and_mirrored_face(tmp_path):
    file = Gltf(POSITION=np.eye(3), NORMAL=np.ones((3, 3)) / 3**0.5, COLOR_0=np.eye(3, 4))
    file.node |= {"scale": [-1, 2, 5], "rotation": [0.5, 0.5, 0.5, 0.5]}
    scan = file.read(tmp_path)
    a, b, c = scan.vertices[scan.faces[0]]
    normal = np.cross(b - a, c - a)
    assert scan.vertices == pytest.approx(np.array([[0, -1, 0], [0, 0, 2], [5, 0, 0]]))
    assert scan.normals[0] == pytest.approx(normal / np.linalg.norm(normal))
    assert scan.colours.tolist() == (255 * np.eye(3)).tolist()


def test_a_texture_gives_colours_when_asked_and_never_spoils_the_shape(tmp_path):
    downwards = np.array(QUARTER_UV) * [1, -1] + [0, 1]
    file = Gltf(POSITION=SQUARE, TEXCOORD_0=downwards / 4)
    use = {"index": 0, "extensions": {"KHR_texture_transform": {"scale": [4, 4]}}}
    file.json["materials"] = [{"pbrMetallicRoughness": {"baseColorTexture": use}}]
    file.json |= {"textures": [{"source": 0}], "images": [{"uri": "my%20paint.png"}]}
    file.primitive["material"] = 0
    assert file.read(tmp_path, textures=True).colours is None
    write_image(tmp_path / "my paint.png")
    assert file.read(tmp_path).colours is None
    assert file.read(tmp_path, textures=True).colours.tolist() == QUARTERS


def test_data_comes_from_its_own_folder_alone(tmp_path):
    file = box()
    path = tmp_path / "scans" / "box.gltf"
    path.parent.mkdir()
    for folder in tmp_path, path.parent:
        (folder / "my box.bin").write_bytes(file.data)

    def read_with(uri):
        path.write_text(json.dumps(file.document(uri)), encoding="utf-8")
        return read_scan(path)

    assert area(read_with("my%20box.bin")) == pytest.approx(22)
    outside = tmp_path / "my box.bin"
    for uri in "../my box.bin", "%2E%2E/my box.bin", str(outside), outside.as_uri():
        with pytest.raises(PcmError, match="outside its folder"):
            read_with(uri)
    with pytest.raises(PcmError, match="is missing"):
        read_with("other.bin")
    (path.parent / "half.bin").write_bytes(file.data[:50])
    with pytest.raises(PcmError, match=r"incomplete.*half\.bin"):
        read_with("half.bin")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"children": [0]}, "contain one another"),
        ({"mesh": -1}, "number -1 of its 1 meshes"),
        ({"extensions": {"EXT_mesh_gpu_instancing": {}}}, "instancing, which is not read"),
    ],
)
def test_faults_are_named(tmp_path, change, cause):
    file = box()
    file.node |= change
    with pytest.raises(PcmError, match=cause):
        file.read(tmp_path)


@fuzz(100, edits=value_edits)
def test_odd_values_give_a_sound_scan_or_a_clear_error(tmp_path, edits):
    document = with_values_edited(meshopt_box().document(), edits)
    (tmp_path / "a.gltf").write_text(json.dumps(document))
    with works_or_is_refused():
        scan = read_scan(tmp_path / "a.gltf", textures=True)
        assert np.isfinite(scan.vertices[scan.faces]).all()


@fuzz(100, edits=byte_edits)
def test_damaged_meshopt_data_gives_a_sound_scan_or_a_clear_error(tmp_path, edits):
    file = meshopt_box()
    file.data = with_bytes_edited(file.data, edits)
    with works_or_is_refused():
        scan = file.read(tmp_path)
        assert np.isfinite(scan.vertices[scan.faces]).all()
