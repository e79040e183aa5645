from pathlib import Path

import numpy as np
import pytest

from pcmamba import parallel, prepare
from pcmamba.datasets.prepared import open_set
from pcmamba.errors import PcmError
from pcmamba.evaluation.episodes import episode_rows


@pytest.fixture
def pack(cloud):
    def make(count, first=0, **others):
        points = np.stack([cloud(first + n, 64) * 6000 for n in range(count)]).astype(np.int16)
        return {"points": points, "labels": np.arange(count) % 2, **others}

    return make


def test_train_and_test_files_with_the_up_axis_turned(pcm, pack):
    names = np.array(["cup", "jug"])
    np.savez("train.npz", **pack(20, class_names=names))
    np.savez("test.npz", **pack(2, 50, class_names=names, ids=np.array(["x", "y"])))
    result = pcm("prepare", "arrays", ".", "--name", "pots", "--up", "z", "--json")
    expected = {
        "name": "pots",
        "path": str(Path("data/pots")),
        "classes": ["cup", "jug"],
        "splits": {"train": 18, "val": 2, "test": 2},
        "skipped": [],
    }
    assert expected.items() <= result.json.items()
    prepared = open_set("pots")
    assert [prepared.index.samples[row].id for row in prepared.rows("test")] == ["x", "y"]
    assert (np.ptp(prepared.points, axis=1).argmax(axis=1) == 1).all()
    np.testing.assert_allclose(np.linalg.norm(prepared.points, axis=2).max(axis=1), 1, atol=1e-5)


def test_one_file_is_split_by_itself_its_folds_or_its_split_key(pcm, pack):
    np.savez("plain.npz", **pack(50))
    np.savez("folds.npz", **pack(50, fold=np.arange(50) // 10))
    np.savez("named.npz", **pack(3, split=np.array(["test", "train", "val"])))
    np.savez("cut.npz", **pack(50, fold=np.arange(50) // 10, split=np.full(50, "test")))
    for name in "plain", "folds", "named", "cut":
        pcm("prepare", "arrays", f"{name}.npz", "--name", name)
    plain, folds = open_set("plain"), open_set("folds")
    assert [len(plain.rows(split)) for split in ("train", "val", "test")] == [36, 4, 10]
    assert folds.rows("test").tolist() == list(range(40, 50))
    assert open_set("cut").rows("test").tolist() == list(range(40, 50))
    assert [s.split for s in open_set("named").index.samples] == ["test", "train", "val"]
    assert [s.hash for s in plain.index.samples] == [s.hash for s in folds.index.samples]


@pytest.mark.parametrize("names", [("Test", "Train", "Val"), (b"testing", b"training", b"valid")])
def test_splits_go_by_any_of_their_usual_names(pcm, pack, names):
    np.savez("a.npz", **pack(3, split=np.array(names)))
    pcm("prepare", "arrays", "a.npz")
    assert [s.split for s in open_set("arrays").index.samples] == ["test", "train", "val"]


def test_a_file_beside_train_is_a_split_or_is_named(pcm, pack):
    np.savez("train.npz", **pack(10))
    np.savez("holdout.npz", **pack(3, 10))
    assert "holdout.npz: not named after a split" in pcm("prepare", "arrays", ".").err
    Path("holdout.npz").rename("valid.npz")
    pcm("prepare", "arrays", ".")
    assert open_set("arrays").rows("val").tolist() == [10, 11, 12]


def test_labels_that_start_at_one_make_no_empty_class(pcm, pack):
    np.savez("a.npz", **pack(5) | {"labels": [10, 1, 2, -1, 1]})
    assert pcm("prepare", "arrays", "a.npz", "--json").json["classes"] == ["1", "2", "10"]
    assert open_set("arrays").labels.tolist() == [2, 0, 1, -1, 0]


def test_a_given_split_stays_whole_with_its_sparse_clouds_and_its_twins(pcm, pack):
    train, test = pack(4), pack(4, 50)
    points = test["points"].astype(float)
    points[0], points[1], points[2] = np.resize(points[0, :5], (64, 3)), 7, np.nan
    points[3] = 2 * train["points"][0].astype(float)
    np.savez("train.npz", **train)
    np.savez("test.npz", **test | {"points": points})
    result = pcm("prepare", "arrays", ".", "--json")
    prepared = open_set("arrays")
    assert [len(np.unique(c, axis=0)) for c in prepared.points[prepared.rows("test")]] == [5, 1, 64]
    assert (prepared.split_is_given, prepared.index.missing) == (True, {"test": 1})
    assert [each["ids"] for each in result.json["duplicates"]] == [["train/0", "test/3"]]


def test_part_labels_follow_their_points(pcm, pack):
    arrays = pack(4)
    category = arrays.pop("labels")
    parts = (arrays["points"][..., 2] > 0) + 2 * category[:, None]
    np.savez("parts.npz", **arrays, category=category, category_names=["a", "b"], parts=parts)
    assert "--preset shapenetpart" in pcm("prepare", "arrays", "parts.npz").err
    prepared = open_set("arrays")
    assert prepared.index.part_offsets == [0, 2, 4]
    for points, labels, label in zip(prepared.points, prepared.parts, prepared.labels):
        assert points[labels == 2 * label, 2].max() < points[labels == 2 * label + 1, 2].min()


def test_clouds_without_labels_are_for_pretraining(pcm, pack):
    np.savez("shapes.npz", points=pack(10)["points"])
    assert "Next: pcm pretrain" in pcm("prepare", "arrays", "shapes.npz").err
    assert set(open_set("arrays").labels) == {-1}


def test_bad_points_are_counted_and_bad_clouds_skipped(pcm, pack):
    points = pack(4)["points"].astype(np.float32)
    points[0, :3], points[1], points[2] = np.nan, np.nan, 1
    np.savez("a.npz", points=points)
    result = pcm("prepare", "arrays", "a.npz", "--json")
    assert [each["file"] for each in result.json["skipped"]] == ["a.npz[1]", "a.npz[2]"]
    assert "dropped 3 non-finite points" in result.err
    assert np.isfinite(open_set("arrays").points).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"points": np.zeros((4, 3))}, "(clouds, points, 3)"),
        ({"points": np.zeros((4, 0, 3))}, "at least 32"),
        ({"labels": np.arange(3)}, "must have shape (4,)"),
        ({"labels": np.array([0, 1, 0.5, 1])}, "whole numbers"),
        ({"class_names": ["one"]}, "from 0 to 0"),
        ({"class_names": ["a", "a"]}, "must all differ"),
        ({"ids": np.array([{}] * 4)}, "not objects"),
        ({"points": np.ones((4, 3, 64))}, "(4, 3, 64), which looks like (clouds, channels"),
        ({"split": [0, 0, 1, 1]}, "`split` holds 0, 1"),
        ({"ids": ["a"]}, "one value for each"),
        ({"parts": np.zeros((4, 64))}, "share numbers"),
        ({"parts": np.zeros((4, 64)), "part_offsets": [0, 1, 3]}, "from 1 to 2"),
    ],
)
def test_malformed_arrays_are_a_clear_error(pcm, pack, change, cause):
    np.savez("a.npz", **pack(4) | change)
    result = pcm("prepare", "arrays", "a.npz")
    assert result.status == 1
    assert "a.npz" in result.err
    assert cause in result.err
    assert not Path("data/arrays").exists()


def test_workers_write_the_same_set(tmp_path, pack, monkeypatch):
    np.savez(tmp_path / "a.npz", **pack(8))
    prepare("arrays", tmp_path / "a.npz", name="alone", data_dir=tmp_path)
    monkeypatch.setattr(parallel, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(parallel, "WORKER_SECONDS", 1e-12)
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)
    prepare("arrays", tmp_path / "a.npz", name="pooled", data_dir=tmp_path)
    for file in "set.json", "points.npy", "fingerprints.npy":
        assert (tmp_path / "alone" / file).read_bytes() == (tmp_path / "pooled" / file).read_bytes()


def test_seeded_episodes_take_shots_from_train_and_twenty_from_test(pcm, pack):
    np.savez("train.npz", **pack(40) | {"labels": np.arange(40) % 4})
    np.savez("test.npz", **pack(88, 100) | {"labels": np.arange(88) % 4})
    pcm("prepare", "arrays", ".")
    prepared = open_set("arrays")
    train, test, official = episode_rows(prepared, 2, 5, 0)
    assert not official
    assert set(train) <= set(prepared.rows("train"))
    assert set(test) <= set(prepared.rows("test"))
    shots = np.bincount(prepared.labels[train], minlength=4)
    assert sorted(shots) == [0, 0, 5, 5]
    np.testing.assert_array_equal(np.bincount(prepared.labels[test], minlength=4), 4 * shots)
    np.testing.assert_array_equal(episode_rows(prepared, 2, 5, 0)[0], train)
    assert set(episode_rows(prepared, 2, 5, 1)[0]) != set(train)
    with pytest.raises(PcmError, match="4 classes have 5 training samples"):
        episode_rows(prepared, 5, 5, 0)
