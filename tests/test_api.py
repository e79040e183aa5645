"""Each command is one typed call, which writes the same files and leaves its caller as it was."""

import ast
import inspect
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

import pcmamba
from pcmamba.cli.main import app

COMMANDS = {command.name: command.callback for command in app.registered_commands}
CALLS = {"eval": ["evaluate", "robustness"], "runs": ["list_runs"], "review": ["review_scans"]}
# A command's parameter, where the call names it otherwise; None for what only the terminal has.
RENAMED = {"as_json": None, "corrupted": None, "runs": "run"}
RENAMED |= {"file_and_folders": "file", "duplicates": None}  # the last is a call of its own


def parameters(function):
    return inspect.signature(function).parameters


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_of_a_command_is_in_its_call(command):
    first, *others = (parameters(getattr(pcmamba, name)) for name in CALLS.get(command, [command]))
    for name, option in parameters(COMMANDS[command]).items():
        if (name := RENAMED.get(name, name)) is None:
            continue
        assert name in first
        if option.default not in (None, option.empty):
            assert first[name].default == option.default, name
    for other in others:
        assert first.keys() - other.keys() == {"run", "votes"}


def test_the_stub_gives_every_public_name_its_real_type():
    stub = ast.parse(Path(pcmamba.__file__).with_suffix(".pyi").read_text())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    declared = {alias.asname: node.module for node in imports for alias in node.names}
    assert declared == {name: getattr(pcmamba, name).__module__ for name in pcmamba.__all__}
    assert set(pcmamba.__all__) < set(dir(pcmamba))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny.shared_run(tmp_path_factory).parent / "data" / "terracotta"


def test_calls_write_the_files_of_their_commands(pcm, data, tmp_path, monkeypatch):
    settings = [*tiny.MANBO, "epochs=1", "min_steps=1"]
    common = ["--data", data, *tiny.as_options(settings)]
    study = tmp_path / "study.yaml"
    study.write_text("{model: manbo-small, preset: terracotta, seeds: 1, variants: {plain: {}}}")

    def written(folder):
        return sorted(file.relative_to(folder) for file in folder.rglob("*"))

    (by_command := tmp_path / "commands").mkdir()
    monkeypatch.chdir(by_command)
    pcm("pretrain", "manbo-small", *common, "--out", "first")
    pcm("finetune", "manbo-small", "--preset", "terracotta", *common, "--out", "second")
    pcm("eval", "second", "--votes", 2)
    pcm("eval", "second", "--robustness")
    pcm("ablate", study, *common)

    (by_call := tmp_path / "calls").mkdir()
    monkeypatch.chdir(by_call)
    pcmamba.pretrain("manbo-small", data=data, settings=settings, out="first")
    pcmamba.finetune("manbo-small", "terracotta", data=data, settings=settings, out="second")
    pcmamba.evaluate("second", votes=2)
    pcmamba.robustness("second")
    pcmamba.ablate(study, data=data, settings=settings)

    assert written(by_call) == written(by_command)
    pictures = {file.stem for file in by_call.rglob("*.png")}
    assert pictures > {"curves", "reconstructions", "confusion", "robustness", "results"}


@pytest.fixture
def weights(data, tmp_path):
    def train(name):
        settings = [*tiny.MLGTM, "epochs=2", "model.dropout=0.3"]
        options = {"data": data, "start": "scratch", "settings": settings, "out": tmp_path / name}
        return Path(pcmamba.finetune("mlgtm-small", "terracotta", **options).model).read_bytes()

    return train


def test_the_callers_modes_neither_change_a_run_nor_are_changed(weights):
    plain = weights("plain")
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            assert weights("inside") == plain
            assert torch.is_autocast_enabled("cpu") and torch.is_inference_mode_enabled()
            assert not torch.is_grad_enabled() and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert np.array_equal(np.random.get_state()[1], before[1]) and random.getstate() == before[2]


def test_threads_do_not_disturb_each_others_runs(weights):
    plain = weights("plain")
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(weights, name) for name in "ab"]
        while not runs[0].done():
            pcmamba.load()  # which must draw no random numbers
        assert [run.result() for run in runs] == [plain, plain]


def test_a_refusal_in_several_processes_reaches_the_caller(tmp_path):
    with pytest.raises(pcmamba.PcmError, match="no such run"):
        pcmamba.evaluate(tmp_path / "absent", device="cpu", devices=2)
