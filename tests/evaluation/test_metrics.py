import numpy as np
import pytest

from pcmamba.evaluation import metrics
from pcmamba.evaluation.calibration import fit_calibration
from pcmamba.models.calibration import energy_score, probabilities


def test_accuracies():
    truth, predicted = np.array([0, 0, 0, 2]), np.array([0, 0, 1, 0])
    assert metrics.accuracies(truth, predicted) == pytest.approx(
        {"overall_accuracy": 1 / 2, "mean_class_accuracy": 1 / 3}
    )
    assert metrics.confusion_matrix(truth, predicted, 3).tolist() == [
        [2, 1, 0],
        [0, 0, 0],
        [1, 0, 0],
    ]


def test_miou_on_a_worked_example():
    truth = np.array([[0, 0, 1, 1], [0, 0, 0, 0], [3, 3, 4, 4]])
    predicted = np.array([[0, 1, 1, 1], [0, 0, 0, 0], [4, 4, 3, 3]])
    categories = np.array([0, 0, 1])
    ious = metrics.shape_ious(truth, predicted, categories, [0, 3, 5])
    first = (1 / 2 + 2 / 3 + 1) / 3  # part 2 is absent from both
    assert ious == pytest.approx([first, 1, 0])
    assert metrics.mious(ious, categories) == pytest.approx(
        {"instance_miou": (first + 1) / 3, "class_miou": (first + 1) / 4}
    )


def test_calibration_recovers_the_temperature_and_its_verdicts_hold_on_new_data():
    rng = np.random.default_rng(0)
    honest = rng.normal(size=(8000, 1, 4)) * 4
    labels = (honest[:, 0] + rng.gumbel(size=(8000, 4))).argmax(1)
    fitted = fit_calibration(3 * honest[:4000], labels[:4000], knows_foreign=False)
    assert fitted.temperature == pytest.approx(3, rel=0.1)
    logits, labels = 3 * honest[4000:], labels[4000:]
    calibrated = probabilities(logits, fitted.temperature)
    verdicts = np.array(list(map(fitted.verdict, calibrated.max(1), energy_score(logits))))
    assert (calibrated.argmax(1) == labels)[verdicts == "confident"].mean() > 0.95
    assert (verdicts == "confident").mean() > 0.4


def test_four_right_answers_do_not_make_a_model_certain():
    logits = 20 * np.eye(4)[:, None]
    fitted = fit_calibration(logits, np.arange(4), knows_foreign=True)
    assert probabilities(logits, fitted.temperature).max() == pytest.approx(5 / 6, abs=0.02)
