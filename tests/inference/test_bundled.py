"""The shipped weights, on the example, on made-up pieces and on real scans."""

from pathlib import Path

import numpy as np
import pytest
import tiny
from scipy.spatial.transform import Rotation

import pcmamba
from pcmamba.datasets.breaking.pieces import CLASSES, break_figure
from pcmamba.datasets.breaking.synthetic import synthetic_figure
from pcmamba.models.file import BUNDLED

EXAMPLE = Path(__file__).parents[2] / "examples" / "fragment.ply"


@pytest.fixture(scope="module")
def model():
    return pcmamba.load()


def test_it_is_small():
    assert sum(file.stat().st_size for file in BUNDLED.iterdir()) < 10_000_000


def test_the_readmes_command(pcm):
    result = pcm("classify", EXAMPLE, "--json", "--report", "sheet.html")
    assert (result.json[0]["label"], result.json[0]["verdict"]) == ("leg", "confident")
    assert "bundled" in result.err and Path("sheet.html").is_file()


def test_one_answer_in_every_form(model):
    rng, points = np.random.default_rng(0), pcmamba.read_scan(EXAMPLE).vertices
    size = np.ptp(points)
    expected = model.classify(points).probabilities
    forms = (
        Rotation.from_quat(rng.normal(size=4)).apply(points) * 1000,
        points / size / 5 + (500_000, 5_800_000, 400),
        rng.permutation(points),
        np.vstack([points, points.mean(0) + rng.normal(size=(5, 3)) * 5 * size]),
    )
    results = [model.classify(form) for form in forms]
    assert {result.label for result in results} == {"leg"}
    moves = [max(abs(r.probabilities[c] - expected[c]) for c in CLASSES) for r in results]
    assert np.mean(moves) <= 0.05


@pytest.fixture(scope="module")
def thinned(model):
    """The example's thin wall, unevenly thinned to fewer points than the model looks at."""
    rng, points = np.random.default_rng(0), pcmamba.read_scan(EXAMPLE).vertices
    along = np.argsort(np.argsort(points[:, 0])) / len(points)
    return [model.classify(points[rng.random(len(points)) < 0.3**along]) for _ in range(4)]


def test_a_thinned_cloud_is_never_confidently_wrong(thinned):
    assert all(result.label == "leg" or result.verdict != "confident" for result in thinned)


@pytest.mark.xfail(reason="filling in a sparse, thin wall blurs it: see the model card")
def test_a_thinned_cloud_keeps_its_label(thinned):
    assert {result.label for result in thinned} == {"leg"}


def test_whole_parts_of_new_figures(model):
    rng = np.random.default_rng(2**40)
    pieces = [piece for _ in range(4) for piece in break_figure(synthetic_figure(rng), rng, 24)]
    right = [model.classify(p.scan).label == CLASSES[p.label] for p in pieces if p.size == "whole"]
    assert len(right) > 10 and np.mean(right) >= 0.85


def test_a_box_is_unfamiliar(model):
    assert model.classify(tiny.shape("box", points=3000)).verdict == "unfamiliar"


def test_real_bricks_are_never_confident_and_chairs_are_unfamiliar(model, real_data):
    bricks = model.classify_files(sorted(real_data.glob("figures/broken/brick-*.ply")))
    assert [result.verdict != "confident" for result in bricks] == [True] * 6
    pack = np.load(real_data / "modelnet40" / "train.npz")
    chairs = pack["points"][pack["labels"] == list(pack["class_names"]).index("chair")][:10]
    assert sum(model.classify(chair).verdict == "unfamiliar" for chair in chairs) >= 9


def test_fine_tuning_on_fragments_starts_from_it(pcm):
    pcm("prepare", "terracotta", tiny.write_classes(Path("scans"), 5, ("ball", "rod")))
    quick = tiny.as_options(["epochs=1", "min_steps=1", "foreign=0"])
    result = pcm("finetune", "mlgtm-small", "--preset", "terracotta", *quick)
    assert result.status == 0 and "weights of bundled. Reset: output." in result.err
