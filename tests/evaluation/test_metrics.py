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


@pytest.mark.parametrize("samples", [100, 400, 1000])
def test_with_wrong_labels_nothing_is_confident_rather_than_too_much(samples):
    """The model is right and the labels are not, so no threshold can reach the precision."""
    promised = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        truth = rng.integers(4, size=samples)
        logits = (8 * np.eye(4)[truth] + rng.normal(size=(samples, 4)))[:, None]
        labels = np.where(rng.random(samples) < 0.08, (truth + 1) % 4, truth)
        fitted = fit_calibration(logits, labels, knows_foreign=False)
        promised += fitted.confident_from is not None
        assert fitted.precision is None or fitted.precision >= 0.97
        clean = fit_calibration(logits, truth, knows_foreign=False)
        assert clean.precision == 1 and clean.confident > 0.9 * samples
    assert promised <= (1 if samples == 100 else 0)  # 100 labels can hold few wrong ones by chance
