"""Time and memory to read large scans: python benchmarks/reading.py [PAGE]"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import laspy
import numpy as np
import trimesh
from timing import markdown_table, publish

from pcmamba.scans.write import write_ply

POINTS = 20_000_000
RUNS = 3
# In a fresh process, as the peak is kept for a process's whole life. Linux only.
READ = """
import re, sys
from pcmamba.scans.read import read_scan
read_scan(sys.argv[1])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def write_scans(folder: Path) -> dict[str, Path]:
    rng = np.random.default_rng(0)
    points = rng.random((POINTS, 3), np.float32)
    colours = rng.integers(0, 256, (POINTS, 3), np.uint8)
    write_ply(folder / "cloud.ply", points, colours=colours)
    survey = laspy.create(point_format=2)
    survey.header.scales = [1e-4] * 3
    survey.x, survey.y, survey.z = points.T
    survey.red, survey.green, survey.blue = 257 * colours.T.astype(np.uint16)
    survey.write(folder / "cloud.las")
    np.savetxt(folder / "cloud.xyz", points[:500_000], "%.6f")
    mesh = trimesh.creation.icosphere(7)
    mesh.export(folder / "mesh.obj")
    mesh.export(folder / "mesh.glb")
    return {
        "Binary PLY, 20 million coloured points": folder / "cloud.ply",
        "LAS, 20 million coloured points": folder / "cloud.las",
        "XYZ, 500,000 points": folder / "cloud.xyz",
        "OBJ, 328,000 triangles": folder / "mesh.obj",
        "GLB, 328,000 triangles": folder / "mesh.glb",
    }


def children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(path: Path) -> tuple[str, str]:
    command = [sys.executable, "-c", READ, path]
    runs = []
    for _ in range(RUNS):
        before = children_seconds()
        peak = int(subprocess.check_output(command))
        runs.append((children_seconds() - before, peak))
    seconds, kibibytes = np.median(runs, axis=0)
    return f"{seconds:.2f}", f"{kibibytes * 1024 / 1e9:.2f}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [(name, *measure(path)) for name, path in write_scans(Path(folder)).items()]
    page = Path(sys.argv[1]) if sys.argv[1:] else None
    publish("reading", markdown_table(("Scan", "CPU seconds", "Peak GB"), rows), page)


if __name__ == "__main__":
    main()
