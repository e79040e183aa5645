"""3MF through trimesh, which follows the parts that slicers spread a model over."""

from pathlib import Path
from typing import Any

from pcmamba.scans.formats.arrays import joined, placed
from pcmamba.scans.formats.checks import check_size, require
from pcmamba.scans.formats.isolation import isolated
from pcmamba.scans.formats.objects import convert
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan


def read_3mf(source: Source) -> Scan:
    require("lxml")
    # The second process also bounds what the zip file may unpack to.
    return isolated(_read, source.path, size=source.path.stat().st_size)


def _read(path: Path) -> Scan:
    import trimesh

    with path.open("rb") as file:
        scene: Any = trimesh.load(file, file_type="3mf", force="scene", process=False)
    nodes = [scene.graph[node] for node in scene.graph.nodes_geometry]
    meshes = [(scene.geometry[name], matrix) for matrix, name in nodes]
    check_size(sum(len(mesh.vertices) for mesh, _ in meshes))
    return joined([placed(convert(mesh), matrix) for mesh, matrix in meshes])
