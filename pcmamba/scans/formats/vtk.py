"""VTK's own formats, and VRML 2, through the VTK library."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import as_colours, joined, placed
from pcmamba.scans.formats.checks import cut_short, require
from pcmamba.scans.formats.isolation import isolated
from pcmamba.scans.formats.polygons import fans, strips
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan

# What VTK's importer leaves out or puts in the wrong place, without a word.
UNREAD_VRML = {
    "other files": rb"Inline\s*\{",
    "a shape twice": rb"(?:[][}]|children)\s*USE\s",
    "a centre of rotation": rb"center\s[-+0., \t]*[1-9]",
    "a transform that follows its shapes": rb"\]\s*(?:translation|rotation|scale)\s",
}


def read_with_vtk(source: Source) -> Scan:
    require("vtkmodules", "vtk", extra="vtk")
    return isolated(_read, source.path, size=source.path.stat().st_size)


def _read(path: Path) -> Scan:
    from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkStringOutputWindow

    # VTK reports a fault and goes on with what it has.
    messages = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(messages)
    is_vrml = path.suffix.lower() in (".wrl", ".vrml")
    surfaces = _vrml_surfaces(path) if is_vrml else _vtk_surfaces(path)
    if text := messages.GetOutput().strip():
        raise ValueError(text.splitlines()[:2][-1].rpartition("): ")[2].replace(str(path), ""))
    return joined([placed(_part(surface), matrix) for surface, matrix in surfaces])


def _vtk_surfaces(path: Path) -> list[tuple[Any, np.ndarray]]:
    from vtkmodules.vtkFiltersGeometry import vtkGeometryFilter
    from vtkmodules.vtkIOLegacy import vtkDataSetReader
    from vtkmodules.vtkIOXML import vtkXMLPolyDataReader, vtkXMLUnstructuredGridReader

    readers: dict[str, Any] = {
        ".vtk": vtkDataSetReader,
        ".vtp": vtkXMLPolyDataReader,
        ".vtu": vtkXMLUnstructuredGridReader,
    }
    reader = readers[path.suffix.lower()]()
    reader.SetFileName(str(path))
    reader.Update()
    data = reader.GetOutput()
    if data is None:
        return []
    if not data.IsA("vtkPointSet"):
        raise PcmError("holds a volume of voxels. Export its surface as PLY.")
    # Where the points stop early, VTK makes up the rest and reports nothing.
    if path.suffix.lower() == ".vtk" and not data.GetNumberOfCells():
        raise cut_short("no VERTICES, POLYGONS or CELLS follow its points")
    if not data.IsA("vtkPolyData") and data.GetNumberOfCells():
        boundary = vtkGeometryFilter()
        boundary.SetInputData(data)
        boundary.Update()
        data = boundary.GetOutput()
    return [(data, np.eye(4))]


def _vrml_surfaces(path: Path) -> list[tuple[Any, np.ndarray]]:
    from vtkmodules.vtkIOImport import vtkVRMLImporter

    text = path.read_bytes()
    if text.startswith(b"#VRML V1.0"):
        raise PcmError("only version 2 of VRML is read. Export it as PLY or OBJ.")
    if text.count(b"{") > text.count(b"}"):  # VTK would keep the shapes before the cut
        raise cut_short("a brace is not closed")
    for feature, pattern in UNREAD_VRML.items():
        if re.search(pattern, text):
            raise PcmError(f"uses {feature}, which is not read in VRML. Export it as PLY or OBJ.")
    importer = vtkVRMLImporter()
    importer.SetFileName(str(path))
    importer.Update()
    surfaces = []
    for actor in importer.GetRenderer().GetActors():
        if mapper := actor.GetMapper():
            mapper.Update()
            matrix = np.array(actor.GetMatrix().GetData()).reshape(4, 4)
            surfaces.append((mapper.GetInput(), matrix))
    return surfaces


def _part(surface: Any) -> Scan:
    from vtkmodules.util.numpy_support import vtk_to_numpy

    def cells(array: Any) -> tuple[np.ndarray, np.ndarray]:
        offsets = vtk_to_numpy(array.GetOffsetsArray())
        return vtk_to_numpy(array.GetConnectivityArray()), np.diff(offsets)

    if not surface.GetNumberOfPoints():
        return Scan(np.empty((0, 3)))
    faces = np.empty((0, 3), np.int64)
    if surface.IsA("vtkPolyData"):
        polygons, stripes = cells(surface.GetPolys()), cells(surface.GetStrips())
        faces = np.concatenate([fans(*polygons), strips(*stripes)])
    scalars, normals = surface.GetPointData().GetScalars(), surface.GetPointData().GetNormals()
    is_colour = scalars and scalars.IsA("vtkUnsignedCharArray")
    return Scan(
        np.array(vtk_to_numpy(surface.GetPoints().GetData()), np.float64),
        faces,
        colours=as_colours(vtk_to_numpy(scalars).copy()) if is_colour else None,
        normals=vtk_to_numpy(normals).copy() if normals else None,
    )
