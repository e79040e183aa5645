"""The scores of one variant at one seed, which are kept so that a resumed study skips them."""

from pathlib import Path

import torch

from pcmamba import __version__
from pcmamba.ablation.features import probe
from pcmamba.ablation.jobs import Jobs, digest
from pcmamba.ablation.schedule import Attempt
from pcmamba.evaluation.trial import Trial, open_trial
from pcmamba.records import Record
from pcmamba.storage import write_text
from pcmamba.training.data import select
from pcmamba.training.tasks import TASKS
from pcmamba.versioning import dump_record, read_record


class Scores(Record):
    scores: dict[str, list[float]]  # one under "", or for few-shot each episode size's folds
    class_mean: float | None = None
    measures: dict[str, float] = {}
    embedding: list[tuple[float, float]] = []


def score_key(attempt: Attempt, split: str, jobs: Jobs) -> str:
    return digest(
        __version__,
        [job.run.path.name for job in attempt.jobs],
        attempt.settings.model_dump(mode="json"),
        attempt.inference.model_dump(mode="json"),
        jobs.data(attempt.settings)[1],
        split,
    )


def kept_scores(file: Path, attempt: Attempt, split: str, device: torch.device) -> Scores:
    if not file.is_file():
        write_text(file, dump_record(_scores(attempt, split, device)))
    return read_record(Scores, file)


def trial_of(attempt: Attempt, split: str, device: torch.device) -> Trial:
    assert attempt.training is not None
    data = attempt.prepared.path.resolve()
    return open_trial(attempt.training.run.path, data, split, None, device, None)


def _scores(attempt: Attempt, split: str, device: torch.device) -> Scores:
    settings = attempt.settings
    if attempt.training is None:
        accuracies, measures, embedding = probe(attempt, split, device)
        overall, class_mean = accuracies.values()
        return Scores(
            scores={"": [overall]},
            class_mean=class_mean,
            measures=measures,
            embedding=embedding.tolist(),
        )
    if settings.task == "few-shot":
        outcome = attempt.training.run.outcome
        assert outcome is not None
        sizes = {name: each for name, each in outcome.metrics.items() if isinstance(each, dict)}
        return Scores(scores={name: each["scores"] for name, each in sizes.items()})

    trial = trial_of(attempt, split, device)
    network = trial.stored.card.model_copy(update={"model": attempt.inference}).build()
    network.load_state_dict(trial.stored.network.state_dict())
    selection = select(attempt.prepared, settings)
    task = TASKS[settings.task](network.to(device).eval(), selection, settings)
    overall, class_mean = task.scores(trial.rows).values()
    return Scores(scores={"": [overall]}, class_mean=class_mean)
