"""Learn from my labels: a new last layer on the kept features, its score, and its model file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pcmamba import __version__
from pcmamba.datasets.identity import FINGERPRINT_SIZE, fingerprint
from pcmamba.datasets.sources.names import folded
from pcmamba.errors import PcmError
from pcmamba.evaluation.calibration import fit_calibration
from pcmamba.evaluation.cross_validation import Folds, folds_by_statue
from pcmamba.inference.answer import SEVERAL_PARTS, TOO_SPARSE, verdict_reason
from pcmamba.inference.classifier import Classifier
from pcmamba.inference.result import Result
from pcmamba.models.base import PointClassifier
from pcmamba.models.calibration import Calibration, nearness, probabilities
from pcmamba.models.file import ModelCard, load_model, read_card, write_tensors
from pcmamba.models.lineage import Seen
from pcmamba.progress import log
from pcmamba.training.linear_probe import fit_output, layer_of

FEW = 5  # labels of a class
FEWEST_CONFIDENT = 10  # a shorter streak of right answers promises nothing
OF_THE_SCAN = TOO_SPARSE, SEVERAL_PARTS  # reasons for doubt that no last layer changes


@dataclass(frozen=True)
class Example:
    result: Result
    label: str
    statue: str


@dataclass(frozen=True)
class Head:
    classes: list[str]
    layer: np.ndarray  # (classes, width + 1), the bias last
    calibration: Calibration | None

    def applied(self, results: Sequence[Result]) -> list[Result]:
        """What the model with this last layer says of pieces that the old one has classified."""
        return [self._answer(result) for result in results]

    def _answer(self, old: Result) -> Result:
        features, calibration = np.asarray(old.features), self.calibration
        logits = _logits(self.layer, features[None])
        chances = probabilities(logits[:, None], calibration.temperature if calibration else 1)[0]
        near = nearness(features[None], np.array(calibration.centres))[0] if calibration else 0
        new = replace(
            old,
            label=self.classes[chances.argmax()],
            confidence=float(chances.max()),
            probabilities=dict(zip(self.classes, chances.tolist())),
            verdict=calibration.verdict(chances.max(), near) if calibration else None,
        )
        if new.verdict != "unfamiliar" and (old.reason or "").startswith(OF_THE_SCAN):
            return replace(new, verdict="unsure" if calibration else None)
        return replace(new, reason=verdict_reason(new, calibration))


@dataclass(frozen=True)
class Lesson:
    head: Head
    examples: Sequence[Example]
    shapes: np.ndarray  # their fingerprints
    guesses: dict[int, str]  # for each example that was scored, the answer without its statue
    remarks: list[str]

    def report(self) -> dict[str, Any]:
        """For each class: its pieces, those scored, and those right before and after."""
        counts = {name: Counter[str]() for name in self.head.classes}
        for row, example in enumerate(self.examples):
            is_scored = row in self.guesses
            counts[example.label].update(
                pieces=1,
                scored=int(is_scored),
                before=int(is_scored and example.result.label == example.label),
                after=int(self.guesses.get(row) == example.label),
            )
        classes = [{"name": name, **each} for name, each in counts.items()]
        return {"classes": classes, "remarks": self.remarks}


def learn(classifier: Classifier, examples: Sequence[Example]) -> Lesson:
    """The model learns from every example. Its score and verdicts come from cross-validation."""
    if not isinstance(classifier.network, PointClassifier):
        raise PcmError("This is a plug-in's model. Teach it with `pcm prepare` and `pcm finetune`.")
    classes = sorted({example.label for example in examples})
    if len(classes) < 2:
        raise PcmError(
            f"Label pieces of two classes or more first: {FEW} of each are a good start."
        )
    labels = np.array([classes.index(example.label) for example in examples])
    features = np.stack([np.asarray(example.result.features) for example in examples])
    shapes = np.stack([fingerprint(np.asarray(example.result.cloud)) for example in examples])
    statues = [folded(example.statue) for example in examples]
    hashes = [example.result.coordinates or "" for example in examples]
    folds = folds_by_statue(labels, statues, hashes, shapes, classifier.card.lineage)
    old = layer_of(classifier.network)

    def fitted(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The classes that `rows` have, their layer and their centres."""
        known, own = np.unique(labels[rows], return_inverse=True)
        names = [classes[label] for label in known]
        layer = fit_output(features[rows], own, names, old, classifier.classes)
        centres = np.stack([features[rows][own == label].mean(0) for label in range(len(known))])
        return known, layer, centres

    logits = np.full((len(labels), len(classes)), -np.inf)
    near = np.zeros(len(labels))
    guesses: dict[int, str] = {}
    for train, test in folds:
        known, layer, centres = fitted(train)
        logits[np.ix_(test, known)] = _logits(layer, features[test])
        near[test] = nearness(features[test], centres)
        guesses |= {row: classes[logits[row].argmax()] for row in test.tolist()}

    _, layer, centres = fitted(np.arange(len(labels)))
    # A piece whose whole class was held out with it says nothing about the model's confidence.
    fair = np.isfinite(logits[np.arange(len(labels)), labels])
    calibration = _calibration(logits[fair], labels[fair], near[fair], centres)
    remarks = _remarks(classifier, examples, folds, guesses, calibration)
    return Lesson(Head(classes, layer, calibration), examples, shapes, guesses, remarks)


def _calibration(
    logits: np.ndarray, labels: np.ndarray, near: np.ndarray, centres: np.ndarray
) -> Calibration | None:
    """The new layer has met no foreign objects, so familiarity is nearness to a class's centre."""
    if len(np.unique(labels)) < 2:
        return None
    # A class that a fold lacked gets less than that piece's lowest logit.
    lowest = np.where(np.isfinite(logits), logits, np.inf).min(1, keepdims=True)
    fitted = fit_calibration(np.maximum(logits, lowest - 1)[:, None], labels, False, near)
    if (fitted.confident or 0) < FEWEST_CONFIDENT:
        fitted = fitted.model_copy(
            update={"confident_from": None, "confident": 0, "precision": None}
        )
    return fitted.model_copy(update={"centres": centres.tolist()})


def _remarks(
    classifier: Classifier,
    examples: Sequence[Example],
    folds: Folds,
    guesses: dict[int, str],
    calibration: Calibration | None,
) -> list[str]:
    counts = Counter(example.label for example in examples)
    remarks = ["Each piece was scored by a model that had learnt from no piece of its statue."]
    if not guesses:
        remarks = ["Nothing could be scored: that takes new pieces of two statues or more."]
    elif unnamed := sum(not example.statue for example in examples):
        remarks.append(
            f"{unnamed} pieces name no statue. If some share one, the new score is too high."
        )
    if seen := int((folds.fold < 0).sum()):
        remarks.append(f"Not scored, as the old model was trained on their statues: {seen} pieces.")
    if few := [name for name, count in counts.items() if count < FEW]:
        remarks.append(f"Fewer than {FEW} labels: {', '.join(few)}.")
    if guesses and (never := [name for name in counts if name not in guesses.values()]):
        remarks.append(f"Never predicted: {', '.join(never)}. Label more, from other statues.")
    if lost := [name for name in classifier.classes if name not in counts]:
        remarks.append(f"The new model knows your classes only, and so not {', '.join(lost)}.")
    if guesses and not (calibration and calibration.confident_from):
        remarks.append(
            "It has not yet been right often enough to call any answer confident. Labels of "
            "clear pieces show that sooner than those of doubtful ones."
        )
    return remarks


def save(lesson: Lesson, classifier: Classifier, path: Path, folder: Path) -> None:
    """An ordinary model file. `folder` holds the scans, and statues' names hold within it."""
    if path.exists() and "learnt_from" not in read_card(path).origin:
        raise PcmError(f"{path}: was not made by this page, so it is left alone. Move it away.")
    old, head, examples = classifier.card, lesson.head, lesson.examples
    seen = Seen(
        use="training",
        source=[f"terracotta {folder.resolve()}"],
        handling=old.handling,
        classes=head.classes,
        hashes=[example.result.coordinates for example in examples],
        statues={example.statue for example in examples} - {""},
        shapes=lesson.shapes,
        shape_size=FINGERPRINT_SIZE,
    )
    ancestors = old.lineage or [Seen(use="unknown", classes=old.classes)]
    origin = {
        "pcmamba": __version__,
        "learnt_from": classifier.digest,
        "training_samples": len(examples),
    }
    changes = {"classes": head.classes, "calibration": head.calibration, "origin": origin}
    card = ModelCard(**dict(old) | changes | {"lineage": [*ancestors, seen]})
    layer = torch.from_numpy(head.layer).float()
    output = {"output.weight": layer[:, :-1].clone(), "output.bias": layer[:, -1].clone()}
    write_tensors(path, classifier.network.state_dict() | output, card)


def saved_head(path: Path, classifier: Classifier) -> Head | None:
    """What was learnt in an earlier sitting, if that started from the same model."""
    if not path.exists():
        return None
    try:
        stored = load_model(path)
    except PcmError as error:
        log.warning(f"Not used: {error}")
        return None
    if stored.card.origin.get("learnt_from") != classifier.digest:
        log.info(f"{path} was not learnt from this model, so it is not used. Learn again.")
        return None
    log.info(f"The guesses are those of {path}, which learnt from your labels.")
    return Head(stored.card.classes, layer_of(stored.network), stored.card.calibration)


def _logits(layer: np.ndarray, features: np.ndarray) -> np.ndarray:
    return features @ layer[:, :-1].T + layer[:, -1]
