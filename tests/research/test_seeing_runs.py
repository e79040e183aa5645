from pathlib import Path

import pytest
import yaml

import pcmamba
from pcmamba.profiling import costs
from pcmamba.profiling.meters import count_macs, count_written_macs
from pcmamba.runs import Run


def test_a_dry_run_prints_a_preset_that_gives_the_same_run(pcm, finetune):
    printed = finetune("mlgtm-small", "lr=1e-5", options=["--dry-run"]).out
    assert not list(Path().iterdir())
    Path("resolved.yaml").write_text(printed)
    assert pcm("finetune", "mlgtm-small", "--preset", "resolved.yaml", "--out", "b").status == 0
    finetune("mlgtm-small", "lr=1e-5")
    assert Run("b").record.settings == Run("run").record.settings == yaml.safe_load(printed)
    assert Run("b").history == Run("run").history


def test_the_log_and_tensorboard_hold_rate_norm_and_accuracy(finetune):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    settings = "epochs=6", "min_steps=4", "warmup=0", "clip=0.001"
    assert finetune("manbo-small", *settings, options=["--tensorboard"]).status == 0
    first, *_, last = history = Run("run").history
    assert 0.009 < first["lr"] < 0.01 and last["lr"] < 1e-4
    assert first["gradient_norm"] > 0.01  # before clipping
    assert 0 <= first["train_accuracy"] < last["train_accuracy"] <= 1
    events = reader.EventAccumulator("run/tensorboard").Reload()
    for name in first.keys() - {"epoch"}:
        logged = [event.value for event in events.Scalars(name)]
        assert logged == pytest.approx([row[name] for row in history], rel=1e-6)


def test_runs_are_listed_and_compared(pcm, finetune, data):
    assert "no sets or runs" in pcm("runs").err
    finetune("manbo-small", "lr=0.1", out="runs/a")
    finetune("manbo-small", "lr=0.2", out="runs/b")
    tested = pcmamba.evaluate("runs/a").overall_accuracy
    compared = pcm("runs", "runs/a", "runs/b", "--json").json
    assert compared["differences"] == {"lr": [0.1, 0.2]}
    assert compared["runs"][0]["scores"]["terracotta-test overall_accuracy"] == tested
    assert (
        "model.width" not in pcm("runs", "runs").out and "model.width" in pcm("runs", "runs/a").out
    )
    Path("runs/b/run.json").write_text("{")
    listed = pcm("runs", "--data-dir", data.parent)
    assert "runs/a" in listed.out and "terracotta" in listed.out and "damaged" in listed.err
    assert pcm("runs", "absent").status == 1


def test_profile_takes_a_run_a_variant_and_parts(pcm, run, monkeypatch):
    def parameters(*arguments):
        return pcm("profile", *arguments, "--tokens", 4, "--json").json[0]["parameters"]

    def count(network):
        return sum(parameter.numel() for parameter in network.parameters())

    monkeypatch.setattr(costs, "REPEAT_SECONDS", 1e-9)
    assert parameters(run) == count(pcmamba.load(run).network)
    variant = pcmamba.create_model("manbo-small", 16, parts=50, depth=4)
    assert parameters("manbo-small", "--set", "model.depth=4", "--task", "parts") == count(variant)
    assert pcm("profile", "manbo", "--set", "lr=1").status == 2


def test_dgcnn_as_written_has_its_published_count_besides_the_distances():
    network = pcmamba.create_model("dgcnn", 40).eval().requires_grad_(False)
    written, distances = count_written_macs(network, 1024)["total"], 1024**2 * (64 + 64 + 128)
    assert round((written - distances) / 1e9, 1) == 2.4
    assert count_macs(network, 1024)["total"][0] < written / 2
