"""Gather the museum scans that may train the bundled model, as labelled figures.

    python benchmarks/museum_figures.py MUSEUM OUT

MUSEUM holds manifest.csv and the folders labelled, pieces and finds (see docs/model-card.md).
OUT gets train/ and val/, for `pcm prepare figures`. No file of a test folder is read.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from pcmamba import read_scan
from pcmamba.models.point_labels import CLASSES, OTHER
from pcmamba.scans.write import write_ply

EVERY_VAL = 5  # of the loose pieces and of the finds, every fifth is for validation


def museum_rows(museum: Path) -> list[dict[str, str]]:
    """The manifest, with each file's `split`, less torsos whose thighs have no label."""
    with (museum / "manifest.csv").open(encoding="utf-8") as manifest:
        rows = sorted(csv.DictReader(manifest), key=lambda row: row["file"])
    rows = [row for row in rows if not (row["label"] == "body" and "thighs" in row["notes"])]
    loose = 0
    for row in rows:
        row["split"] = row["file"].split("/")[1]
        if row["split"] == "train" and row["label"] != "per vertex":
            loose += 1
            row["split"] = "train" if loose % EVERY_VAL else "val"
    return rows


def vertex_labels(row: dict[str, str], vertices: np.ndarray) -> np.ndarray:
    """A loose piece is all of one class, but for its mount. A find is of none."""
    label = CLASSES.index(row["label"]) if row["label"] in CLASSES else OTHER
    on_mount = vertices[:, 1] < float(row["mount_below_y"] or "-inf")
    return np.where(on_mount, OTHER, label)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("museum", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    for row in museum_rows(options.museum):
        if row["split"] != "test" and row["may_train_a_shipped_model"] == "yes":
            scan = read_scan(options.museum / row["file"])
            is_loose = row["label"] != "per vertex"
            labels = vertex_labels(row, scan.vertices) if is_loose else scan.labels
            path = options.out / row["split"] / Path(row["file"]).name
            write_ply(path, scan.vertices, scan.faces, labels=labels)


if __name__ == "__main__":
    main()
