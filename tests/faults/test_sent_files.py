"""Model files, runs, sets and presets that are damaged, or made to do harm."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from fuzzing import (
    byte_edits,
    fuzz,
    value_edits,
    with_bytes_edited,
    with_values_edited,
    works_or_is_refused,
)
from hypothesis import strategies as st
from safetensors.torch import save_file

import pcmamba
from pcmamba.ablation.study import read_study
from pcmamba.datasets.prepared import open_set
from pcmamba.errors import PcmError
from pcmamba.models.file import read_tensors
from pcmamba.presets import parse_yaml
from pcmamba.training.settings import resolve_settings

STORED = Path(__file__).parents[1] / "stored" / "format-1"
PRESET = b"""extends: modelnet40
epochs: 30
lr: 1.0e-3
augment: {scale: [0.8, 1.2]}
model: {heads: 4, head: [64, 64]}
"""
STUDY = b"""model: manbo-small
seeds: 3
set: &short {epochs: 10}
variants:
  deeper: {set: {model.depth: 6}, pretrain: *short, paper: {modelnet40: 92.9}}
"""


@pytest.fixture
def sent(tmp_path):
    return shutil.copytree(STORED, tmp_path / "sent")


def edit_record(file, change):
    """Write the stored file again at `file`, with `change` made to its tensors and its record."""
    tensors, text = read_tensors(STORED / file.parent.name / file.name)
    tensors, record = change(tensors, json.loads(text))
    save_file(tensors, file, {"pcmamba": json.dumps(record)})


@pytest.mark.parametrize("run", ["classes", "parts"])
@fuzz(60, edits=value_edits)
def test_a_model_files_metadata(sent, run, edits):
    file = sent / run / "model.safetensors"
    edit_record(file, lambda tensors, card: (tensors, with_values_edited(card, edits)))
    with works_or_is_refused():
        model = pcmamba.load(file)
        result = model.classify(tiny.shape("rod"), model.classes[-1] if run == "parts" else None)
        json.dumps(dict(result), allow_nan=False)


@pytest.mark.parametrize("name", ["model.safetensors", "gallery.safetensors"])
@fuzz(60, edits=byte_edits)
def test_a_tensor_files_header(sent, name, edits):
    data = (STORED / "classes" / name).read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = with_bytes_edited(data[8:end], edits)
    (sent / "classes" / name).write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
    with works_or_is_refused():
        pcmamba.load(sent / "classes").similar(tiny.shape("rod"))


@pytest.mark.parametrize(
    ("run", "name"),
    [
        pytest.param("classes", "terracotta/set.json", marks=pytest.mark.draws),
        pytest.param("parts", "arrays/set.json", marks=pytest.mark.draws),
        *(("classes", "classes/run.json"), ("classes", "classes/seen.json")),
    ],
)
@fuzz(25, edits=value_edits)
def test_the_records_of_sets_and_runs(sent, run, name, edits):
    record = with_values_edited(json.loads((STORED / name).read_bytes()), edits)
    (sent / name).write_text(json.dumps(record))
    with works_or_is_refused():
        pcmamba.evaluate(sent / run, split="all", data_dir=sent)


@fuzz(60, edits=byte_edits)
def test_the_header_of_a_sets_array(sent, edits):
    data = (STORED / "terracotta" / "points.npy").read_bytes()
    (sent / "terracotta/points.npy").write_bytes(with_bytes_edited(data[:128], edits) + data[128:])
    with works_or_is_refused():
        assert open_set(sent / "terracotta").points.shape[2] == 3


@fuzz(150, edits=byte_edits, study=st.booleans())
def test_presets_and_studies(tmp_path, edits, study):
    (file := tmp_path / "sent.yaml").write_bytes(
        with_bytes_edited(STUDY if study else PRESET, edits)
    )
    with works_or_is_refused():
        if study:
            described = read_study(str(file))
            for variant in described.variants.values():
                described.changes(variant)
        else:
            resolve_settings("manbo-small", str(file))


@pytest.mark.parametrize(
    "text",
    [
        "a: &a {b: *a}",
        "- &0 {}\n" + "".join(f"- &{n + 1} {{<<: [*{n}, *{n}]}}\n" for n in range(60)),
    ],
    ids=["endless", "doubling"],
)
def test_aliases_cannot_fill_the_memory(text):
    with pytest.raises(ValueError, match="aliases"):
        parse_yaml(text)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("model", lambda tensors: {key: t.to(torch.float8_e5m2) for key, t in tensors.items()}),
        ("gallery", lambda tensors: {"features": tensors["features"]}),
        ("gallery", lambda tensors: tensors | {"points": tensors["points"][:1]}),
    ],
)
def test_tensors_that_do_not_fit_their_record(sent, name, change):
    edit_record(sent / "classes" / f"{name}.safetensors", lambda t, record: (change(t), record))
    with pytest.raises(PcmError, match=rf"{name}\.safetensors: damaged"):
        pcmamba.load(sent / "classes").similar(tiny.shape("rod"))


def test_a_set_whose_points_overflow_gets_no_score(sent):
    points = np.load(file := sent / "terracotta" / "points.npy")
    np.save(file, points * np.float32(1e38))
    for split in ("test", "train"):
        with pytest.raises(PcmError, match="not finite"):
            pcmamba.evaluate(sent / "classes", split=split, data_dir=sent)


def test_a_state_from_another_run_is_not_resumed(sent):
    edit_record(sent / "stopped" / "state.safetensors", lambda _, position: ({}, position))
    plan = json.loads((sent / "stopped" / "run.json").read_bytes())
    with pytest.raises(PcmError, match=r"state\.safetensors: damaged"):
        options = {"settings": plan["settings"], "data_dir": sent, "resume": True}
        pcmamba.finetune(plan["model"], plan["preset"], out=sent / "stopped", **options)


def test_a_pickle_under_any_name_runs_nothing(pcm, sent):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    objects = np.array([Intruder()])
    np.save(sent / "terracotta" / "points.npy", objects)
    np.savez("arrays.npz", points=objects)
    for name in ("sent.safetensors", "sent.pth"):
        Path(name).write_bytes(pickle.dumps(Intruder()))
    for command in (
        "eval sent/classes --data-dir sent",
        "prepare arrays arrays.npz",
        "classify sent/terracotta/points.npy",
        "classify a.ply --model sent.safetensors",
        "finetune manbo-small --preset shapenetpart --data sent/arrays --from sent.pth",
    ):
        assert pcm(*command.split()).status == 1 and not Path("ran").exists()


def test_a_name_cannot_steer_the_terminal(pcm, sent):
    index = sent / "terracotta" / "set.json"
    index.write_text(index.read_text().replace('"rod"', '"\\u001b[2Jrod"'))
    result = pcm("eval", sent / "classes", "--data-dir", sent)
    assert "\\x1b[2Jrod" in result.err and "\x1b" not in result.err + result.out
