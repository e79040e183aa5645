import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import trimesh

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "plain_pieces.py"


def test_each_part_is_halved_three_times_as_patch_and_shell():
    ball = trimesh.creation.icosphere(4)
    labels = (np.abs(ball.vertices[:, 0]) < 0.5).astype(int)  # two caps and the band between them
    pieces = list(runpy.run_path(SCRIPT)["plain_pieces"](ball, labels, np.random.default_rng(0)))
    assert Counter(piece.label for piece in pieces) == {0: 60, 1: 30}
    for patch, shell in zip(pieces[::2], pieces[1::2]):
        share = {"whole": 1, "half": 1 / 2, "quarter": 1 / 4, "eighth": 1 / 8}[patch.size]
        assert patch.mesh.area == pytest.approx(np.pi * (1 + patch.label) * share, rel=0.1)
        assert shell.mesh.volume == pytest.approx(patch.mesh.area * 0.0425, rel=0.1)
