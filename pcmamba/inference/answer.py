"""From the network's scores for a piece to its label, its verdict and the reason for that."""

from dataclasses import replace

from pcmamba.errors import PcmError
from pcmamba.evaluation.predict import Predictions
from pcmamba.inference.point_labels import several_parts, shares, vertex_labels
from pcmamba.inference.result import Result
from pcmamba.inference.sampled import SampledPiece
from pcmamba.models.calibration import Calibration
from pcmamba.models.file import ModelCard

# Reasons for doubt that lie in the scan, whatever the classes are.
TOO_SPARSE, SEVERAL_PARTS = "too few points to show its shape", "shows more than one part"


def answer(piece: SampledPiece, predicted: Predictions, card: ModelCard) -> Result:
    if not predicted.finite:
        raise PcmError(
            f"{piece.known.file or 'the scan'}: its scores are not finite. "
            "Give it the size of the training data."
        )
    chances = predicted.probabilities[0]
    result = replace(
        piece.known,
        label=card.classes[chances.argmax()],
        confidence=float(chances.max()),
        probabilities=dict(zip(card.classes, chances.tolist())),
        verdict=predicted.verdicts[0],
        features=predicted.features[0],
    )
    parts: list[str] = []
    if predicted.places is not None:
        places = predicted.places.probabilities[0]
        labels = vertex_labels(piece.scan, piece.views, predicted) if piece.scan else None
        result, parts = replace(result, shares=shares(places), labels=labels), several_parts(places)
    if piece.too_few:
        return _doubted(result, f"{TOO_SPARSE}: only {piece.too_few} of them")
    if parts and result.verdict != "unfamiliar":
        return _doubted(result, f"{SEVERAL_PARTS}: {', '.join(parts)}")
    return replace(result, reason=verdict_reason(result, card.calibration))


def _doubted(result: Result, reason: str) -> Result:
    verdict = "unsure" if result.verdict == "confident" else result.verdict
    return replace(result, verdict=verdict, reason=reason)


def verdict_reason(result: Result, calibration: Calibration | None) -> str | None:
    if calibration is None:
        return "the model has not been calibrated"
    if result.verdict == "confident":
        return None
    if result.verdict == "unfamiliar":
        return "its shape is unlike those that the model learnt from"
    if calibration.confident_from is None:
        return "the model was too often wrong in validation to be confident of anything"
    (first, _), (second, _) = result.ranking[:2]
    return f"could be {second} as well as {first}"
