import shutil

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from pcmamba import evaluate, robustness
from pcmamba.evaluation.predict import Predictor, scan_views
from pcmamba.evaluation.robustness import corrupt
from pcmamba.models.file import read_card
from pcmamba.scans.scan import Scan

CLOUD = 3 * tiny.shape("box", points=2000) + 5


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny.train_classes(tmp_path_factory.mktemp("classes"), settings=["points=256"])


@given(st.integers(0, 10_000))
def test_each_corruption_is_as_strong_as_it_says(seed):
    fewer, more = (corrupt(CLOUD, "points", count, seed) for count in (128, 512))
    assert len(set(map(tuple, more)) & set(map(tuple, CLOUD))) == 512
    assert np.array_equal(fewer, more[:128]) and not np.array_equal(fewer, CLOUD[:128])

    centred = CLOUD - CLOUD.mean(0)
    noise = corrupt(CLOUD, "noise", 0.05, seed) - CLOUD
    assert noise.std() == pytest.approx(0.05 * np.linalg.norm(centred, axis=1).max(), rel=0.05)

    turn = np.linalg.lstsq(centred, corrupt(CLOUD, "rotation", 60, seed) - CLOUD.mean(0))[0]
    assert turn @ turn.T == pytest.approx(np.eye(3), abs=1e-9)
    assert np.trace(turn) == pytest.approx(1 + 2 * np.cos(np.radians(60)))


def test_curves_start_from_the_plain_score_whatever_the_batch_size(run):
    (result,) = robustness(run, batch_size=1)
    assert robustness([run], batch_size=5) == [result]
    scores = {(row.corruption, row.level): row.overall_accuracy for row in result.rows}
    assert [level for kind, level in scores if kind == "points"] == [256, 128]
    assert scores["points", 256] == scores["noise", 0] == evaluate(run).overall_accuracy


def test_a_damaged_fragment_reaches_the_model_as_it_would_in_classify(run, monkeypatch):
    predict, batches = Predictor.classes, []

    def watched(predictor, clouds):
        batches.append(clouds)
        return predict(predictor, clouds)

    monkeypatch.setattr(Predictor, "classes", watched)
    robustness(run, batch_size=100)
    whole, thinned, *_ = batches
    row = evaluate(run).predictions[0].row
    scan = Scan(corrupt(whole[0], "points", 128, row).astype(float))
    assert np.array_equal(thinned[0], scan_views(scan, read_card(run)).clouds[0])
    assert thinned.shape == whole.shape  # filled in again


@pytest.mark.draws
def test_several_runs_share_a_table_and_a_plot(run, pcm, tmp_path):
    shutil.copytree(run, tmp_path / "_$copy$")
    outcome = pcm("eval", run, "_$copy$", "--robustness")
    assert outcome.status == 0 and "_$copy$" in outcome.out and "noise, in radii" in outcome.out
    assert (tmp_path / "runs/robustness/robustness.png").is_file()
    (alone,) = pcm("eval", run, "--robustness", "--json").json
    assert len(alone["rows"]) == 2 + 7 + 6
    assert (run / "eval-terracotta-test/robustness.json").is_file()


def test_options_that_do_not_go_together_are_refused(pcm):
    assert pcm("eval", "a", "b").status == 2
    assert pcm("eval", "a", "--robustness", "--votes", 3).status == 2
