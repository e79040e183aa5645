"""Nothing that the weights or their ancestors have seen is validated on, or scored as new."""

import json
import shutil
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
import tiny
from scipy.spatial.transform import Rotation

import pcmamba
from pcmamba.datasets.prepared import open_set
from pcmamba.errors import PcmError, UsageError
from pcmamba.evaluation.ancestry import lineage_of
from pcmamba.evaluation.exposure import seen_in
from pcmamba.evaluation.held_out import held_out, training_splits
from pcmamba.models.file import read_card
from pcmamba.runs import Run
from pcmamba.scans.write import write_ply

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"
UNEVEN = ("rod", "slab")  # without their clouds, two balls cannot always be told apart
BRIEF = [*tiny.MLGTM, "epochs=1", "min_steps=1"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PCM_DATA", raising=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny.shared_run(tmp_path_factory)


def own_set(run):
    return open_set(Run(run).record.data_path)


def names(samples):
    return {Path(sample.id).stem for sample in samples}


def in_split(prepared, *splits):
    return names(sample for sample in prepared.index.samples if sample.split in splits)


def finetune(data, start="scratch", preset="terracotta", settings=(), **options):
    settings = [*BRIEF, *settings]
    return pcmamba.finetune(
        "mlgtm-small", preset, data=data, start=start, settings=settings, **options
    )


def write_statues(folder, statues, first_seed=0):
    """A piece of each class for each statue."""
    for number, statue in enumerate(statues, first_seed):
        for name in UNEVEN:
            write_ply(Path(folder, name, statue, f"{statue}-{name}.ply"), tiny.piece(name, number))
            write_ply(
                Path(folder, name, statue, f"{statue}-{name}-b.ply"), tiny.piece(name, 500 + number)
            )
    return folder


def test_the_same_scans_exported_again_are_left_out_for_a_copied_model_file():
    rng = np.random.default_rng(0)
    for name in UNEVEN:
        Path("again", name).mkdir(parents=True)
        for number in range(10):
            points = tiny.piece(name, number, 2000)
            write_ply(Path("scans", name, f"{name}-{number}.ply"), points)
            turned = Rotation.random(random_state=rng).apply(points[::-1])
            np.savetxt(Path("again", name, f"{name}-{number}.xyz"), 25.4 * turned + 100)
    for name in ("scans", "again"):
        pcmamba.prepare("terracotta", name, name=name)
    copy = shutil.copy(finetune("scans").model, "copy.safetensors")
    result = pcmamba.evaluate(copy, data="again", split="all")
    assert names(result.predictions) == in_split(open_set("scans"), "test")
    assert result.left_out == 20 - result.samples and result.overlap == 0


def test_a_model_file_holds_no_name_and_too_little_to_rebuild_a_scan():
    pcmamba.prepare("terracotta", write_statues("secret-dig", [f"Warrior{n}" for n in range(6)]))
    trained = finetune("terracotta")
    content = Path(trained.model).read_bytes()
    assert b"Warrior" not in content and b"secret-dig" not in content
    card = read_card(trained.model)
    assert len(b64decode(card.lineage[0].shapes)) <= 128 * card.origin["training_samples"]


@pytest.mark.parametrize("as_file", [False, True])
def test_what_an_ancestor_trained_on_neither_validates_nor_is_scored(run, as_file):
    pcmamba.prepare("terracotta", run.parent / "scans", seed=1)
    first, second = own_set(run), open_set("terracotta")
    start = shutil.copy(run / "model.safetensors", "sent.safetensors") if as_file else run
    child = finetune("terracotta", start)
    grandchild = finetune("terracotta", child.run)

    fresh_val = in_split(second, "val") - in_split(first, "train")
    assert len(fresh_val) < len(in_split(second, "val"))
    for trained in (child, grandchild):
        assert (trained.calibration.samples if trained.calibration else 0) == len(fresh_val)
    lineage = read_card(grandchild.model).lineage
    unseen = in_split(first, "test") & in_split(second, "test")
    if unseen:
        assert names(held_out(second, "all", lineage, "it").subset.samples) == unseen
    else:
        with pytest.raises(PcmError, match="has seen all"):
            held_out(second, "all", lineage, "it")


def test_after_the_paper_protocol_nothing_is_left_to_validate_on(run):
    data = own_set(run).path
    later = finetune(data, finetune(data, protocol="paper").run)
    assert later.calibration is None and not any("val" in name for name in later.metrics)
    with pytest.raises(PcmError, match="has seen all"):
        pcmamba.evaluate(later.run, split="val")
    assert pcmamba.evaluate(later.run).left_out == 0


def test_going_on_with_the_same_split_keeps_its_validation_samples(run):
    again = finetune(own_set(run).path, run)
    assert again.calibration.samples == len(in_split(own_set(run), "val"))
    assert read_card(again.model).lineage == read_card(run).lineage


def test_few_shot_refuses_a_start_that_has_learnt_the_labels_under_any_name(run):
    few = {"preset": "few-shot", "settings": ["ways=2", "shots=2", "folds=1"]}
    for old, new in zip(tiny.SHAPES, "abc"):
        shutil.copytree(run.parent / "scans" / old, Path("renamed", new))
    pcmamba.prepare("terracotta", "renamed")
    for data in (own_set(run).path, "terracotta"):
        with pytest.raises(UsageError, match=r"has learnt from labels of .* not be 2-shot"):
            finetune(data, run, **few)
    assert not Path("runs").exists()

    for number in range(12):
        write_ply(Path("others", "xy"[number % 2], f"{number}.ply"), tiny.piece("box", number))
    pcmamba.prepare("terracotta", "others", name="others")
    assert finetune("others", run, **few).episodes["2way_2shot"]["scores"]


def test_a_statue_is_known_by_its_name_in_its_own_source_and_by_a_piece_anywhere():
    statues = [f"W{n}" for n in range(5)]
    pcmamba.prepare("terracotta", write_statues("dig", statues), name="first")
    first = open_set("first")
    everything = held_out(first, "all", [], "it").subset
    one_piece = everything[np.flatnonzero([s.group == "W0" for s in everything.samples])[:1]]
    lineage = [seen_in(one_piece, "training")]

    def statues_left(folder):
        pcmamba.prepare("terracotta", folder, name="later", replace=True)
        scored = held_out(open_set("later"), "all", lineage, "it").subset
        return {sample.group for sample in scored.samples}

    shutil.copytree("dig", "renamed")
    for folder in list(Path("renamed").glob("*/W0")):
        folder.rename(folder.with_name("X"))
    assert statues_left("renamed") == set(statues[1:])
    assert statues_left(write_statues("another dig", statues, first_seed=50)) == set(statues)
    assert statues_left(write_statues("dig", statues, first_seed=100)) == set(statues[1:])


def test_after_statues_are_named_an_old_run_still_scores_the_pieces_that_it_has_not_seen(caplog):
    scans = tiny.write_classes("scans", 20)
    pcmamba.prepare("terracotta", scans)
    before = open_set("terracotta")
    trained = finetune("terracotta")
    rows = [f"{name}/{name}-{n}.ply,{name},W{n % 5}" for name in tiny.SHAPES for n in range(20)]
    (scans / "catalogue.csv").write_text("\n".join(["file,label,statue", *rows]))
    pcmamba.prepare("terracotta", scans)
    result = pcmamba.evaluate(trained.run)
    expected = in_split(before, "test") & in_split(open_set("terracotta"), "test")
    assert names(result.predictions) == expected and result.overlap == result.samples


def test_a_given_split_stays_whole_for_its_own_twins_only():
    def prepare(name, train, test):
        Path(name).mkdir()
        for split, clouds in {"train": train, "test": test}.items():
            np.savez(f"{name}/{split}.npz", points=clouds, labels=np.arange(len(clouds)) % 2)
        pcmamba.prepare("arrays", name, name=name)
        return open_set(name)

    def lineage(prepared, labelled=True):
        rows = prepared.rows("train", "val")
        return training_splits(prepared, rows, [], labelled=labelled, paper_protocol=True).lineage

    clouds = np.stack([tiny.piece("box", n, 256) for n in range(24)])
    test = np.concatenate([clouds[10:14], 2 * clouds[:1]])
    benchmark = prepare("benchmark", clouds[:10], test)
    own = held_out(benchmark, "test", lineage(benchmark), "it")
    assert (len(own.subset), own.left_out, own.overlap) == (5, 0, 1)

    other = prepare("other", np.concatenate([3 * clouds[10:12], clouds[14:22]]), clouds[22:])
    supervised = held_out(benchmark, "test", lineage(other), "it")
    assert (len(supervised.subset), supervised.left_out) == (3, 2)
    pretrained = held_out(benchmark, "test", lineage(other, labelled=False), "it")
    assert (len(pretrained.subset), pretrained.overlap) == (5, 2)


@pytest.mark.parametrize("seed", range(5))
def test_the_bundled_model_is_not_scored_on_its_own_figures(seed):
    pcmamba.prepare("synthetic", figures=2, pieces=2, seed=seed)
    with pytest.raises(PcmError, match=r"has seen all 4 .* --seed"):
        pcmamba.evaluate("bundled", data="synthetic", split="all")


def test_the_bundled_model_is_scored_on_figures_of_another_seed():
    pcmamba.prepare("synthetic", figures=2, pieces=2, seed=987, name="others")
    others = open_set("others")
    assert held_out(others, "all", lineage_of("bundled", others), "bundled").left_out == 0


def test_files_of_format_1_leave_out_what_they_saw_with_or_without_their_run():
    shutil.copytree(FORMAT_1, "old")
    shutil.copy("old/classes/model.safetensors", "alone.safetensors")
    expected = in_split(open_set("old/terracotta"), "test")
    for source in ("old/classes", "alone.safetensors"):
        result = pcmamba.evaluate(source, data="old/terracotta", split="all")
        assert names(result.predictions) == expected


def test_another_up_axis_is_noticed_by_eval_and_by_resume():
    scans = tiny.write_classes("scans", 6)
    pcmamba.prepare("folder", scans, up="z")
    options = {"preset": "modelnet40", "out": "run"}
    finetune("folder", **options)
    pcmamba.prepare("folder", scans, up="x", replace=True)
    with pytest.raises(PcmError, match=r"prepared with --up x, .* with --up z"):
        pcmamba.evaluate("run")
    with pytest.raises(PcmError, match="changed from up=z to x"):
        finetune("folder", **options, resume=True)
    assert json.loads(Path("run/run.json").read_bytes())["handling"]["up"] == "z"
