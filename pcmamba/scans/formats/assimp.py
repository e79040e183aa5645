"""FBX and COLLADA through Assimp."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats import textures
from pcmamba.scans.formats.arrays import as_colours, joined, placed
from pcmamba.scans.formats.checks import check_size, require
from pcmamba.scans.formats.isolation import isolated
from pcmamba.scans.formats.source import Source
from pcmamba.scans.scan import Scan


def read_with_assimp(source: Source) -> Scan:
    require("assimp_py", "assimp-py")
    return isolated(_read, source, size=source.path.stat().st_size)


def _read(source: Source) -> Scan:
    import assimp_py

    steps = (
        assimp_py.Process_ValidateDataStructure
        | assimp_py.Process_Triangulate
        | assimp_py.Process_JoinIdenticalVertices
    )
    try:
        scene = assimp_py.import_file(str(source.path), steps)
    except RuntimeError as error:
        raise ValueError(str(error).rpartition(f"{source.path}': ")[2]) from None
    except ValueError as error:
        if "triangulated" not in str(error):
            raise
        raise PcmError(
            "holds lines or loose points, which are not read in this format. Export it as PLY."
        ) from None
    parts = [_part(mesh) for mesh in scene.meshes]
    if source.textures:
        image_of = cache(partial(textures.linked_image, source))
        for index, mesh in enumerate(scene.meshes):
            with textures.ignoring_faults():
                material = scene.materials[mesh.material_index]
                image = image_of(material["TEXTURES"][assimp_py.TextureType_DIFFUSE][0])
                uv = _rows(mesh.texcoords[0], mesh)
                parts[index] = replace(parts[index], colours=textures.look_up(image, uv))
    # The root's matrix is Assimp's change of unit and up axis. We keep the file's own.
    instances = list(_instances(scene.root_node, np.eye(4)))
    check_size(sum(len(parts[index].vertices) for index, _ in instances))
    return joined([placed(parts[index], matrix) for index, matrix in instances])


def _part(mesh: Any) -> Scan:
    return Scan(
        _rows(mesh.vertices, mesh).astype(np.float64),
        np.array(mesh.indices).reshape(-1, 3),
        colours=as_colours(_rows(mesh.colors[0], mesh)) if mesh.colors else None,
        normals=_rows(mesh.normals, mesh) if mesh.normals else None,
    )


def _rows(values: memoryview, mesh: Any) -> np.ndarray:
    return np.array(values).reshape(mesh.num_vertices, -1)


def _instances(node: Any, matrix: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The number of each mesh at or below `node`, and where it stands."""
    for index in node.mesh_indices or ():
        yield index, matrix
    for child in node.children or ():
        yield from _instances(child, matrix @ np.array(child.transformation))
