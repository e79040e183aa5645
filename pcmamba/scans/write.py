"""Write a mesh or a point cloud as binary PLY."""

from pathlib import Path

import numpy as np

from pcmamba.storage import atomic_write

TYPE_NAMES = {"<f4": "float", "<f8": "double", "|u1": "uchar", "<i4": "int"}


def write_ply(
    path: str | Path,
    vertices: np.ndarray,
    faces: np.ndarray | None = None,
    colours: np.ndarray | None = None,
    labels: np.ndarray | None = None,
    normals: np.ndarray | None = None,
) -> None:
    """`faces` are triangles, `colours` (n, 3) from 0 to 255, and `labels` (n,) integers.

    Float32 vertices stay float32. Others are stored as doubles, which map coordinates need.
    """
    precision = "<f4" if vertices.dtype == np.float32 else "<f8"
    columns = dict(zip("xyz", vertices.astype(precision, copy=False).T))
    if normals is not None:
        columns |= zip(("nx", "ny", "nz"), normals.astype("<f4").T)
    if colours is not None:
        columns |= zip(("red", "green", "blue"), colours.astype("u1").T)
    if labels is not None:
        columns["label"] = labels.astype("u1" if (labels == labels.astype("u1")).all() else "<i4")
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    header += [f"property {TYPE_NAMES[c.dtype.str]} {name}" for name, c in columns.items()]
    blocks = [np.rec.fromarrays(list(columns.values()))]
    if faces is not None and len(faces):
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        blocks.append(np.rec.fromarrays([np.full(len(faces), 3), faces], dtype="u1,(3,)<i4"))
    with atomic_write(Path(path)) as draft, draft.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode("ascii"))
        for block in blocks:
            file.write(block.data)
