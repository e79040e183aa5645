import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
from safetensors.torch import load_file

import pcmamba
from pcmamba.models.file import load_model
from pcmamba.runs import Run
from pcmamba.training import loop
from pcmamba.training.step import Stepper
from pcmamba.training.tasks import ClassTask


def model_bytes(run):
    return Path(run, "model.safetensors").read_bytes()


def prepare_arrays(name, counts, test_labels=(0, 1, 2, 0)):
    names = ["ball", "rod", "slab", "box"]
    labels = np.repeat(np.arange(len(counts)), counts)
    Path(name).mkdir()
    for split, kinds, told in (("train", labels, labels), ("test", (0, 1, 2, 0), test_labels)):
        points = [
            tiny.piece(names[k], n + 500 * (split == "test"), 64) for n, k in enumerate(kinds)
        ]
        np.savez(f"{name}/{split}.npz", points=points, labels=told, class_names=names)
    return pcmamba.prepare("arrays", name, name=name).name


@pytest.mark.parametrize("model", tiny.SETTINGS)
@pytest.mark.draws
def test_it_learns_and_writes_a_whole_run(finetune, model):
    result = finetune(model=model, settings=["epochs=6"])
    assert (
        result.status == 0 and "Starting from scratch" in result.err and "take about" in result.err
    )
    assert result.json["metrics"]["val_overall_accuracy"] == 1
    run = Run(result.json["run"])
    assert run.history[-1]["loss"] < run.history[0]["loss"] and (run.path / "curves.png").is_file()
    card = load_model(result.json["model"]).card
    assert card.classes == list(tiny.SHAPES) and card.calibration


def test_grafting_changes_the_training_and_still_learns(finetune):
    plain, mixed = (finetune(settings=["epochs=8", f"graft={share}"]).json for share in (0, 0.7))
    assert mixed["metrics"]["loss"] > plain["metrics"]["loss"]
    assert mixed["metrics"]["val_overall_accuracy"] == 1


def test_the_same_seed_repeats_whatever_the_test_labels(finetune):
    for name, test_labels in (("a", (0, 1, 2, 0)), ("b", (2, 0, 0, 1))):
        assert (
            finetune(
                "--out", f"runs/{name}", data=prepare_arrays(name, [9] * 3, test_labels)
            ).status
            == 0
        )
    finetune("--out", "runs/c", data="a", settings=["seed=1"])
    assert model_bytes("runs/a") == model_bytes("runs/b") != model_bytes("runs/c")


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
@pytest.mark.parametrize("stop", [0, 3, 11])
def test_a_resumed_run_ends_on_the_same_weights(finetune, monkeypatch, stop, optimizer):
    settings = ["model.dropout=0.3", f"optimizer={optimizer}"]
    finetune("--out", "whole", settings=settings)
    with monkeypatch.context() as patched:
        steps, real = iter(range(99)), Stepper.__call__

        def interrupted(*arguments):
            if next(steps) == stop:
                raise KeyboardInterrupt
            return real(*arguments)

        patched.setattr(Stepper, "__call__", interrupted)
        patched.setattr(loop, "SAVE_SECONDS", 0)
        assert finetune("--out", "broken", settings=settings).status == 130
    resumed = finetune("--out", "broken", "--resume", settings=settings)
    assert f"Resuming at step {stop}" in resumed.err
    assert model_bytes("broken") == model_bytes("whole")
    assert Run("broken").history == Run("whole").history


def test_the_last_epoch_within_the_noise_of_the_best_is_kept(finetune, monkeypatch):
    metrics = iter([0.5, 0.8, 0.2, 0.6, 0.4])  # on three samples, the error of 0.8 is 0.23
    monkeypatch.setattr(ClassTask, "validation_metric", lambda *_: next(metrics))
    result = finetune(settings=["epochs=5", "min_steps=1"])
    assert " 3 for validation" in result.err and result.json["metrics"]["epoch"] == 4


def test_a_run_is_never_overwritten(finetune):
    first = finetune("--out", "run")
    before = model_bytes("run")
    assert "--resume" in finetune("--out", "run").err
    changed = finetune("--out", "run", "--resume", settings=["lr=0.5"])
    assert changed.status == 2 and "lr=0.01" in changed.err
    assert finetune("--out", "run", "--resume").json == first.json
    assert model_bytes("run") == before
    Path("notes").mkdir(), Path("notes/mine.txt").touch()
    assert "not a run" in finetune("--out", "notes", "--resume").err
    assert finetune().json["run"] != finetune().json["run"]


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_a_good_state(finetune):
    result = finetune("--out", "run", settings=["lr=1e6", "epochs=5"])
    assert result.status == 1 and "not finite" in result.err
    assert all(tensor.isfinite().all() for tensor in load_file("run/state.safetensors").values())


@pytest.mark.parametrize(("size", "status"), [(4, 0), (1, 2), (32, 0)])
def test_nine_samples(finetune, size, status):
    settings = [f"batch_size={size}", "min_steps=1", "epochs=12"]
    result = finetune(
        "--protocol", "paper", data=prepare_arrays("nine", [3] * 3), settings=settings
    )
    assert result.status == status
    if status == 0:
        history = Run(result.json["run"]).history
        assert history[-1]["loss"] < 0.8 * history[0]["loss"]
        assert result.json["metrics"]["epoch"] == 12 and "best_test_epoch" in result.json["metrics"]


def test_a_rare_class_is_learnt(finetune):
    run = finetune(data=prepare_arrays("rare", [40, 3, 40, 40]), settings=["epochs=3"]).json["run"]
    classifier = pcmamba.load(run)
    assert [classifier.classify(tiny.shape("rod", 900 + n, 64)).label for n in range(3)] == [
        "rod"
    ] * 3


@pytest.mark.draws
def test_starting_from_other_runs(finetune, pcm, shapes):
    options = tiny.as_options([*tiny.MANBO, "epochs=2"])
    pretrained = pcm("pretrain", "manbo-small", "--data", shapes, *options, "--json").json
    assert {"loss_1_mask_0.6", "loss_2_mask_0.4", "loss_3_mask_0.2"} < set(pretrained["metrics"])
    assert Path(pretrained["run"], "reconstructions.png").is_file()

    def from_(start, **changes):
        return finetune(model="manbo-small", settings=[f"start={start}"], **changes)

    tuned = from_(pretrained["run"])
    assert "Reset: head, output, peaks." in tuned.err
    wider = from_(tuned.json["run"], data=prepare_arrays("four", [5] * 4))
    assert wider.status == 0 and "Reset: the outputs for box." in wider.err
    misfit = finetune(
        "--out",
        "misfit",
        model="manbo-small",
        settings=[f"start={tuned.json['run']}", "model.width=32"],
    )
    assert misfit.status == 1 and "do not fit" in misfit.err and not Path("misfit").exists()


def test_few_shot_scores_each_fold_with_a_head_of_its_size(finetune):
    result = finetune(preset="few-shot", settings=["ways=2", "shots=4", "folds=2", "epochs=15"])
    figures = result.json["metrics"]["2way_4shot"]
    assert result.json["metrics"]["folds"] == "seeded" and len(figures["scores"]) == 2
    assert figures["mean"] == pytest.approx(np.mean(figures["scores"])) and figures["mean"] > 0.7
    assert len(load_model(Path(result.json["run"], "2way_4shot/1")).card.classes) == 2


@pytest.mark.parametrize("model", tiny.SETTINGS)
def test_parts_are_learnt(tmp_path, model):
    run = Run(tiny.train_parts(tmp_path, model, ["epochs=15"]))
    assert run.result.metrics["val_instance_miou"] > 0.7


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("pretrain mlgtm", 2, "manbo, manbo-small, point-mae"),
        ("finetune manbo --preset shapenet", 2, "pcm pretrain"),
        ("finetune mambo --preset eth", 2, "Did you mean 'manbo'"),
        ("finetune manbo --preset obj-bg", 1, "pcm prepare scanobjectnn"),
        ("finetune manbo --preset obj-bg --device cuda:9", 2, "cuda:9"),
    ],
)
def test_clear_refusals(pcm, arguments, status, message):
    result = pcm(*arguments.split())
    assert result.status == status and message in result.err and not Path("runs").exists()


def test_a_truncated_model_file(finetune):
    Path("cut.safetensors").write_bytes(model_bytes(finetune().json["run"])[:-100])
    result = finetune(settings=["start=cut.safetensors"])
    assert result.status == 1 and "cut.safetensors: cut short" in result.err


def test_two_processes_train_resume_and_evaluate_like_one(pcm, shapes):
    def together(*arguments):
        command = [sys.executable, "-m", "pcmamba", *arguments, "--devices", "2", "--device", "cpu"]
        done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    options = tiny.as_options([*tiny.MLGTM, "epochs=2", "batch_size=7", "start=scratch"])
    training = ["finetune", "mlgtm-small", "--preset", "terracotta", "--data", shapes, *options]
    together(*training, "--out", "whole")

    Path("stop.py").write_text(STOPS_MIDWAY)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run(
        [*torchrun, "--local-addr=127.0.0.1", "stop.py", *training, "--device=cpu", "--out=broken"],
        capture_output=True,
        check=False,
    )
    assert "Resuming at step 11" in together(*training, "--out", "broken", "--resume")[1]
    assert model_bytes("broken") == model_bytes("whole")

    scoring = ["eval", "whole", "--split", "train", "--batch-size", "4"]
    confusion = together(*scoring)[0]["confusion"]
    assert confusion == pcm(*scoring, "--json").json["confusion"]
    assert np.sum(confusion) == load_model("whole").card.origin["training_samples"]


STOPS_MIDWAY = """
from pcmamba.cli.main import main
from pcmamba import distributed
from pcmamba.training import loop

def rate(settings, step, steps, real=loop.learning_rate):
    if step == 11:
        distributed.barrier()
        raise SystemExit(1)
    return real(settings, step, steps)

loop.learning_rate, loop.SAVE_SECONDS = rate, 0
main()
"""


@pytest.mark.parametrize("model", tiny.SETTINGS)
def test_every_task_trains_in_bfloat16(tmp_path, model):
    lowered = ["precision=bfloat16", "epochs=2", "min_steps=4"]
    runs = [train(tmp_path, model, lowered) for train in (tiny.train_classes, tiny.train_parts)]
    if model == "manbo-small":
        options = {"data": "arrays", "data_dir": tmp_path / "data", "out": tmp_path / "crm"}
        runs.append(pcmamba.pretrain(model, settings=[*tiny.MANBO, *lowered], **options).run)
    for run in runs:
        first, second = Run(run).history
        assert second["loss"] < first["loss"]


def test_bfloat16_steps_see_the_weights_as_they_change(finetune):
    def last_loss(precision):
        settings = [f"precision={precision}", "min_steps=8", "optimizer=adamw"]
        # Only torch's own products use autocast's cache, and they are the ones that a GPU runs.
        outcome = finetune("--backend", "reference", "--out", precision, settings=settings)
        assert outcome.status == 0, outcome.err
        return Run(Path(precision)).history[-1]["loss"]

    assert last_loss("bfloat16") == pytest.approx(last_loss("float32"), rel=0.05)
