import csv

import numpy as np

from pcmamba.scans.read import read_scan


def test_no_public_file_is_misread(real_data):
    folder = real_data / "formats"
    with (folder / "manifest.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        name = row["file"]
        scan = read_scan(folder / name)
        box = np.array([[float(row[f"{end}_{axis}"]) for axis in "xyz"] for end in ("min", "max")])
        found = [scan.vertices.min(0), scan.vertices.max(0)]
        assert np.abs(found - box).max() < 1e-6 * np.ptp(box, axis=0).max(), name
        assert (len(scan.vertices), len(scan.faces)) == (int(row["points"]), int(row["triangles"]))
    assert len(rows) == 67
