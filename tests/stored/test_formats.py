"""What each format wrote still opens, whole. A released format's files are never written again."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny

import pcmamba
from pcmamba.datasets.prepared import open_set
from pcmamba.models.file import read_tensors
from pcmamba.runs import Run
from pcmamba.versioning import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / f"format-{request.param}", tmp_path / "stored")


@pytest.fixture
def expected(stored):
    """What the version that wrote the files made of them."""
    return json.loads((stored / "expected.json").read_bytes())


def test_prepared_sets(stored, expected):
    for name, (splits, total) in expected["sets"].items():
        prepared = open_set(name, stored)
        assert [sample.split for sample in prepared.index.samples] == splits
        assert np.abs(prepared.points).sum(dtype=float) == pytest.approx(total)


def test_a_model_file_alone_gives_the_same_answer(stored, expected):
    file = shutil.copy(stored / "classes" / "model.safetensors", stored / "alone.safetensors")
    result = pcmamba.load(file).classify(stored / "piece.ply")
    assert result.probabilities == pytest.approx(expected["probabilities"], abs=2e-3)
    assert result.verdict == expected["verdict"]


def test_runs_give_their_logged_scores_and_their_pieces(stored):
    for name, score in ("classes", "overall_accuracy"), ("parts", "instance_miou"):
        scored = pcmamba.evaluate(stored / name, split="val", data_dir=stored)
        logged = Run(stored / name).result.metrics[f"val_{score}"]
        assert getattr(scored, score) == pytest.approx(logged, abs=0.01)
    assert pcmamba.load(stored / "classes").similar(tiny.shape("rod"))[0].label == "rod"


def test_a_stopped_run_goes_on(stored):
    run = Run(stored / "stopped")
    before, plan = run.history, run.record
    options = {"settings": plan.settings, "data_dir": stored, "resume": True}
    pcmamba.finetune(plan.model, plan.preset, out=run.path, **options)
    assert before and run.history[: len(before)] == before
    unbroken = Run(stored / "classes").history[-1]  # with the columns of its time
    assert {name: run.history[-1][name] for name in unbroken} == pytest.approx(unbroken, abs=0.02)


def test_pre_trained_weights_start_a_run(stored):
    settings = [*tiny.MANBO, "epochs=1", "min_steps=1", "lr=1e-9"]
    options = {"data": "arrays", "data_dir": stored, "out": stored / "new", "settings": settings}
    trained = pcmamba.finetune(
        "manbo-small", "shapenetpart", start=stored / "pretrained", **options
    )
    old, new = (
        read_tensors(file)[0]["backbone.lmga.query_weight"]
        for file in (stored / "pretrained" / "model.safetensors", Path(trained.model))
    )
    assert np.allclose(old, new, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["terracotta/set.json", "classes/run.json", "classes/model.safetensors"]
)
def test_a_newer_format_asks_for_an_upgrade(pcm, stored, name):
    file = stored / name
    start = file.read_bytes().index(b"format_version")
    newer = re.sub(rb": \d", b": 9", file.read_bytes()[start:], count=1)
    file.write_bytes(file.read_bytes()[:start] + newer)
    result = pcm("eval", stored / "classes", "--data-dir", stored)
    assert result.status == 1 and f"{file}: written in format 9" in result.err
