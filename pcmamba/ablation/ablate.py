"""`pcm ablate`, as a Python call."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from pcmamba import ops
from pcmamba.ablation.analysis import analyse
from pcmamba.ablation.budget import Budget, Budgets
from pcmamba.ablation.comparison import Ablation, Finding, RunCost, rows_of
from pcmamba.ablation.cost import Stopwatch, estimate
from pcmamba.ablation.features import require_clusters
from pcmamba.ablation.jobs import Job, Jobs, digest
from pcmamba.ablation.schedule import Attempt, Request, schedule
from pcmamba.ablation.scoring import Scores, kept_scores, score_key
from pcmamba.ablation.study import Listed, Study, list_studies, read_study
from pcmamba.errors import PcmError, UsageError, unknown
from pcmamba.ops.devices import choose_device
from pcmamba.presets import merged, read_preset
from pcmamba.progress import duration, log, quietly
from pcmamba.runs import RUNS
from pcmamba.storage import write_lock, write_text
from pcmamba.training.settings import Overrides, as_mapping
from pcmamba.training.trainer import LONG_SECONDS
from pcmamba.versioning import dump_record

SCORED_SPLITS = ("test", "val")
MOST_MINUTES = 100_000


def ablate(
    study: str | Path | None = None,
    *,
    model: str | None = None,
    preset: str | None = None,
    data: str | None = None,
    seeds: int | None = None,
    minutes: float | None = None,
    only: Sequence[str] | None = None,
    settings: Overrides = None,
    pretrain_settings: Overrides = None,
    split: str = "test",
    out: str | Path | None = None,
    dry_run: bool = False,
    data_dir: str | Path | None = None,
    device: str | None = None,
    backend: str | None = None,
) -> Ablation | list[Listed]:
    """Train and score a study's variants over seeds; without a study, list the shipped ones.

    `settings` reach every run, and `pretrain_settings` the pre-trainings alone. With `minutes`,
    each variant trains for the steps that fit into them. Studies with the same `out` share its
    runs, so the same call continues where it stopped.
    """
    if study is None:
        return list_studies()
    described, home = read_study(str(study)), Path(out or RUNS / "studies")
    if (preset := preset or described.preset) is None:
        raise UsageError(f"{study}: names no preset. Give one with --preset.")
    if split not in SCORED_SPLITS:
        raise unknown("split", split, SCORED_SPLITS)
    if seeds is not None and seeds < 1:
        raise UsageError(f"--seeds must be at least 1, not {seeds}.")
    if home.is_file():
        raise UsageError(f"{home}: is a file. Give --out a folder.")
    changes = merged({"data": data} if data else {}, as_mapping(settings))
    changes = {"fallback_data": None} | changes if "data" in changes else changes
    if minutes is not None and not 0 < minutes <= MOST_MINUTES:
        raise UsageError(f"--minutes must be above 0 and at most {MOST_MINUTES:,}, not {minutes}.")
    if minutes and changes.keys() & Budget.model_fields:
        raise UsageError("--minutes sets epochs and min_steps. Pre-trainings take --set-pretrain.")
    request = Request(
        model,
        preset,
        seeds or described.seeds,
        split,
        only or (),
        changes,
        merged(as_mapping(pretrain_settings)),
        minutes,
    )
    with ops.use_backend(backend):
        experiment = _Experiment(Path(study).stem, described, request, home, data_dir, device)
        if dry_run:
            return experiment.finish(dry_run)
        with write_lock(experiment.folder):
            experiment.run()
            return experiment.finish(dry_run)


class _Experiment:
    """A study with the user's options: its runs, and their scores so far."""

    def __init__(
        self,
        name: str,
        study: Study,
        request: Request,
        home: Path,
        data_dir: str | Path | None,
        device: str | None,
    ) -> None:
        self.name, self.study, self.request, self.home = name, study, request, home
        self.device: torch.device = choose_device(device)
        self.jobs = Jobs(home / "runs", data_dir)
        self.attempts = schedule(study, request, self.jobs)
        stopwatch, self.budgets = Stopwatch(self.device), None
        if request.minutes:
            self.budgets = Budgets(request.minutes, home / "budgets", self.jobs, stopwatch)
            self.attempts = schedule(self.budgets.fitted(study, self.attempts), request, self.jobs)
        if study.analysis == "features":
            require_clusters(self.attempts, request.split)
        self.keys = [score_key(attempt, request.split, self.jobs) for attempt in self.attempts]
        self.variants = list(dict.fromkeys(attempt.variant for attempt in self.attempts))
        self.folder = home / f"{name}-{digest(self.variants, self.keys)}"
        self.scored: defaultdict[str, list[tuple[Attempt, Scores]]] = defaultdict(list)
        self.errors: dict[str, str] = {}
        log.info(_about_starts(self.attempts, request))
        self.estimates = estimate(self.attempts, request.split, stopwatch)
        self.waiting = [job for job in self.estimates if not job.finished]
        self._announce()

    def _announce(self) -> None:
        seconds, reused = sum(self.estimates.values()), len(self.estimates) - len(self.waiting)
        log.info(
            f"Runs: {len(self.waiting)} to train, in about {duration(seconds)} on {self.device}; "
            f"{reused} finished already."
        )
        small = read_preset("models", self.attempts[-1].model).get("small")
        if seconds > LONG_SECONDS and small:
            log.info(f"`--model {small}` has the same mechanisms and takes far less time.")

    def run(self) -> None:
        """A run that fails costs its own scores, and no others."""
        if self.budgets:
            self.budgets.keep()
        failed: dict[Job, PcmError] = {}
        for attempt, key in zip(self.attempts, self.keys):
            try:
                for job in attempt.jobs:
                    if job in failed:
                        raise failed[job]
                    self._train(job, failed)
                file = self.home / "scores" / f"{key}.json"
                scores = kept_scores(file, attempt, self.request.split, self.device)
            except PcmError as error:
                self.errors[attempt.variant] = str(error)
                log.warning(f"{attempt.variant}, seed {attempt.settings.seed} failed. {error}")
            else:
                self.scored[attempt.variant].append((attempt, scores))
                mean = np.mean([score for each in scores.scores.values() for score in each])
                log.info(f"{attempt.variant}, seed {attempt.settings.seed}: {100 * mean:.2f} %")

    def _train(self, job: Job, failed: dict[Job, PcmError]) -> None:
        if job.finished:
            return
        place = self.waiting.index(job)
        left = duration(sum(self.estimates[each] for each in self.waiting[place:]))
        log.info(f"Run {place + 1} of {len(self.waiting)}: {job.label}. About {left} left in all.")
        try:
            with quietly():
                job.train(self.jobs.data_dir, str(self.device))
        except PcmError as error:
            failed[job] = error
            raise

    def finish(self, dry_run: bool) -> Ablation:
        study, request, first = self.study, self.request, self.attempts[0]
        variants, folder = self.variants, self.folder
        preset, models = request.base_preset, {attempt.model for attempt in self.attempts}
        findings = {}
        if study.analysis and self.scored:
            firsts = [scored[0] for scored in self.scored.values()]
            findings = analyse(study.analysis, firsts, request.split, self.device, folder)
        notes = (
            _about_starts(self.attempts, request),
            _about_epochs(self.attempts, request),
            study.note,
        )
        result = Ablation(
            study=self.name,
            about=study.about,
            model=first.model if len(models) == 1 else None,
            preset=preset,
            data=", ".join(sorted({attempt.prepared.name for attempt in self.attempts})),
            split=request.split,
            seeds=request.seeds,
            metric="instance_miou" if first.settings.task == "parts" else "overall_accuracy",
            rows=[
                row
                for name in variants
                for row in rows_of(
                    study.variants[name],
                    preset,
                    [attempt for attempt in self.attempts if attempt.variant == name],
                    [scores for _, scores in self.scored.get(name, ())],
                    self.errors.get(name),
                )
            ],
            findings=[
                Finding(
                    name=name, value=value, paper=study.paper_findings.get(preset, {}).get(name)
                )
                for name, value in findings.items()
            ],
            changes=request.listed_changes,
            notes=[note for note in notes if note],
            costs=[
                RunCost(
                    label=job.label,
                    run=str(job.run.path),
                    data=job.prepared.name,
                    epochs=job.settings.epochs,
                    finished=job not in self.waiting,
                    estimated_seconds=seconds,
                )
                for job, seconds in self.estimates.items()
            ],
            estimated_seconds=sum(self.estimates.values()),
            folder=None if dry_run else str(folder),
        )
        if not dry_run:
            write_text(folder / "results.json", dump_record(result))
        return result


def _about_starts(attempts: Sequence[Attempt], request: Request) -> str:
    sets = sorted({each.pretraining.prepared.name for each in attempts if each.pretraining})
    if sets:
        usual = "" if sets == ["shapenet55"] else " alone; MANBO's paper uses ShapeNet55"
        return f"Pre-training reads the training split of {', '.join(sets)}{usual}."
    starts = ", ".join(sorted({each.settings.start for each in attempts}))
    unused = " --set-pretrain has no effect." * bool(request.pretraining_changes)
    return f"The study runs no pre-training: its models start from {starts}.{unused}"


def _about_epochs(attempts: Sequence[Attempt], request: Request) -> str:
    if not request.minutes:
        return ""
    fitted = {attempt.variant: attempt.settings for attempt in attempts}
    listed = ", ".join(f"{name} {s.epochs} x {s.min_steps}" for name, s in fitted.items())
    return f"Epochs x steps, for about {duration(60 * request.minutes)} a run: {listed}."
