"""The manual's Python runs as it is printed, on small stand-ins for the files that it names."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
import trimesh

import pcmamba

ROOT = Path(__file__).parents[1]


def run_page(name):
    """Its blocks in order, as one script. Gives the names that they leave."""
    text = (ROOT / "docs" / name).read_text(encoding="utf-8")
    names = {"pcmamba": pcmamba}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(block, name, "exec"), names)
    return names


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PCM_DATA", raising=False)


@pytest.fixture
def scans(folder):
    tiny.write_classes("scans", count=6, names=tiny.SHAPES[:2])
    for name in "fragment.ply", "tray.ply", "statue.ply", "chair.ply":
        shutil.copyfile(ROOT / "examples" / "fragment.ply", name)


def test_the_python_interface(scans):
    clouds = np.stack([tiny.piece(tiny.SHAPES[n % 2], n, 1024) for n in range(48)])
    np.savez("shapes.npz", points=clouds, labels=np.arange(48) % 2)
    pcmamba.prepare("arrays", "shapes.npz", name="modelnet40")
    short = {"epochs": 1, "min_steps": 1, "batch_size": 4, "samples": 2}
    pcmamba.pretrain("manbo-small", data="modelnet40", settings=short, out="runs/crm")
    names = run_page("python.md")
    assert names["result"].label in tiny.SHAPES
    assert names["logits"].shape == (2, 15)
    assert names["neighbours"].shape == (2, 64, 32)
    assert pcmamba.load("mine.safetensors").card.classes == names["train"].classes


def test_classifying(scans, monkeypatch):
    served = []
    monkeypatch.setattr(pcmamba, "review_scans", served.append)  # it would wait for Ctrl-C
    shutil.copytree(ROOT / "pcmamba" / "models" / "bundled", "runs/mine")
    with np.load(tiny.write_parts("parts.npz")) as arrays:
        np.savez("chairs.npz", **dict(arrays) | {"category_names": ["chair", "lamp"]})
    pcmamba.prepare("arrays", "chairs.npz", name="shapenetpart")
    pcmamba.finetune("mlgtm-small", "shapenetpart", settings=tiny.MLGTM, out="runs/parts")
    names = run_page("classify.md")
    assert names["result"].label == "leg"
    assert len(names["rows"]) == 12
    assert served == ["scans"]


def test_reading_colours():
    trimesh.creation.icosphere(vertex_colors=[200, 90, 40]).export("find.glb")
    assert (run_page("formats.md")["scan"].colours == [200, 90, 40]).all()


def test_the_mamba_layer():
    assert run_page("compat.md")["y"].shape == (2, 256, 128)
