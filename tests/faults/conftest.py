import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import tiny

STUDY = """
model: manbo-small
preset: terracotta
seeds: 1
variants: {plain: {}, pre-trained: {pretrain: true}}
"""
SETTINGS = tiny.as_options([*tiny.MANBO, "epochs=2", "min_steps=3", "model.dropout=0.2"])
COMMANDS = {
    "prepare": ["prepare", "terracotta", "scans", "--data-dir", "out"],
    "pretrain": ["pretrain", "manbo-small", "--data", "terracotta", *SETTINGS, "--out", "out/run"],
    "finetune": ["finetune", "manbo-small", "--preset=terracotta", *SETTINGS, "--out", "out/run"],
    "ablate": ["ablate", "study.yaml", *SETTINGS, "--out", "out"],
}


@dataclass
class Work:
    """A command that writes below ./out, and continues if it is given again."""

    name: str
    arguments: list

    def product(self):
        """What was made, without the times that it took."""
        found = {
            file: file.read_bytes()
            for name in ("model.safetensors", "metrics.csv", "set.json", "points.npy")
            for file in Path("out").rglob(name)
        }
        for file in Path("out").rglob("results.json"):
            found[file] = [row["scores"] for row in json.loads(file.read_bytes())["rows"]]
        return found


@pytest.fixture(params=COMMANDS)
def work(request, pcm):
    tiny.write_classes(Path("scans"), 7)
    Path("study.yaml").write_text(STUDY)
    assert pcm("prepare", "terracotta", "scans").status == 0
    resume = ["--resume"] if request.param in ("pretrain", "finetune") else []
    return Work(request.param, [*COMMANDS[request.param], *resume])
