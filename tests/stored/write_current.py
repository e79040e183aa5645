"""Writes tests/stored/format-N for the current format: `python tests/stored/write_current.py`.

Run it again while that format is unreleased, and never for a format that has been released.
"""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import tiny

import pcmamba
from pcmamba.datasets.prepared import open_set
from pcmamba.scans.write import write_ply
from pcmamba.training import loop
from pcmamba.versioning import FORMAT_VERSION

TARGET = Path(__file__).resolve().parent / f"format-{FORMAT_VERSION}"
SMALLEST_MLGTM = [*tiny.MLGTM, "model.widths=[8,16]", "model.head=[16]", "epochs=3"]
BRIEF_MANBO = [*tiny.MANBO, "epochs=2", "min_steps=2"]
SETS = ("terracotta", "arrays")
RUNS = ("classes", "stopped", "parts", "pretrained")


def write_sets():
    scans = tiny.write_classes("scans", 7, tiny.SHAPES[:2])
    pcmamba.prepare("terracotta", scans, data_dir=".")
    pcmamba.prepare("arrays", tiny.write_parts("parts.npz", 6), data_dir=".")


def write_runs():
    def classes(out):
        options = {"start": "scratch", "settings": SMALLEST_MLGTM, "data_dir": "."}
        pcmamba.finetune("mlgtm-small", "terracotta", out=out, **options)

    def stopping(settings, step, steps, rate=loop.learning_rate):
        if step == steps // 2:
            raise KeyboardInterrupt
        return rate(settings, step, steps)

    classes("classes")
    with patch.multiple(loop, learning_rate=stopping, SAVE_SECONDS=0), suppress(KeyboardInterrupt):
        classes("stopped")
    options = {"data": "arrays", "data_dir": ".", "settings": BRIEF_MANBO}
    pcmamba.pretrain("manbo-small", out="pretrained", **options)
    pcmamba.finetune("manbo-small", "shapenetpart", out="parts", **options)


def write_expected():
    write_ply("piece.ply", tiny.piece("rod", points=200))
    result = pcmamba.load("classes").classify("piece.ply")
    sets = {}
    for name in SETS:
        prepared = open_set(name, ".")
        splits = [sample.split for sample in prepared.index.samples]
        sets[name] = splits, np.abs(prepared.points).sum(dtype=float)
    expected = {"sets": sets, "probabilities": result.probabilities, "verdict": result.verdict}
    Path("expected.json").write_text(json.dumps(expected))


def copy_to_target():
    """Without pictures, the state of finished runs, and the paths of this machine."""
    shutil.rmtree(TARGET, ignore_errors=True)
    for name in (*SETS, *RUNS):
        unneeded = ["*.png"] if name == "stopped" else ["*.png", "state.safetensors"]
        shutil.copytree(name, TARGET / name, ignore=shutil.ignore_patterns(*unneeded))
    for name in ("piece.ply", "expected.json"):
        shutil.copy(name, TARGET)
    for file in TARGET.rglob("*.json"):
        file.write_text(file.read_text().replace(str(Path.cwd()), "/example"))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        write_sets()
        write_runs()
        write_expected()
        copy_to_target()
