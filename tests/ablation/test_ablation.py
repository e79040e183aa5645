import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import yaml

import pcmamba
from pcmamba.ablation.plan import Options, plan_trials
from pcmamba.ablation.runs import PlannedRun, Runs
from pcmamba.ablation.study import read_study
from pcmamba.errors import PcmError, UsageError
from pcmamba.presets import preset_names
from pcmamba.runs import Run
from pcmamba.training import trainer
from pcmamba.training.loop import Loop
from pcmamba.training.settings import Settings

MANBO, MLGTM = [*tiny.MANBO, "epochs=1"], [*tiny.MLGTM, "epochs=1"]


def prepare_shapes(folder, name="shapes", first=0, points=64):
    for split, count in {"train": 6, "val": 2, "test": 5}.items():
        labels = np.arange(3 * count) % 3
        clouds = [tiny.piece(tiny.SHAPES[c], first + n, points) for n, c in enumerate(labels)]
        np.savez(folder / split, points=clouds, labels=labels, class_names=tiny.SHAPES)
        first += len(labels)
    pcmamba.prepare("arrays", folder, name=name, data_dir=folder / "data", replace=True)
    return folder / "data"


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return prepare_shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture
def ablate(data_dir, tmp_path):
    def run(study, **options):
        if isinstance(study, dict):
            described = {"model": "mlgtm-small", "preset": "modelnet40", **study}
            study = tmp_path / "own.yaml"
            study.write_text(yaml.safe_dump(described, sort_keys=False), encoding="utf-8")
        usual = {"data": "shapes", "data_dir": data_dir, "seeds": 1, "out": tmp_path / "out"}
        return pcmamba.ablate(study, device="cpu", **(usual | options))

    return run


@pytest.fixture
def trained(monkeypatch):
    """The labels of the runs that training is asked for."""
    labels, train = [], PlannedRun.train
    monkeypatch.setattr(
        PlannedRun, "train", lambda run, *a: (labels.append(run.label), train(run, *a))
    )
    return labels


def planned(name, data_dir, model=None, seeds=1, changes=None, preset="modelnet40", runs=None):
    runs = runs or Runs(Path("unwritten"), data_dir, torch.device("cpu"))
    changes = {"data": "shapes"} if changes is None else changes
    options = Options(model, preset, seeds, "test", (), changes, {})
    return plan_trials(read_study(name), options, runs)


def distinct(trials, stage):
    return len({getattr(trial, stage) for trial in trials} - {None})


@pytest.fixture(scope="module")
def dense_data_dir(tmp_path_factory):
    """With as many points as any study asks for."""
    return prepare_shapes(tmp_path_factory.mktemp("dense"), points=512)


@pytest.mark.parametrize("name", preset_names("studies"))
def test_every_study_resolves_for_every_model_that_fits(name, dense_data_dir):
    study = read_study(name)
    for model in (None, *study.fits):
        trials = planned(name, dense_data_dir, model)
        different = {(a.pretraining, a.training, a.inference.model_dump_json()) for a in trials}
        assert len(different) == len(trials) >= 3


def test_seeds_variants_and_studies_share_runs(data_dir):
    runs = Runs(Path("unwritten"), data_dir, torch.device("cpu"))
    components = planned("components", data_dir, seeds=3, runs=runs)
    assert (distinct(components, "pretraining"), distinct(components, "training")) == (5, 15)
    masks = [a.pretraining.job.settings.masks for a in components[:5]]
    assert masks == [[0.6], [0.6], [0.6], [0.6, 0.4, 0.2], [0.6, 0.4, 0.2]]
    assert [a.pretraining.job.settings.model.lmga for a in components[:5]] == [0, 1, 1, 0, 1]
    assert len(planned("order-swap", data_dir, seeds=3, runs=runs)) == 15
    assert len(runs.by_name) == 20  # order-swap needs only the `full` runs
    planned("masks", data_dir, seeds=3, runs=runs)
    assert len(runs.by_name) == 20 + 13 * 4  # two of its 15 rows are there too


def test_pretraining_takes_shapenet_only_if_prepared_and_not_overruled(data_dir, tmp_path):
    def pretrains_on(changes):
        return planned("heads", tmp_path, changes=changes)[0].pretraining.job.prepared.name

    shutil.copytree(data_dir / "shapes", tmp_path / "modelnet40")
    assert pretrains_on({}) == "modelnet40"
    shutil.copytree(data_dir / "shapes", tmp_path / "shapenet55")
    assert pretrains_on({}) == "shapenet55"
    assert pretrains_on({"data": "modelnet40"}) == "modelnet40"


def test_comparisons_on_fragments_start_from_scratch(data_dir):
    trials = planned("baselines", data_dir, "mlgtm-small", preset="terracotta")
    names = ["pointnet", "dgcnn", "point-mae", "pointmamba", "mlgtm-small"]
    assert [a.job.model for a in trials] == names
    assert {a.training.job.settings.start for a in trials} == {"scratch"}


def test_rows_hold_each_seeds_test_score_and_the_papers(ablate):
    result = ablate("modules", model="mlgtm-small", seeds=3, only=["full"], settings=MLGTM)
    (row,) = result.rows
    assert row.scores == [pcmamba.evaluate(run).overall_accuracy for run in row.runs]
    assert [Run(run).settings(Settings).seed for run in row.runs] == [0, 1, 2]
    assert (row.mean, row.std) == pytest.approx((np.mean(row.scores), np.std(row.scores, ddof=1)))
    assert (row.paper, row.paper_class_mean) == (0.939, 0.908)


def test_a_repeat_reuses_runs_but_other_settings_or_data_do_not(ablate, trained, tmp_path):
    study = {"variants": {"plain": None, "same": {"set": {"weight_decay": 0.05}}}}
    options = {"data_dir": prepare_shapes(tmp_path), "settings": MLGTM}
    first = ablate(study, **options)
    assert ablate(study, **options).rows == first.rows
    assert trained == ["plain, seed 0"]
    ablate(study, **options, seeds=2)
    assert trained == ["plain, seed 0", "plain, seed 1"]
    changed = ablate(study, **options | {"settings": [*MLGTM, "lr=0.003"]})
    prepare_shapes(tmp_path, first=500)
    assert len({first.folder, changed.folder, ablate(study, **options).folder}) == 3
    assert len(trained) == 4


def test_an_interrupted_study_ends_like_an_unbroken_one(ablate, monkeypatch, tmp_path):
    def weights(**options):
        result = ablate("heads", model="manbo-small", only=["heads=4"], settings=sized, **options)
        return Run(result.rows[0].runs[0]).model_file.read_bytes()

    def interrupt(loop, done, lr):
        if loop.task.settings.task == "classes":
            raise KeyboardInterrupt
        end_epoch(loop, done, lr)

    sized, end_epoch = [each for each in MANBO if "heads" not in each], Loop._end_epoch
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_end_epoch", interrupt)
        weights()
    assert weights() == weights(out=tmp_path / "unbroken")


def test_order_swap_trains_once_and_scores_in_each_order(ablate, trained, monkeypatch):
    from pcmamba.models import manbo

    used, two_orders = [], manbo.two_orders
    monkeypatch.setattr(manbo, "two_orders", lambda o, *a: used.append(o) or two_orders(o, *a))
    result = ablate(
        "order-swap", model="manbo-small", settings=MANBO, pretrain_settings=["epochs=2"]
    )
    assert trained == ["paos, pre-training", "paos, seed 0"]
    assert list(dict.fromkeys(used)) == ["paos", "hilbert", "spectral", "priority", "random"]
    before, after = (Run(cost.run).settings(Settings) for cost in result.costs)
    assert (before.epochs, after.epochs, before.model.width) == (2, 1, 16)
    assert after.start == result.costs[0].run
    assert "training split of shapes" in result.notes[0]


def test_a_dry_run_estimates_and_writes_nothing(ablate, tmp_path):
    study = {"variants": {"short": {"set": {"epochs": 1}}, "long": {"set": {"epochs": 100}}}}
    result = ablate(study, settings=[s for s in MLGTM if "epochs" not in s], dry_run=True)
    short, long = (cost.estimated_seconds for cost in result.costs)
    assert 0 < short < long <= 100 * short  # both come from one measurement
    assert [row.mean for row in result.rows] == [None, None]
    assert not (tmp_path / "out").exists()


def test_minutes_replace_the_epochs_and_a_repeat_finds_its_runs(ablate, trained):
    study = {"variants": {"a": {"set": {"epochs": 10_000}}, "b": {"set": {"lr": 0.002}}}}
    sized = [each for each in MLGTM if not each.startswith(("epochs", "lr"))]
    first = ablate(study, settings=sized, minutes=0.005)
    assert [cost.epochs for cost in first.costs] == [None, None]
    assert [Run(row.runs[0]).record.settings["minutes"] for row in first.rows] == [0.005] * 2
    assert ablate(study, settings=sized, minutes=0.005).rows == first.rows
    assert trained == ["a, seed 0", "b, seed 0"]


def last(variant):
    return {"model": "manbo-small", "variants": {"good": None, "bad": variant}}


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        ("haeds", {}, "Did you mean 'heads'"),
        ("heads", {"model": "mlgtm-small"}, "These do: manbo, manbo-small"),
        ("heads", {"only": ["heads=5"]}, "Unknown variant"),
        ("heads", {"settings": ["model.heads=4"]}, "--set model.heads: would erase"),
        ("heads", {"settings": ["model.lmga=false"]}, "--set model.lmga: would erase"),
        ("masks", {"settings": ["masks=0.5"]}, "--set masks: would erase"),
        ("masks", {"pretrain_settings": ["masks=0.5"]}, "--set-pretrain masks: would erase"),
        ("components", {"settings": ["start=scratch"]}, "--set start: would erase"),
        ("modules", {"settings": ["start=bundled"]}, "bundled weights"),
        ("modules", {"preset": "shapenet"}, "cannot train on the task"),
        ("order-swap", {"preset": "few-shot"}, "not folds"),
        ("modules", {"split": "val", "settings": ["protocol=paper"]}, "hold none out"),
        ("modules", {"minutes": 5, "settings": ["epochs=2"]}, "takes the place of epochs"),
        ("modules", {"minutes": float("nan")}, "--minutes must be above 0"),
        ("features", {"minutes": 5}, "frozen encoders"),
        ({"variants": {}}, {}, "own.yaml: variants"),
        (last({"sett": {}}), {}, "variants.bad.sett"),
        (last({"set": {"model.haeds": 2}}), {}, "Variant bad: .* 'model.heads'"),
        (last({"infer": {"lr": 1}}), {}, r"`model.\*` settings only"),
        (last({"infer": {"model.depth": 2}}), {"settings": MANBO}, "shape of the weights"),
        (last({"pretrain": True}), {"pretrain_settings": ["model.depth=1"]}, "would not fit"),
    ],
)
def test_wrong_usage_is_refused_before_anything_trains(ablate, tmp_path, study, options, message):
    with pytest.raises(UsageError, match=message):
        ablate(study, **options)
    assert not (tmp_path / "out").exists()


def test_missing_data_says_how_to_prepare_it(ablate):
    with pytest.raises(PcmError, match="pcm prepare scanobjectnn"):
        ablate("components", data=None)


def test_few_shot_has_a_row_for_each_episode_size(ablate):
    study = {"variants": {"small": {"paper": {"2way_3shot": 90}}}}
    sizes = ["ways=2", "shots=[2,3]", "folds=2"]
    rows = ablate(study, preset="few-shot", settings=[*MLGTM, *sizes]).rows
    assert [(row.variant, len(row.scores), row.paper) for row in rows] == [
        ("small, 2way 2shot", 2, None),
        ("small, 2way 3shot", 2, 0.9),
    ]
    assert rows[1].std == pytest.approx(Run(rows[1].runs[0]).result.metrics["2way_3shot"]["std"])


def test_parts_are_scored_by_miou_without_the_models_that_cannot(ablate, tmp_path):
    pcmamba.prepare("arrays", tiny.write_parts(tmp_path / "parts.npz"), data_dir=tmp_path)
    options = {"preset": "shapenetpart", "data": "arrays", "data_dir": tmp_path}
    result = ablate("baselines", only=["point-mae", "mlgtm-small"], settings=MLGTM, **options)
    (row,) = result.rows
    assert (result.metric, row.variant) == ("instance_miou", "mlgtm-small")
    assert row.mean == pytest.approx(pcmamba.evaluate(row.runs[0]).instance_miou)


def test_the_command_lists_the_studies(pcm):
    assert [each["study"] for each in pcm("ablate", "--json").json] == preset_names("studies")
    assert "order-swap" in pcm("ablate").out


@pytest.mark.draws
def test_a_diverging_variant_costs_only_its_own_row(pcm, data_dir):
    variants = {"wild": {"set": {"lr": 1e30}}, "=Köpfe|$<": {"paper": {"modelnet40": 91.25}}}
    text = yaml.safe_dump({"variants": variants}, sort_keys=False)
    Path("own.yaml").write_text(text, encoding="utf-8")
    done = pcm(
        *("ablate", "own.yaml", "--model", "mlgtm-small", "--preset", "modelnet40", "--seeds", 2),
        *("--data", data_dir / "shapes", "--json"),
        *tiny.as_options(each for each in MLGTM if not each.startswith("lr")),
    )
    wild, sound = done.json["rows"]
    assert done.status == 1
    assert wild["mean"] is None and "not finite" in wild["error"]
    assert (len(sound["scores"]), sound["paper"], sound["error"]) == (2, 0.9125, None)

    folder = Path(done.json["folder"])
    line = rf"| =Köpfe\|$\< | {100 * sound['mean']:.2f} ± {100 * sound['std']:.2f} | 91.25 |"
    assert line in (folder / "results.md").read_text(encoding="utf-8")
    sheet = list(csv.DictReader((folder / "results.csv").read_text("utf-8-sig").splitlines()))
    assert (sheet[1]["variant"], float(sheet[1]["mean"])) == ("'=Köpfe|$<", sound["mean"])
    assert (folder / "results.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("study", "pictures", "shown"),
    [
        ("priority", {"scores.png", "groups.png"}, "gini: rank correlation"),
        ("features", {"tsne.png"}, "Davies-Bouldin"),
    ],
)
@pytest.mark.draws
def test_analyses_print_their_figures_and_draw(pcm, data_dir, study, pictures, shown):
    data = "--data", data_dir / "shapes"
    done = pcm("ablate", study, "--model=manbo-small", "--seeds=1", *data, *tiny.as_options(MANBO))
    assert done.status == 0 and shown in done.out
    assert {file.name for file in Path().glob("runs/studies/*/*.png")} == {"results.png", *pictures}


def test_edited_code_or_another_back_end_finds_no_finished_run(ablate, trained, monkeypatch):
    study = {"variants": {"plain": None}}
    folders = {ablate(study, settings=MLGTM).folder for _ in range(2)}
    folders.add(ablate(study, settings=MLGTM, backend="reference").folder)
    monkeypatch.setattr(trainer, "code_digest", lambda: "edited")
    folders.add(ablate(study, settings=MLGTM).folder)
    assert len(folders) == len(trained) == 3


def test_a_set_that_is_prepared_again_meanwhile_does_not_reach_the_study(
    ablate, monkeypatch, tmp_path
):
    study, options = {"variants": {"plain": None}}, {"settings": MLGTM, "seeds": 2}
    undisturbed = ablate(study, **options, out=tmp_path / "calm").rows[0]
    train = PlannedRun.train

    def disturbed(run, device):
        prepare_shapes(tmp_path, first=500)
        train(run, device)

    data_dir = prepare_shapes(tmp_path)
    monkeypatch.setattr(PlannedRun, "train", disturbed)
    (row,) = ablate(study, **options, data_dir=data_dir).rows
    assert row.scores == undisturbed.scores
    digests = {Run(run).record.data_digest for run in row.runs + undisturbed.runs}
    assert len(digests) == 1
