"""USDZ and the other forms of USD, through Pixar's own library."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats import textures
from pcmamba.scans.formats.arrays import as_colours, joined, placed
from pcmamba.scans.formats.checks import check_size, damaged, require
from pcmamba.scans.formats.isolation import isolated
from pcmamba.scans.formats.polygons import fans
from pcmamba.scans.formats.source import Source, is_absolute, missing, outside
from pcmamba.scans.scan import Scan

PER_VERTEX = ("vertex", "varying")
FIRST_FRAME = -sys.float_info.max  # asked for no time, USD ignores a value that has key frames


def read_usd(source: Source) -> Scan:
    require("pxr", "usd-core")
    return isolated(_read, source, size=source.path.stat().st_size)


def _read(source: Source) -> Scan:
    from pxr import Sdf, Tf, Usd, UsdGeom

    try:
        root = Sdf.Layer.FindOrOpen(str(source.path))
        layers = _checked_layers(root)  # held, so that the stage does not parse them again
        stage = Usd.Stage.Open(layers[0])
    except Tf.ErrorException, AttributeError:
        raise ValueError("the USD library cannot open it") from None
    parts, total = [], 0
    transforms = UsdGeom.XformCache(FIRST_FRAME)
    for prim in stage.Traverse(Usd.TraverseInstanceProxies()):
        if prim.IsA(UsdGeom.PointInstancer):
            raise PcmError("uses a point instancer, which is not read. Export it as PLY or GLB.")
        if (prim.IsA(UsdGeom.Mesh) or prim.IsA(UsdGeom.Points)) and _is_shown(prim):
            part = _part(prim, source)
            total += len(part.vertices)
            check_size(total)
            matrix = np.array(transforms.GetLocalToWorldTransform(prim)).T  # it is for row vectors
            parts.append(placed(part, matrix))
    return joined(parts)


def _checked_layers(root: Any) -> list[Any]:
    """The file and all that it includes. A stage would follow any path, and skip a missing one."""
    from pxr import Sdf

    layers = [root]
    for layer in layers:
        for name in filter(None, layer.GetCompositionAssetDependencies()):
            if is_absolute(name) or ".." in name:
                raise outside(name)
            included = Sdf.Layer.FindOrOpenRelativeToLayer(layer, name)
            if not included:
                raise missing(name)
            if included not in layers:
                layers.append(included)
    return layers


def _is_shown(prim: Any) -> bool:
    from pxr import UsdGeom

    shape = UsdGeom.Imageable(prim)
    is_stand_in = shape.ComputePurpose() in ("proxy", "guide")
    return shape.ComputeVisibility(FIRST_FRAME) != "invisible" and not is_stand_in


def _part(prim: Any, source: Source) -> Scan:
    from pxr import UsdGeom

    def values(name: str, dtype: type) -> np.ndarray:
        return np.array(prim.GetAttribute(name).Get(FIRST_FRAME) or [], dtype)

    shape = UsdGeom.PointBased(prim)
    part = Scan(values("points", np.float64).reshape(-1, 3))
    if shape.GetNormalsInterpolation() in PER_VERTEX and shape.GetNormalsAttr().Get(FIRST_FRAME):
        part = replace(part, normals=values("normals", np.float32))
    paint = shape.GetDisplayColorPrimvar()
    if paint.GetInterpolation() in PER_VERTEX:
        colours = np.array(paint.ComputeFlattened(FIRST_FRAME) or [])
        part = replace(part, colours=as_colours(colours))
    if not prim.IsA(UsdGeom.Mesh):
        return part
    corners, sizes = values("faceVertexIndices", np.int64), values("faceVertexCounts", np.int64)
    if (sizes < 0).any() or sizes.sum() != len(corners):
        raise damaged("a mesh's faces do not add up to its list of corners")
    if source.textures:
        with textures.ignoring_faults():
            part = replace(part, colours=_texture_colours(prim, corners, len(part.vertices)))
    return replace(part, faces=fans(corners, sizes))


def _texture_colours(prim: Any, corners: np.ndarray, count: int) -> np.ndarray:
    """From the image behind the material's `diffuseColor`, as scanning apps write it."""
    from pxr import Ar, Sdf, UsdGeom, UsdShade

    def feeding(shader: Any, name: str) -> Any:
        return shader.GetInput(name).GetValueProducingAttributes()[0]

    material = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()[0]
    surface = material.ComputeSurfaceSource()[0]
    file = feeding(UsdShade.Shader(feeding(surface, "diffuseColor").GetPrim()), "file")
    # The name as written: asking the attribute for its value would already look for the file.
    written = next(spec for spec in file.GetPropertyStack() if spec.default)
    name = written.default.path
    if is_absolute(name) or ".." in name or "`" in name:
        raise outside(name)
    resolver = Ar.GetResolver()
    found = resolver.Resolve(Sdf.ComputeAssetPathRelativeToLayer(written.layer, name))
    image = textures.decode_image(bytes(resolver.OpenAsset(found).GetBuffer()))
    primvars = UsdGeom.PrimvarsAPI(prim).GetPrimvarsWithValues()
    uv = next(p for p in primvars if p.GetTypeName().type == Sdf.ValueTypeNames.Float2Array.type)
    pixels = textures.look_up(image, np.array(uv.ComputeFlattened(FIRST_FRAME)))
    if uv.GetInterpolation() in PER_VERTEX:
        return pixels
    colours = np.zeros((count, 3), np.uint8)
    colours[corners] = pixels
    return colours
