"""A setting takes effect or is refused, and a run records what it used."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

import pcmamba
from pcmamba import runs
from pcmamba.datasets.prepared import open_set
from pcmamba.errors import PcmError, UsageError
from pcmamba.models import architectures
from pcmamba.runs import Run
from pcmamba.training import trainer
from pcmamba.training.job import new_job
from pcmamba.training.settings import resolve_settings
from pcmamba.training.step import Stepper


@pytest.fixture(scope="module")
def small_clouds(tmp_path_factory):
    """Upright clouds of 128 points, with parts."""
    folder = tmp_path_factory.mktemp("parts")
    made = pcmamba.prepare("arrays", tiny.write_parts(folder / "parts.npz"), data_dir=folder)
    return open_set(made.path)


@pytest.mark.parametrize(
    ("model", "preset", "setting", "cause"),
    [
        ("manbo", "modelnet40", "points=8192", "holds 128 points"),
        ("manbo", "modelnet40", "pool=8192", "holds 128 points"),
        ("manbo", "modelnet40", "model.patches=129", "has 128 points"),
        ("mlgtm", "modelnet40", "model.points=[256,64,32,16,8]", "has 128 points"),
        ("manbo", "shapenetpart", "graft=0.5", "this one is parts"),
        ("manbo", "shapenetpart", "foreign=0.1", "this one is parts"),
        ("manbo", "shapenet", "smoothing=0.1", "this one is reconstruction"),
        ("manbo", "modelnet40", "masks=0.5", "this one is classes"),
        ("manbo", "modelnet40", "shots=5", "this one is classes"),
        ("manbo", "few-shot", "protocol=paper", "this one is few-shot"),
        ("manbo", "modelnet40", "final_lr=1", "falls from"),
    ],
)
def test_a_setting_without_effect_is_refused(small_clouds, model, preset, setting, cause):
    with pytest.raises(UsageError, match=f"{setting.partition('=')[0]}=.*{cause}"):
        new_job(model, preset, small_clouds, [setting])


def test_a_turn_of_fragments_is_refused(shapes):
    with pytest.raises(UsageError, match="principal frame"):
        new_job("manbo", "terracotta", open_set(shapes), ["augment.spin=true"])


def test_a_presets_own_values_shrink_to_the_set(small_clouds):
    used = new_job("mlgtm", "modelnet40", small_clouds, ["batch_size=500"]).settings
    assert (used.points, used.pool, used.model.points) == (128, 128, [128, 128, 128, 64, 32])
    assert used.batch_size == len(small_clouds.rows("train"))


@pytest.mark.parametrize(
    "setting", ["augment.scale=[2,1]", "min_steps=1000000000000", "epochs=1000000000000"]
)
def test_absurd_values_are_named(setting):
    with pytest.raises(UsageError, match=setting.partition("=")[0]):
        resolve_settings("manbo", "modelnet40", [setting])


def test_a_mistyped_set_is_not_replaced_by_the_presets_fallback(pcm, shapes):
    shutil.copytree(shapes, "data/modelnet40")
    result = pcm("finetune", "manbo-small", "--preset", "few-shot", "--set", "data=typo")
    assert result.status == 1 and "No prepared set 'typo'" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classes": 3, "dept": 3}, "Did you mean 'depth'"),
        ({"classes": 3, "heads": 5}, "must divide"),
        ({"classes": 0}, "classes must be"),
        ({"classes": "arm"}, "classes must be"),
        ({"classes": ["arm", "arm"]}, "the same name"),
    ],
)
def test_create_model_names_what_is_wrong(arguments, message):
    with pytest.raises(PcmError, match=message):
        pcmamba.create_model("manbo", **arguments)


def test_paths_and_the_home_folder_are_taken(shapes, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    shutil.copytree(shapes, tmp_path / "sets/mine")
    (preset := tmp_path / "mine.yaml").write_text("extends: terracotta\nstart: scratch\n")
    options = {"settings": [*tiny.MLGTM, "epochs=1"], "data_dir": "~/sets", "out": "~/run"}
    trained = pcmamba.finetune("mlgtm-small", preset, data=Path("mine"), **options)
    assert Path(trained.run) == tmp_path / "run" and pcmamba.evaluate("~/run").samples


def test_a_run_records_its_code_and_machine_and_notices_a_change(finetune, monkeypatch):
    finetune("--out", "run", "--backend", "reference", "--device", "cpu")
    assert Run("run").record.environment.model_dump() == {
        "code": runs.code_digest(),
        "device": "cpu",
        "backend": "reference",
        "precision": "float32",
        "processes": 1,
        "plugins": [],
    }
    monkeypatch.setattr(trainer, "code_digest", lambda: "edited")
    assert "Its result is the old one" in finetune("--out", "run", "--resume").err


def test_the_code_digest_follows_the_training_code_alone(tmp_path, monkeypatch):
    package = tmp_path / "pcmamba"
    for file in (loss := package / "training/losses.py", table := package / "report/console.py"):
        file.parent.mkdir(parents=True)
        file.write_text("x = 1\n")
    monkeypatch.setattr(runs, "__file__", str(package / "runs.py"))
    digest = runs.code_digest.__wrapped__
    first = digest()
    table.write_text("x = 2\n")
    assert digest() == first
    loss.write_text("x = 2\n")
    assert digest() != first


def test_a_run_of_format_1_resumes_although_the_presets_have_changed(tmp_path, monkeypatch):
    old = shutil.copytree(Path(__file__).parents[1] / "stored/format-1", tmp_path / "old")
    read = architectures.read_preset
    changed = {"recipe": {"lr": 123.0, "epochs": 99}}
    monkeypatch.setattr(architectures, "read_preset", lambda *name: read(*name) | changed)
    options = {"out": old / "stopped", "data_dir": old, "resume": True}
    with pytest.raises(UsageError, match="started with epochs=3"):
        pcmamba.finetune("mlgtm-small", "terracotta", settings={"epochs": 4}, **options)
    with pytest.raises(UsageError, match="started with mlgtm-small --preset terracotta"):
        pcmamba.finetune("mlgtm", "terracotta", **options)
    trained = pcmamba.finetune("mlgtm-small", "terracotta", settings={"epochs": 3}, **options)
    assert trained.metrics == pytest.approx(Run(old / "classes").result.metrics, abs=0.02)


def test_resuming_a_mistyped_run_says_that_a_new_one_starts(finetune):
    finetune("--out", "runs/mine")
    notices = finetune("--out", "runs/mien", "--resume").err
    assert "holds no run to resume" in notices and f"Did you mean {Path('runs/mine')}?" in notices


def test_training_goes_on_while_another_program_holds_the_metrics(finetune, monkeypatch):
    write = runs.write_text

    def as_on_windows(path, text):
        if path.name == "metrics.csv":
            raise PermissionError(13, "Access is denied", str(path))
        write(path, text)

    with monkeypatch.context() as patched:
        patched.setattr(runs, "write_text", as_on_windows)
        result = finetune("--out", "run")
    assert result.status == 0 and result.err.count("open in another program") == 1
    assert len(Run("run").history) == 2 and Path("run/metrics-latest.csv").is_file()
    Run("run").write_history(Run("run").history)
    assert [file.name for file in Path("run").glob("*.csv")] == ["metrics.csv"]


def test_a_full_gpu_gets_one_message_with_the_remedy(finetune, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(Stepper, "__call__", full)
    result = finetune()
    assert result.status == 1 and "ran out of memory" in result.err and "batch_size" in result.err


def test_the_run_says_what_its_confident_answers_were_worth(finetune):
    result = finetune(settings=["epochs=6"])
    stored = json.loads(Path(result.json["run"], "result.json").read_bytes())["calibration"]
    assert stored == result.json["calibration"] and stored["samples"] == 3
    assert "`confident`" in result.err and np.isfinite(stored["temperature"])
