"""A trial's scores, which are kept so that a resumed study skips them."""

from pathlib import Path
from typing import Any

import torch

from pcmamba.ablation.analyses.features import probe
from pcmamba.ablation.plan import Trial
from pcmamba.ablation.runs import Runs, digest
from pcmamba.evaluation.predict import Predictor
from pcmamba.evaluation.scorer import Scorer
from pcmamba.evaluation.setup import Setup, set_up
from pcmamba.models.architectures import registered_in
from pcmamba.models.file import ModelCard, read_card
from pcmamba.profiling.meters import count_macs
from pcmamba.records import Record
from pcmamba.registry import plugins_among
from pcmamba.storage import write_text
from pcmamba.versioning import dump_record, read_record


class Scores(Record):
    scores: dict[str, list[float]]  # one under "", or for few-shot each episode size's folds
    class_mean: float | None = None
    parameters: int | None = None
    macs: int | None = None  # for one cloud
    # Of the `features` analysis: cluster scores, and each sample's label and t-SNE place.
    measures: dict[str, float] = {}
    labels: list[int] = []
    embedding: list[tuple[float, float]] = []


def score_key(trial: Trial, split: str, runs: Runs) -> str:
    return digest(
        runs.key(trial.job),
        [run.folder.path.name for run in trial.runs],
        trial.inference.model_dump(mode="json"),
        [use.digest for use in plugins_among(registered_in(trial.inference))],
        split,
    )


def cached_scores(file: Path, trial: Trial, split: str, device: torch.device) -> Scores:
    if not file.is_file():
        write_text(file, dump_record(_scores(trial, split, device)))
    return read_record(Scores, file)


def setup_of(trial: Trial, split: str, device: torch.device) -> Setup:
    assert trial.training is not None
    return set_up(trial.training.folder.path, trial.job.prepared, split, device)


def _scores(trial: Trial, split: str, device: torch.device) -> Scores:
    if trial.training is None:
        found = probe(trial, split, device)
        overall, class_mean = found.accuracies.values()
        return Scores(
            scores={"": [overall]},
            class_mean=class_mean,
            measures=found.cluster_scores,
            labels=found.labels.tolist(),
            embedding=found.embedding.tolist(),
        )
    result = trial.training.folder.result
    if result and result.episodes:
        folds = {size: each["scores"] for size, each in result.episodes.items()}
        first_fold = trial.training.folder.path / next(iter(folds)) / "0"
        return Scores(scores=folds, **_size(read_card(first_fold)))

    setup = setup_of(trial, split, device)
    card = setup.scorer.card.model_copy(update={"model": trial.inference})
    network = card.build()
    network.load_state_dict(setup.scorer.predictor.network.state_dict())
    scorer = Scorer(Predictor(network.to(device).eval(), card))
    overall, class_mean = scorer.scores(setup.subset).values()
    return Scores(scores={"": [overall]}, class_mean=class_mean, **_size(card))


def _size(card: ModelCard) -> dict[str, Any]:
    network = card.build().eval().requires_grad_(False)
    return {
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "macs": count_macs(network, card.handling.points)["total"][0],
    }
