"""One small shape, written in each format that needs a library."""

import zipfile

import numpy as np
import pytest
import trimesh

BOX = trimesh.creation.box([1, 2, 3]).apply_translation([4, 5, 6])
CLOUD = np.random.default_rng(0).uniform(size=(200, 3)).round(2)
PAINT = np.random.default_rng(1).integers(0, 256, (200, 3), np.uint8)
# Top left, top right, bottom left and bottom right of `write_image`'s picture.
QUARTERS = [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0]]
QUARTER_UV = [[0.25, 0.75], [0.75, 0.75], [0.25, 0.25], [0.75, 0.25]]  # with v upwards
SQUARE = [[0, 1, 0], [1, 1, 0], [0, 0, 0], [1, 0, 0]]


def area(scan):
    return trimesh.Trimesh(scan.vertices, scan.faces, process=False).area


def words(values, between=" "):
    return between.join(map(str, np.ravel(values)))


def write_image(path):
    from PIL import Image

    Image.fromarray(np.array(QUARTERS, np.uint8).reshape(2, 2, 3)).save(path)


def write_las(path, points=CLOUD, scale=0.01):
    cloud = pytest.importorskip("laspy").create(point_format=2)
    cloud.header.scales = [scale, scale, 0.01]
    cloud.x, cloud.y, cloud.z = points.T
    cloud.red, cloud.green, cloud.blue = 257 * np.resize(PAINT, points.shape).T.astype(np.uint16)
    cloud.write(path)


def write_e57(path):
    columns = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), CLOUD.T.copy()))
    columns |= zip(("colorRed", "colorGreen", "colorBlue"), PAINT.T.copy())
    with pytest.importorskip("pye57").E57(str(path), mode="w") as file:
        file.write_scan_raw(columns)


def write_draco(path):
    draco = pytest.importorskip("DracoPy")
    path.write_bytes(draco.encode(CLOUD, quantization_bits=24, preserve_order=True, colors=PAINT))


def write_pcd(path):
    cloud = pytest.importorskip("pypcd4").PointCloud
    cloud.from_xyzrgb_points(np.c_[CLOUD.astype("f4"), cloud.encode_rgb(PAINT)]).save(path)


def write_fbx(path):
    """The box about the origin, under a node that moves it."""
    pytest.importorskip("assimp_py")
    corners = BOX.faces.copy()
    corners[:, 2] = ~corners[:, 2]  # marks a polygon's last corner
    path.write_text(
        f"""; FBX 7.4.0 project file
FBXHeaderExtension: {{
  FBXVersion: 7400
}}
GlobalSettings: {{
  Version: 1000
  Properties70: {{
    P: "UnitScaleFactor", "double", "Number", "",1
  }}
}}
Objects: {{
  Geometry: 1, "Geometry::box", "Mesh" {{
    Vertices: *24 {{
      a: {words(BOX.vertices - BOX.centroid, ",")}
    }}
    PolygonVertexIndex: *36 {{
      a: {words(corners, ",")}
    }}
  }}
  Model: 2, "Model::box", "Mesh" {{
    Properties70: {{
      P: "Lcl Translation", "Lcl Translation", "", "A",4,5,6
    }}
  }}
}}
Connections: {{
  C: "OO",2,0
  C: "OO",1,2
}}
"""
    )


def write_dae(path, asset="", more=""):
    pytest.importorskip("assimp_py")
    path.write_text(
        f"""<?xml version="1.0"?>
<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset>{asset}</asset>
<library_geometries><geometry id="box"><mesh>
<source id="xyz"><float_array id="numbers" count="24">{words(BOX.vertices - BOX.centroid)}
</float_array><technique_common><accessor source="#numbers" count="8" stride="3">
<param name="X" type="float"/><param name="Y" type="float"/><param name="Z" type="float"/>
</accessor></technique_common></source>
<vertices id="corners"><input semantic="POSITION" source="#xyz"/></vertices>
<triangles count="12"><input semantic="VERTEX" source="#corners" offset="0"/>
<p>{words(BOX.faces)}</p></triangles>{more}
</mesh></geometry></library_geometries>
<library_visual_scenes><visual_scene id="scene"><node><translate>4 5 6</translate>
<instance_geometry url="#box"/></node></visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#scene"/></scene></COLLADA>"""
    )


def write_3mf(path):
    pytest.importorskip("lxml")
    vertices = [f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in BOX.vertices - BOX.centroid]
    faces = [f'<triangle v1="{a}" v2="{b}" v3="{c}"/>' for a, b, c in BOX.faces]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "3D/3dmodel.model",
            '<model xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02">'
            f'<resources><object id="1"><mesh><vertices>{words(vertices)}</vertices>'
            f"<triangles>{words(faces)}</triangles></mesh></object></resources>"
            '<build><item objectid="1" transform="1 0 0 0 1 0 0 0 1 4 5 6"/></build></model>',
        )


def write_usd(path):
    pytest.importorskip("pxr")
    from pxr import Usd, UsdGeom

    stage = Usd.Stage.CreateInMemory()
    UsdGeom.Xform.Define(stage, "/find").AddTranslateOp().Set((4, 5, 6))
    mesh = UsdGeom.Mesh.Define(stage, "/find/box")
    mesh.CreatePointsAttr((BOX.vertices - BOX.centroid).tolist())
    mesh.CreateFaceVertexIndicesAttr(BOX.faces.ravel().tolist())
    mesh.CreateFaceVertexCountsAttr([3] * 12)
    layer = path.with_suffix(".usdc") if path.suffix == ".usdz" else path
    stage.GetRootLayer().Export(str(layer))
    if layer != path:
        write_usdz(path, [layer])


def write_usdz(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for file in files:
            archive.write(file, file.name)
            file.unlink()


def write_vtk(path):
    pytest.importorskip("vtkmodules")
    path.write_text(
        "# vtk DataFile Version 3.0\nbox\nASCII\nDATASET POLYDATA\n"
        f"POINTS 8 float\n{words(BOX.vertices)}\n"
        f"POLYGONS 12 48\n{words(np.c_[np.full(12, 3), BOX.faces])}\n"
    )


def write_vtp(path):
    pytest.importorskip("vtkmodules")
    array = '<DataArray type="{}" Name="{}" NumberOfComponents="{}" format="ascii">{}</DataArray>'
    path.write_text(
        '<VTKFile type="PolyData" version="0.1"><PolyData>'
        '<Piece NumberOfPoints="8" NumberOfPolys="12"><Points>'
        + array.format("Float32", "points", 3, words(BOX.vertices))
        + "</Points><Polys>"
        + array.format("Int32", "connectivity", 1, words(BOX.faces))
        + array.format("Int32", "offsets", 1, words(range(3, 37, 3)))
        + "</Polys></Piece></PolyData></VTKFile>"
    )


def write_vrml(path):
    pytest.importorskip("vtkmodules")
    path.write_text(
        "#VRML V2.0 utf8\nTransform { translation 4 5 6 children [ Shape {\n"
        "geometry IndexedFaceSet {\n"
        f"coord Coordinate {{ point [ {words(BOX.vertices - BOX.centroid)} ] }}\n"
        f"coordIndex [ {words(np.c_[BOX.faces, np.full(12, -1)])} ] }} }} ] }}\n"
    )


CLOUD_WRITERS = {
    "las": write_las,
    "laz": write_las,
    "e57": write_e57,
    "drc": write_draco,
    "pcd": write_pcd,
}
MESH_WRITERS = {
    "fbx": write_fbx,
    "dae": write_dae,
    "3mf": write_3mf,
    "usda": write_usd,
    "usdz": write_usd,
    "vtk": write_vtk,
    "vtp": write_vtp,
    "wrl": write_vrml,
}
