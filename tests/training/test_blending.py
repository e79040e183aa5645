import shutil

import pytest
import tiny
import torch
from safetensors.torch import load_file

from pcmamba.training import loop
from pcmamba.training.step import Stepper
from pcmamba.training.tasks import ClassTask

WEIGHT = "head.0.0.linear.weight"


@pytest.fixture
def tune(finetune, tmp_path, tmp_path_factory):
    """From a trained model, which lies in `start`."""
    shutil.copytree(tiny.shared_run(tmp_path_factory), tmp_path / "start")
    return lambda out, *options: finetune("--out", out, *options, settings=["start=start"])


def weights_of(run):
    """The first, the trained and the final ones."""
    trained = load_file(f"{run}/state.safetensors")[f"kept/{WEIGHT}"]
    first, final = (load_file(f"{each}/model.safetensors")[WEIGHT] for each in ("start", run))
    assert not first.equal(trained)
    return first, trained, final


def validation_gives(monkeypatch, *scores):
    metrics = iter(scores)
    monkeypatch.setattr(ClassTask, "scores", lambda *_: {"mean_class_accuracy": next(metrics)})


def test_a_small_lead_of_the_trained_weights_does_not_stop_the_blend(tune, monkeypatch):
    validation_gives(monkeypatch, 0.7, 0.7, 0.7, 0.6)
    outcome = tune("run")
    first, trained, final = weights_of("run")
    torch.testing.assert_close(final, (first + trained) / 2)
    assert outcome.json["metrics"]["val_mean_class_accuracy"] == 0.6


def test_a_clear_lead_does(tune, monkeypatch):
    validation_gives(monkeypatch, 1.0, 1.0, 1.0, 0.2)
    assert "mean of the first" not in tune("run").err
    _, trained, final = weights_of("run")
    assert final.equal(trained)


def test_a_resumed_run_blends_without_the_file_that_it_started_from(tune, monkeypatch):
    assert "mean of the first" in tune("whole").err
    with monkeypatch.context() as patched:
        steps, real = iter(range(99)), Stepper.__call__

        def interrupted(*arguments):
            if next(steps) == 3:
                raise KeyboardInterrupt
            return real(*arguments)

        patched.setattr(Stepper, "__call__", interrupted)
        patched.setattr(loop, "SAVE_SECONDS", 0)
        assert tune("broken").status == 130
    shutil.rmtree("start")
    assert tune("broken", "--resume").status == 0
    whole, broken = (load_file(f"{run}/model.safetensors") for run in ("whole", "broken"))
    torch.testing.assert_close(whole, broken, rtol=0, atol=0)
