"""`pcm eval`, with and without `--robustness`."""

import errno
from collections.abc import Callable, Sequence
from pathlib import Path

from pcmamba import distributed
from pcmamba.api.launch import on_devices
from pcmamba.api.session import session
from pcmamba.errors import UsageError
from pcmamba.evaluation.classes import Evaluation, evaluate_classes
from pcmamba.evaluation.parts import PartEvaluation, evaluate_parts
from pcmamba.evaluation.probes import ProbeEvaluation, evaluate_probes
from pcmamba.evaluation.robustness import Robustness, robustness_curves
from pcmamba.evaluation.setup import set_up
from pcmamba.progress import log
from pcmamba.report.evaluation import write_evaluation
from pcmamba.report.folders import announce
from pcmamba.report.robustness import write_robustness

LESS_MEMORY = "Use a smaller --batch-size."


def evaluate(
    run: str | Path,
    *,
    data: str | Path | None = None,
    split: str = "test",
    votes: int = 1,
    batch_size: int | None = None,
    data_dir: str | Path | None = None,
    device: str | None = None,
    devices: int = 1,
    backend: str | None = None,
) -> Evaluation | PartEvaluation | ProbeEvaluation:
    """Score a run, a model file or `bundled` on a split, or on `all` of a set.

    What the weights or their ancestors have seen is left out. A pre-trained run gets probes.
    """
    if votes < 1:
        raise UsageError(f"--votes must be at least 1, not {votes}.")
    return on_devices(
        devices,
        _evaluate,
        run=run,
        data=data,
        split=split,
        votes=votes,
        batch_size=batch_size,
        data_dir=data_dir,
        device=device,
        backend=backend,
    )


def robustness(
    runs: str | Path | Sequence[str | Path],
    *,
    data: str | Path | None = None,
    split: str = "test",
    batch_size: int | None = None,
    data_dir: str | Path | None = None,
    device: str | None = None,
    devices: int = 1,
    backend: str | None = None,
) -> list[Robustness]:
    """Each run's accuracy on thinned, noisy and turned clouds."""
    sources = [runs] if isinstance(runs, str | Path) else list(runs)
    if not sources:
        raise UsageError("Name at least one run.")
    return on_devices(
        devices,
        _robustness,
        runs=sources,
        data=data,
        split=split,
        batch_size=batch_size,
        data_dir=data_dir,
        device=device,
        backend=backend,
    )


def _evaluate(
    run: str | Path,
    data: str | Path | None,
    split: str,
    votes: int,
    batch_size: int | None,
    data_dir: str | Path | None,
    device: str | None,
    backend: str | None,
) -> Evaluation | PartEvaluation | ProbeEvaluation:
    with session(device, backend, LESS_MEMORY) as own_device:
        setup = set_up(run, data, split, own_device, data_dir, batch_size)
        result: Evaluation | PartEvaluation | ProbeEvaluation
        if setup.scorer.card.task == "classes":
            result = evaluate_classes(setup, votes)
        elif votes > 1:
            raise UsageError(f"--votes is for classifiers, and {run} is none. Leave it out.")
        elif setup.probe_training is not None:
            result = evaluate_probes(setup)
        else:
            result = evaluate_parts(setup)
        _write(lambda: write_evaluation(setup, result))
    return result


def _robustness(
    runs: list[str | Path],
    data: str | Path | None,
    split: str,
    batch_size: int | None,
    data_dir: str | Path | None,
    device: str | None,
    backend: str | None,
) -> list[Robustness]:
    with session(device, backend, LESS_MEMORY) as own_device:
        setups = [set_up(run, data, split, own_device, data_dir, batch_size) for run in runs]
        for setup in setups:
            if setup.scorer.card.task != "classes":
                raise UsageError(f"--robustness is for classifiers, and {setup.source} is none.")
        results = [robustness_curves(setup) for setup in setups]
        _write(lambda: write_robustness(results))
    return results


def _write(write: Callable[[], list[Path]]) -> None:
    """Another's run may be read-only. Its score is still wanted."""
    if not distributed.is_writer():
        return
    try:
        announce(write())
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EROFS):
            raise
        log.warning(f"{error.filename}: {error.strerror}, so the results are not saved.")
