import csv
from pathlib import Path

import pytest
import tiny

from pcmamba.scans.write import write_ply


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return tiny.shared_run(tmp_path_factory)


@pytest.fixture
def scans(tmp_path):
    """Five pieces each of two kinds that the run knows, and of one that it does not."""
    for number in range(5):
        for name in "ball", "box", "rod":
            write_ply(tmp_path / "scans" / f"{name}-{number}.ply", tiny.piece(name, number))
    return tmp_path / "scans"


@pytest.fixture
def saved(scans):
    """The labels on disk, by file."""

    def read(column="label"):
        if not (path := Path(scans, "labels.csv")).exists():
            return {}
        with path.open(encoding="utf-8-sig", newline="") as file:
            return {row["file"]: row[column] for row in csv.DictReader(file)}

    return read
