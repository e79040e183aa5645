import json
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

import pcmamba
from pcmamba import evaluate
from pcmamba.datasets.prepared import open_set
from pcmamba.errors import PcmError, UsageError
from pcmamba.evaluation.intervals import accuracy_intervals, wilson
from pcmamba.evaluation.predict import Predictor
from pcmamba.models.file import load_model, write_tensors
from pcmamba.runs import Run, RunResult
from pcmamba.versioning import dump_record


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny.train_classes(tmp_path_factory.mktemp("classes"))


@pytest.fixture(scope="module")
def part_run(tmp_path_factory):
    return tiny.train_parts(tmp_path_factory.mktemp("parts"))


def variant(run, folder, sample=lambda n, old: {}, **changes):
    """A copy of the run's set, with changes to its index and to each sample."""
    prepared = open_set(Run(run).record.data_path)
    shutil.copytree(prepared.path, folder)
    samples = [s.model_copy(update=sample(n, s)) for n, s in enumerate(prepared.index.samples)]
    index = prepared.index.model_copy(update={"samples": samples, **changes})
    if samples[0].hash.startswith("new"):
        np.save(folder / "fingerprints.npy", -prepared.fingerprints)
    (folder / "set.json").write_text(dump_record(index), encoding="utf-8")
    return folder


def unseen(**changes):
    """For `variant`: 30 test samples, ten of each class in order, that no run has met."""
    return lambda n, old: (
        {"hash": f"new {n}", "split": "test"} | {k: f(n, old) for k, f in changes.items()}
    )


def with_card(run, file, **changes):
    stored = load_model(run)
    write_tensors(file, stored.network.state_dict(), stored.card.model_copy(update=changes))
    return file


def test_the_validation_score_is_the_logged_one(run, part_run):
    for each, name in (run, "mean_class_accuracy"), (part_run, "instance_miou"):
        logged = Run(each).result.metrics[f"val_{name}"]
        assert getattr(evaluate(each, split="val"), name) == logged


def test_mistakes_tags_and_verdicts_follow_from_the_predictions(run, tmp_path):
    # Four balls are labelled as rods, and they are half of the small samples.
    changes = unseen(
        label=lambda n, old: 1 if n < 4 else old.label,
        tags=lambda n, old: {"size": "small" if n < 8 else "big", "kind": "ab"[n % 2]},
    )
    result = evaluate(run, data=variant(run, tmp_path / "set", changes))
    assert result.confusion == [[6, 0, 0], [4, 10, 0], [0, 0, 10]]
    assert result.overall_accuracy == pytest.approx(26 / 30)
    assert result.mean_class_accuracy == pytest.approx((2 + 10 / 14) / 3)
    assert (result.per_class["rod"].correct, result.per_class["ball"].predicted) == (10, 10)
    assert {(m.row, m.label, m.predicted) for m in result.mistakes} == {
        (row, "rod", "ball") for row in range(4)
    }
    confidences = [mistake.confidence for mistake in result.mistakes]
    assert confidences == sorted(confidences, reverse=True)
    by_tags = {" ".join(s.tags.values()): (s.samples, s.overall_accuracy) for s in result.by_tags}
    assert len(by_tags) == 8
    assert (by_tags["small"], by_tags["big"], by_tags["small a"]) == ((8, 0.5), (22, 1), (4, 0.5))
    verdicts = result.verdicts.values()
    assert sum(v.share for v in verdicts) == pytest.approx(1)
    assert sum(v.samples * v.accuracy for v in verdicts if v.samples) == pytest.approx(26)


def test_classes_are_matched_by_name(run, tmp_path):
    backwards = unseen(label=lambda n, old: 2 - old.label)
    data = variant(run, tmp_path / "set", backwards, classes=["Slab", "rod", "BALL", "unused"])
    assert evaluate(run, data=data).confusion == (10 * np.eye(3)).tolist()


def test_thirteen_samples_without_a_class_in_one_process_and_in_two(run, pcm, tmp_path):
    data = variant(run, tmp_path / "set", unseen(split=lambda n, _: "test" if n < 13 else "val"))
    arguments = ["eval", run, "--data", data, "--batch-size", 4, "--votes", 2, "--json"]
    alone = pcm(*arguments).json
    assert alone["samples"] == np.sum(alone["confusion"]) == 13
    assert alone["per_class"]["slab"]["recall"] is None
    assert alone["mean_class_accuracy"] == 1
    command = [sys.executable, "-m", "pcmamba", *map(str, arguments), "--device=cpu", "--devices=2"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout) == alone


def test_what_the_run_has_seen_is_no_test_data(run, pcm, tmp_path):
    held_out = evaluate(run).samples
    outcome = pcm("eval", run, "--split", "all", "--json")
    assert (outcome.json["samples"], outcome.json["left_out"]) == (held_out, 30 - held_out)
    assert f"Left out {30 - held_out} of 30" in outcome.err
    assert "no known statue" in outcome.err
    swapped = variant(
        run, tmp_path / "set", lambda n, old: {"split": "test" if old.split == "val" else "train"}
    )
    with pytest.raises(PcmError, match="has seen all"):
        evaluate(run / "model.safetensors", data=swapped)


def test_votes_are_fresh_seeded_and_independent_of_the_batch(run, monkeypatch):
    predict, seen = Predictor.classes, []

    def watched(predictor, clouds):
        seen.extend(np.asarray(cloud).tobytes() for cloud in clouds)
        return predict(predictor, clouds)

    monkeypatch.setattr(Predictor, "classes", watched)
    state = torch.get_rng_state()
    one, four = (evaluate(run, votes=3, batch_size=n) for n in (1, 4))
    assert one.voted == four.voted and one.voted.overall_accuracy == 1
    assert len(set(seen)) == (1 + 3) * one.samples == len(seen) / 2
    assert torch.equal(state, torch.get_rng_state())


def test_a_plain_evaluation_leaves_a_voted_one_alone(run):
    voted = evaluate(run, votes=2).voted
    evaluate(run)
    plain, kept = (
        json.loads((run / "eval-terracotta-test" / name).read_bytes())
        for name in ("eval.json", "eval-2-votes.json")
    )
    assert plain["voted"] is None and kept["voted"] == voted.model_dump()


def test_eval_and_classify_give_a_scan_the_same_answer(tmp_path):
    run = tiny.train_classes(tmp_path, settings=["epochs=1"])  # on fewer points than the set has
    classifier = pcmamba.load(run)
    for scored in evaluate(run).predictions:
        result = classifier.classify(tmp_path / "scans" / scored.id)
        assert result.label == scored.predicted
        assert result.confidence == pytest.approx(scored.confidence, abs=1e-5)


def test_wrong_requests_say_what_to_do(run, part_run, tmp_path):
    handling = load_model(run).card.handling.model_copy(update={"frame": "upright", "points": 2048})
    upright = variant(run, tmp_path / "upright", handling=handling)
    renamed = variant(run, tmp_path / "renamed", classes=["ball", "rod", "vase"])
    unlabelled = variant(run, tmp_path / "unlabelled", lambda n, old: {"label": -1})
    no_val = variant(run, tmp_path / "no-val", unseen())
    other_parts = variant(part_run, tmp_path / "parts", part_offsets=[0, 3, 4])
    bare = shutil.copy(run / "model.safetensors", tmp_path / "bare.safetensors")
    for source, options, message in [
        (run, {"data": upright}, "needs the principal one"),
        (run, {"data": renamed}, "does not know vase"),
        (run, {"data": unlabelled}, "has no labels"),
        (run, {"data": no_val, "split": "val"}, "has no val samples"),
        (run, {"split": "tset"}, "Did you mean 'test'"),
        (bare, {}, "with --data"),
        (tmp_path / "absent", {}, "no such run"),
        (part_run, {"votes": 3}, "for classifiers"),
        (part_run, {"data": other_parts}, "ball has 3 parts"),
    ]:
        with pytest.raises(PcmError, match=message):
            evaluate(source, **options)


def test_few_shot_and_pre_training_runs_get_advice(run, tmp_path):
    plan, folds = Run(run).record, Run(tmp_path / "folds")
    settings = plan.settings | {"task": "few-shot"}
    folds.write(plan.model_copy(update={"settings": settings}))
    folds.write(RunResult(epochs=1, seconds=1, metrics={"5way_10shot": {"mean": 0.9, "std": 0.02}}))
    with pytest.raises(UsageError, match=r"5way 10shot: 90\.0 ± 2\.0 %"):
        evaluate(folds.path)
    quick = [*tiny.MANBO, "epochs=1"]
    pre = pcmamba.pretrain("manbo-small", data=plan.data_path, settings=quick, out=tmp_path / "pre")
    unlabelled = variant(run, tmp_path / "unlabelled", lambda n, old: {"label": -1})
    with pytest.raises(PcmError, match="Name a labelled set with --data"):
        evaluate(pre.run, data=unlabelled)


@pytest.mark.draws
def test_names_stay_text_and_a_bare_file_gets_a_new_folder(run, pcm, tmp_path):
    names = ["头部", r"$\oops{$", "[red]ขา"]
    model = with_card(run, tmp_path / "bare.safetensors", classes=names, calibration=None)
    data = variant(run, tmp_path / "set", lambda n, old: {"id": f"俑 $_^{n}$.ply"}, classes=names)
    (tmp_path / "runs/eval-set-test").mkdir(parents=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        outcome = pcm("eval", model, "--data", data)
    assert outcome.status == 0
    assert all(name in outcome.out for name in names)
    folder = tmp_path / "runs/eval-set-test-2"
    assert {f.stem for f in folder.iterdir()} == {"eval", "confusion", "predictions"}
    assert json.loads((folder / "eval.json").read_bytes())["verdicts"] is None


@pytest.mark.draws
def test_parts_are_scored_by_category_and_written_as_coloured_files(part_run, pcm, tmp_path):
    result = pcm("eval", part_run, "--json").json
    categories = result["per_class"].values()
    assert result["class_miou"] == pytest.approx(np.mean([c["miou"] for c in categories]))
    low, high = result["intervals"]["instance_miou"]
    assert 0 < low < result["instance_miou"] < high <= 1
    shape = evaluate(part_run).shapes[0]
    both, either = (
        np.array([join(shape.truth == part, shape.predicted == part).sum() for part in (0, 1)])
        for join in (np.logical_and, np.logical_or)
    )
    assert shape.iou == pytest.approx(np.mean(both / either))
    folder = part_run / "eval-arrays-test"
    files = sorted((folder / "shapes").iterdir())
    assert (folder / "parts.png").is_file() and len(files) == 2 * result["samples"]
    assert b"property uchar red" in files[0].read_bytes()
    assert pcmamba.read_scan(files[0]).vertices.shape == (64, 3)

    data = variant(
        part_run, tmp_path / "set", lambda n, old: {"label": 1 - old.label}, classes=["rod", "ball"]
    )
    np.save(data / "parts.npy", (np.load(data / "parts.npy") + 2) % 4)
    assert evaluate(part_run, data=data).instance_miou == result["instance_miou"]


def test_wilson_gives_the_textbook_interval():
    assert wilson(0.8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)


def test_statues_that_err_together_widen_the_interval():
    statue, labels = np.arange(400) // 40, np.arange(400) % 4
    right = statue < 7
    (low, high), _ = accuracy_intervals(right, labels, [""] * 400)
    (wide_low, wide_high), _ = accuracy_intervals(right, labels, [f"W{s}" for s in statue])
    assert high - low < 0.1 and wide_high - wide_low > 0.45


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 3), st.just("")), min_size=1))
def test_an_interval_holds_its_score_and_never_claims_certainty(samples):
    right, labels, groups = map(np.array, zip(*samples))
    (low, high), (class_low, class_high) = accuracy_intervals(right, labels, list(groups))
    assert 0 <= low <= right.mean() <= high <= 1 and low < high
    assert 0 <= class_low < class_high <= 1
