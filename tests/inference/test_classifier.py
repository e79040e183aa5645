import pickle
from dataclasses import replace

import numpy as np
import pytest
import tiny
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import pcmamba
from pcmamba import PcmError, parallel
from pcmamba.inference.classifier import Classifier
from pcmamba.models.calibration import Calibration
from pcmamba.models.file import load_model, write_tensors
from pcmamba.scans.handling import InputHandling
from pcmamba.scans.write import write_ply


def chances(result):
    return np.array(list(result.probabilities.values()))


def changed(run, path, **card):
    """A copy of the run's model with another card."""
    stored = load_model(run)
    write_tensors(path, stored.network.state_dict(), stored.card.model_copy(update=card))
    return path


@pytest.mark.parametrize("name", tiny.SHAPES)
def test_an_unseen_shape_gets_its_class(classifier, name):
    result = classifier.classify(tiny.shape(name))
    assert (result.label, result["label"], result.file, result.error) == (name, name, None, None)
    assert list(result.probabilities) == list(tiny.SHAPES)
    assert result.confidence == result.probabilities[name] > 0.5
    assert chances(result).sum() == pytest.approx(1)
    assert " ".join(dict(result)) == (
        "file label confidence probabilities verdict error dropped "
        "piece removed reason shares length width depth area thickness output your_label"
    )


def test_every_kind_of_source_gives_the_same_result(classifier, tmp_path):
    mesh = trimesh.creation.cylinder(0.12, 2)
    write_ply(file := tmp_path / "rod.ply", mesh.vertices, mesh.faces)
    results = [classifier.classify(s) for s in (file, str(file), pcmamba.read_scan(file), mesh)]
    assert [result.file for result in results] == [str(file), str(file), None, None]
    assert {result.label for result in results} == {"rod"}
    assert len({result.confidence for result in results}) == 1


@pytest.mark.parametrize(
    "source, message",
    [
        ("missing.ply", "missing.ply: no such file"),
        (np.zeros((100, 2)), r"\(points, 3\)"),
        (np.zeros((0, 3)), "points"),
        (tiny.shape("ball", points=1), "at least 32"),
        (tiny.shape("ball", points=31), "at least 32"),
        (np.ones((2000, 3)), "degenerate"),
        (np.full((100, 3), np.nan), "finite"),
    ],
)
def test_a_bad_source_is_refused(classifier, source, message):
    with pytest.raises(PcmError, match=message):
        classifier.classify(source)


@pytest.mark.parametrize("distinct, copies", [(63, 1), (100, 20)])
def test_few_points_give_finite_scores(classifier, distinct, copies):
    cloud = tiny.shape("ball", points=distinct).repeat(copies, 0)
    assert chances(classifier.classify(cloud)).sum() == pytest.approx(1)


def test_a_flat_grid_scores_alike_at_any_scale(classifier):
    grid = np.mgrid[:40, :25, :1].reshape(3, -1).T
    small, large = (chances(classifier.classify(grid * scale)) for scale in (0.001, 1000.0))
    assert small == pytest.approx(large, abs=1e-3)


def test_map_coordinates_change_nothing(classifier):
    fragment = 0.1 * tiny.shape("box")
    moved = classifier.classify(fragment + np.array([500_000, 5_800_000, 400]))
    assert chances(moved) == pytest.approx(chances(classifier.classify(fragment)), abs=1e-4)


@given(st.sampled_from(tiny.SHAPES), st.integers(0, 999), st.floats(1e-3, 1e3))
def test_pose_unit_and_order_keep_the_label(classifier, name, seed, unit):
    cloud = np.random.default_rng(seed).permutation(tiny.shape(name))
    assert classifier.classify(unit * Rotation.random(None, seed).apply(cloud)).label == name


def test_batch_mates_change_nothing(classifier, tmp_path):
    file = tiny.write_shape(tmp_path / "box.ply", "box")
    others = [tiny.write_shape(tmp_path / f"{n}.ply", tiny.SHAPES[n % 3], n) for n in range(19)]
    first, *_ = classifier.classify_files([file, *others])
    *_, last = classifier.classify_files([*others, file])
    assert dict(first) == dict(last) == dict(classifier.classify(file))


def test_fresh_worker_processes_give_the_same_rows(classifier, tmp_path, monkeypatch):
    folder = tiny.write_classes(tmp_path / "scans", 2)
    (folder / "z.ply").touch()
    alone = list(classifier.classify_files(folder))
    monkeypatch.setattr(parallel, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(parallel, "WORKER_SECONDS", 1e-9)
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)
    here, score = [], Classifier._predict
    monkeypatch.setattr(Classifier, "_predict", lambda *given: here.append(1) or score(*given))
    pooled = list(classifier.classify_files(folder))
    assert not here
    assert [(r.file, r.error) for r in pooled] == [(r.file, r.error) for r in alone]
    for one, other in zip(pooled[:-1], alone):
        assert chances(one) == pytest.approx(chances(other), abs=1e-5)
    assert len(pickle.dumps(classifier)) < 1000  # no weights travel with a batch


@pytest.mark.parametrize(
    "confident_from, familiar_from, verdict",
    [(0, -1e6, "confident"), (1.1, -1e6, "unsure"), (0, 1e6, "unfamiliar")],
)
def test_the_calibration_sets_probabilities_and_verdict(
    run, tmp_path, confident_from, familiar_from, verdict
):
    calibration = Calibration(
        temperature=2, confident_from=confident_from, familiar_from=familiar_from
    )
    raw, warm = (
        pcmamba.load(changed(run, tmp_path / "m", calibration=each)).classify(tiny.shape("rod"))
        for each in (None, calibration)
    )
    assert (raw.verdict, warm.verdict) == (None, verdict)
    assert "calibrated" in raw.reason and (warm.reason is None) == (verdict == "confident")
    assert chances(warm) == pytest.approx(chances(raw) ** 0.5 / (chances(raw) ** 0.5).sum())


def test_up_turns_the_scans_of_an_upright_model(run, tmp_path):
    model = changed(run, tmp_path / "m", handling=InputHandling(points=64))
    y_up = tiny.shape("rod")
    z_up = y_up[:, [0, 2, 1]] * (1, -1, 1)
    expected = pytest.approx(chances(pcmamba.load(model).classify(y_up)), abs=1e-5)
    assert chances(pcmamba.load(model, up="Z").classify(z_up)) == expected
    assert chances(pcmamba.load(model).classify(z_up)) != expected


def test_a_labelled_piece_is_most_like_itself(classifier, run):
    own = classifier.labelled_pieces.gallery.names[-1]
    result = classifier.classify(run.parent / "scans" / own)
    matches = classifier.similar(result, 5)
    assert [match.label for match in matches] == [result.label] * 5
    assert 1.001 > matches[0].similarity >= matches[4].similarity > 0.8
    stored = replace(result, features=classifier.labelled_pieces.gallery.features[-1])
    assert classifier.similar(stored)[0].name == own


def test_too_few_points_are_never_confident(run, tmp_path):
    always = Calibration(temperature=1, confident_from=0, familiar_from=-1e6)
    handling = load_model(run).card.handling.model_copy(update={"points": 1024})
    model = pcmamba.load(changed(run, tmp_path / "m", calibration=always, handling=handling))
    sparse = model.classify(tiny.shape("rod", points=40).repeat(30, 0))
    assert sparse.verdict == "unsure" and "only 40 of them" in sparse.reason
    assert model.classify(tiny.shape("rod")).verdict == "confident"


def test_masked_points_are_left_out(classifier):
    cloud = tiny.shape("rod")
    masked = np.ma.masked_equal(np.r_[cloud, np.full((200, 3), -9999.0)], -9999.0)
    result = classifier.classify(masked)
    assert (result.dropped, result.probabilities) == (200, classifier.classify(cloud).probabilities)


def test_upright_objects_stay_whole(run, tmp_path):
    pair = np.r_[tiny.shape("ball"), tiny.shape("slab") / 2 + (5, 0, 0)]
    upright = changed(run, tmp_path / "m", handling=InputHandling(points=64))
    assert len(pcmamba.load(upright).classify_pieces(pair)) == 1
    assert [r.label for r in pcmamba.load(run).classify_pieces(pair)] == ["ball", "slab"]
    assert pcmamba.load(run).classify(pair).label == "ball"
