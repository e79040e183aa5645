"""The formats that come with an extra."""

import struct
import sys

import numpy as np
import pytest
from fuzzing import byte_edits, fuzz, with_bytes_edited, works_or_is_refused
from scan_files import (
    BOX,
    CLOUD,
    CLOUD_WRITERS,
    MESH_WRITERS,
    PAINT,
    QUARTER_UV,
    QUARTERS,
    SQUARE,
    area,
    words,
    write_dae,
    write_image,
    write_las,
    write_usd,
    write_usdz,
)

from pcmamba.errors import PcmError
from pcmamba.scans.formats import isolation
from pcmamba.scans.read import read_scan

WRITERS = CLOUD_WRITERS | MESH_WRITERS


def written(folder, kind):
    """Under a name that is not ASCII, which not every library can write."""
    WRITERS[kind](folder / f"a.{kind}")
    return (folder / f"a.{kind}").rename(folder / f"俑 1.{kind.upper()}")


@pytest.mark.parametrize("kind", CLOUD_WRITERS)
def test_clouds_keep_their_colours(tmp_path, kind):
    scan = read_scan(written(tmp_path, kind))
    assert scan.vertices == pytest.approx(CLOUD, abs=1e-6)
    assert np.array_equal(scan.colours, PAINT)


@pytest.mark.parametrize("kind", MESH_WRITERS)
def test_meshes_stand_where_their_nodes_put_them(tmp_path, kind):
    scan = read_scan(written(tmp_path, kind), textures=True)
    assert (len(scan.faces), area(scan)) == (12, pytest.approx(22))
    assert [scan.vertices.min(0), scan.vertices.max(0)] == pytest.approx(BOX.bounds)


@pytest.mark.parametrize("share", [0.4, 0.9])
@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_cut_short_is_refused(tmp_path, kind, share):
    path = written(tmp_path, kind)
    data = path.read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    with pytest.raises(PcmError, match=r"俑 1\.\w+: .*(incomplete|damaged)"):
        read_scan(path)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_damaged_file_gives_a_sound_scan_or_a_clear_error(tmp_path, monkeypatch, kind):
    path = written(tmp_path, kind)
    data = path.read_bytes()
    read_scan(path)  # loads the library
    monkeypatch.setattr(isolation, "SECONDS", 2)
    monkeypatch.setattr(isolation, "MEMORY", 2**30)

    @fuzz(15, edits=byte_edits)
    def check(edits):
        path.write_bytes(with_bytes_edited(data, edits))
        with works_or_is_refused():
            scan = read_scan(path, textures=True)
            assert np.isfinite(scan.vertices[scan.faces]).all()

    check()


@pytest.mark.parametrize(
    ("module", "suffix", "extra"),
    [("laspy", "las", "formats"), ("assimp_py", "fbx", "formats"), ("vtkmodules", "wrl", "vtk")],
)
def test_a_missing_library_costs_one_format(tmp_path, monkeypatch, module, suffix, extra):
    other = written(tmp_path, "drc")
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"a.{suffix}").write_bytes(b"data")
    with pytest.raises(PcmError, match=rf'pip install "\.\[{extra}\]"'):
        read_scan(tmp_path / f"a.{suffix}")
    assert len(read_scan(other).vertices) == len(CLOUD)


def test_a_file_that_changes_is_read_again(tmp_path):
    write_usd(path := tmp_path / "a.usda")
    before = read_scan(path).vertices
    path.write_text(path.read_text().replace("(4, 5, 6)", "(5, 5, 6)"))
    assert read_scan(path).vertices == pytest.approx(before + np.array([1, 0, 0]))


def test_collada_keeps_its_own_unit_and_axes(tmp_path):
    write_dae(tmp_path / "a.dae", '<unit meter="0.001"/><up_axis>Z_UP</up_axis>')
    assert read_scan(tmp_path / "a.dae").vertices.min(0) == pytest.approx(BOX.bounds[0])


def test_collada_with_lines_is_refused_for_them(tmp_path):
    line = '<lines count="1"><input semantic="VERTEX" source="#corners" offset="0"/><p>0 7</p>'
    write_dae(tmp_path / "a.dae", more=line + "</lines>")
    with pytest.raises(PcmError, match="holds lines"):
        read_scan(tmp_path / "a.dae")


def test_las_in_degrees_is_refused(tmp_path):
    write_las(tmp_path / "a.las", CLOUD * [1e-5, 1e-5, 1] + [109.27, 34.38, 470], scale=1e-7)
    with pytest.raises(PcmError, match="longitude and latitude"):
        read_scan(tmp_path / "a.las")


def test_an_e57_pose_is_read_by_name_and_colours_may_have_16_bits(tmp_path):
    pye57 = pytest.importorskip("pye57")
    lib = pye57.libe57
    with pye57.E57(str(tmp_path / "a.e57"), mode="w") as file:
        image = file.image_file

        def structure(**children):
            node = lib.StructureNode(image)
            for name, child in children.items():
                node.set(name, lib.FloatNode(image, child) if isinstance(child, float) else child)
            return node

        columns = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), CLOUD.T.copy()))
        columns |= zip(("colorRed", "colorGreen", "colorBlue"), 257.0 * PAINT.T.copy())
        prototype = structure(**dict.fromkeys(columns, 0.0))
        points = lib.CompressedVectorNode(image, prototype, lib.VectorNode(image, True))
        quarter_turn = structure(x=0.0, y=0.0, z=0.5**0.5, w=0.5**0.5)
        pose = structure(translation=structure(z=3.0, y=2.0, x=1.0), rotation=quarter_turn)
        file.data3d.append(structure(pose=pose, points=points))
        buffers = lib.VectorSourceDestBuffer()
        for name, column in columns.items():
            buffers.append(lib.SourceDestBuffer(image, name, column, len(column), True, True))
        writer = points.writer(buffers)
        writer.write(len(CLOUD))
        writer.close()
    scan = read_scan(tmp_path / "a.e57")
    x, y, z = CLOUD.T
    assert scan.vertices == pytest.approx(np.c_[1 - y, 2 + x, 3 + z])
    assert np.array_equal(scan.colours, PAINT)


PCD = (
    "# .PCD\nVERSION .7\nFIELDS x y z rgb ring\nSIZE 4 4 4 4 2\nTYPE F F F F U\nCOUNT 1 1 1 1 1\n"
    "WIDTH 2\nHEIGHT 1\nPOINTS 2\nDATA ascii\n1.5 2 3 66051 7\n4 5 6 66051 8\n"
)
TINY_FLOAT = str(struct.unpack("<f", bytes([3, 2, 1, 0]))[0])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", " \n"),
        ("\n", "\r\n"),
        (" ", "\t"),
        (" ", "  "),
        ("COUNT 1 1 1 1 1\n", ""),
        ("# .PCD\n", "\ufeff"),
        ("1.5", "1,5"),
        (" 7\n", " -1.#IND\n"),
        ("66051", TINY_FLOAT),
    ],
)
def test_pcd_as_people_write_it(tmp_path, old, new):
    pytest.importorskip("pypcd4")
    (tmp_path / "a.pcd").write_bytes(PCD.replace(old, new).encode())
    scan = read_scan(tmp_path / "a.pcd")
    assert scan.vertices.tolist() == [[1.5, 2, 3], [4, 5, 6]]
    assert scan.colours.tolist() == [[1, 2, 3]] * 2


def test_usd_includes_files_from_its_own_folder_alone(tmp_path):
    (tmp_path / "scans").mkdir()
    path = tmp_path / "scans" / "a.usda"
    write_usd(tmp_path / "box.usda")
    write_usd(path.parent / "box.usda")

    def read_with(name):
        path.write_text(f"#usda 1.0\n(subLayers = [@{name}@])\n")
        return read_scan(path)

    assert area(read_with("./box.usda")) == pytest.approx(22)
    for name in "../box.usda", (tmp_path / "box.usda").as_posix():
        with pytest.raises(PcmError, match="outside its folder"):
            read_with(name)
    with pytest.raises(PcmError, match="is missing"):
        read_with("./other.usda")


def test_usd_with_key_frames_is_read_at_the_first(tmp_path):
    pytest.importorskip("pxr")
    (tmp_path / "a.usda").write_text(
        f"""#usda 1.0
def Mesh "square" {{
    double3 xformOp:translate.timeSamples = {{1: (0, 0, 7), 2: (0, 0, 9)}}
    uniform token[] xformOpOrder = ["xformOp:translate"]
    point3f[] points.timeSamples = {{1: {list(map(tuple, SQUARE))}}}
    int[] faceVertexCounts = [4]
    int[] faceVertexIndices = [0, 2, 3, 1]
}}
"""
    )
    assert (read_scan(tmp_path / "a.usda").vertices == np.add(SQUARE, [0, 0, 7])).all()


def test_usdz_takes_colours_from_the_image_inside_it(tmp_path):
    pytest.importorskip("pxr")
    write_image(tmp_path / "paint.png")
    corners = [0, 2, 3, 1]
    (tmp_path / "a.usda").write_text(
        f"""#usda 1.0
def Mesh "square" (prepend apiSchemas = ["MaterialBindingAPI"]) {{
    point3f[] points = {list(map(tuple, SQUARE))}
    int[] faceVertexCounts = [4]
    int[] faceVertexIndices = {corners}
    texCoord2f[] primvars:st = {[tuple(QUARTER_UV[n]) for n in corners]} (
        interpolation = "faceVarying"
    )
    rel material:binding = </paint>
}}
def Material "paint" {{
    token outputs:surface.connect = </paint/surface.outputs:surface>
    def Shader "surface" {{
        uniform token info:id = "UsdPreviewSurface"
        color3f inputs:diffuseColor.connect = </paint/image.outputs:rgb>
        token outputs:surface
    }}
    def Shader "image" {{
        uniform token info:id = "UsdUVTexture"
        asset inputs:file = @paint.png@
        float3 outputs:rgb
    }}
}}
"""
    )
    write_usdz(tmp_path / "a.usdz", [tmp_path / "a.usda", tmp_path / "paint.png"])
    assert read_scan(tmp_path / "a.usdz").colours is None
    assert read_scan(tmp_path / "a.usdz", textures=True).colours.tolist() == QUARTERS


def test_vrml_follows_nested_transforms(tmp_path):
    pytest.importorskip("vtkmodules")
    (tmp_path / "a.wrl").write_text(
        "#VRML V2.0 utf8\nTransform { rotation 0 0 1 1.5707963 translation 1 2 3 children [\n"
        "Transform { scale 2 2 2 translation 1 0 0 children [ Shape { geometry IndexedFaceSet {\n"
        f"coord Coordinate {{ point [ {words(SQUARE)} ] }} coordIndex [ 0 2 3 1 -1 ] }} }} ] }}\n"
        "] }\n"
    )
    x, y, z = 2 * np.transpose(SQUARE)
    scan = read_scan(tmp_path / "a.wrl")
    assert scan.vertices == pytest.approx(np.c_[1 - y, 3 + x, 3 + z], abs=1e-5)


@pytest.mark.parametrize(
    "more",
    [
        'Inline { url "b.wrl" }',
        "DEF a Group { } Transform { children [ USE a ] }",
        "Transform { center 0 0.5 0 }",
        "Transform { children [ ] translation 1 2 3 }",
    ],
)
def test_vrml_that_would_be_misread_is_refused(tmp_path, more):
    path = written(tmp_path, "wrl")
    path.write_text(path.read_text() + more)
    with pytest.raises(PcmError, match="not read in VRML"):
        read_scan(path)


def test_a_vtk_grid_gives_its_boundary(tmp_path):
    pytest.importorskip("vtkmodules")
    (tmp_path / "a.vtk").write_text(
        "# vtk DataFile Version 3.0\ncorner\nASCII\nDATASET UNSTRUCTURED_GRID\n"
        "POINTS 4 float\n0 0 0 1 0 0 0 1 0 0 0 1\nCELLS 1 5\n4 0 1 2 3\nCELL_TYPES 1\n10\n"
        "POINT_DATA 4\nCOLOR_SCALARS rgb 3\n1 0 0 1 0 0 1 0 0 1 0 0\n"
    )
    scan = read_scan(tmp_path / "a.vtk")
    assert area(scan) == pytest.approx(1.5 + 3**0.5 / 2)
    assert scan.colours.tolist() == [[255, 0, 0]] * 4


def test_fbx_takes_colours_from_the_image_beside_it(tmp_path):
    write_image(tmp_path / "paint.png")
    text = written(tmp_path, "fbx").read_text()
    uv = np.array(QUARTER_UV)[BOX.faces % 4]
    layer = f"""LayerElementUV: 0 {{
      MappingInformationType: "ByPolygonVertex"
      ReferenceInformationType: "Direct"
      UV: *72 {{
        a: {words(uv, ",")}
      }}
    }}
    Layer: 0 {{
      LayerElement: {{
        Type: "LayerElementUV"
        TypedIndex: 0
      }}
      LayerElement: {{
        Type: "LayerElementMaterial"
        TypedIndex: 0
      }}
    }}
    LayerElementMaterial: 0 {{
      MappingInformationType: "AllSame"
      ReferenceInformationType: "IndexToDirect"
      Materials: *1 {{
        a: 0
      }}
    }}
    """
    paint = """Material: 3, "Material::clay", "" {
    ShadingModel: "phong"
  }
  Texture: 4, "Texture::paint", "" {
    RelativeFilename: "paint.png"
  }
  """
    links = 'C: "OO",3,2\n  C: "OP",4,3, "DiffuseColor"\n  '
    for new, before in (layer, "PolygonVertexIndex"), (paint, "Model: 2"), (links, 'C: "OO",1'):
        text = text.replace(before, new + before)
    (tmp_path / "a.fbx").write_text(text)
    scan = read_scan(tmp_path / "a.fbx", textures=True)
    corner = [BOX.vertices.tolist().index(vertex) for vertex in scan.vertices.tolist()]
    assert scan.colours.tolist() == [QUARTERS[number % 4] for number in corner]
