"""Fine-tuning on a few pieces forgets more than it learns. Halfway back, it keeps both.

This is weight-space ensembling (Wortsman et al., 2022).
"""

from pathlib import Path

from torch import Tensor

from pcmamba.models.file import read_card
from pcmamba.models.published import is_published_checkpoint
from pcmamba.progress import log
from pcmamba.training.own_classes import is_collection
from pcmamba.training.tasks import Task

CLEAR_LEAD = 2  # standard errors, by which the trained weights must win on validation samples
Weights = dict[str, Tensor]


def first_weights(task: Task) -> Weights:
    """Before training: what to blend with. Nothing, unless every layer starts as a trained one."""
    start = task.settings.start
    if not is_collection(task) or task.settings.protocol == "paper":
        return {}
    if start == "scratch" or is_published_checkpoint(Path(start)):
        return {}
    card = read_card(start)
    is_same_network = card.task == "classes" and card.model == task.card.model
    return _copy(task) if is_same_network else {}


def blend(task: Task, first: Weights) -> dict[str, float]:
    """After training. If the weights change, it gives their validation scores."""
    if not first:
        return {}
    trained, val = _copy(task), task.splits.val
    before = task.scores(val) if len(val) else {}
    halfway = {n: w.lerp(first[n], 0.5) for n, w in trained.items() if w.is_floating_point()}
    task.network.load_state_dict(trained | halfway)
    after = task.scores(val) if len(val) else {}
    if after:
        metric = task.validation_metric(after)
        if task.validation_metric(before) > metric + CLEAR_LEAD * task.tolerance(metric):
            task.network.load_state_dict(trained)
            return {}
    log.info("The model is the mean of the first weights and the trained ones.")
    return {f"val_{name}": score for name, score in after.items()}


def _copy(task: Task) -> Weights:
    return {name: weight.detach().clone() for name, weight in task.network.state_dict().items()}
