"""A study with the user's options: it plans, trains, scores and sums up."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from filelock import Timeout

from pcmamba.ablation.analyses.analyse import analyse
from pcmamba.ablation.analyses.features import require_clusters
from pcmamba.ablation.plan import Options, Trial, plan_trials
from pcmamba.ablation.results import Ablation, Finding, RunCost, VariantScore, variant_scores
from pcmamba.ablation.runs import PlannedRun, Runs, claimed, digest
from pcmamba.ablation.scores import Scores, cached_scores, score_key
from pcmamba.ablation.study import Study
from pcmamba.ablation.timing import Stopwatch
from pcmamba.errors import PcmError
from pcmamba.models.architectures import named_model
from pcmamba.presets import flattened
from pcmamba.progress import duration, log, quietly
from pcmamba.storage import write_text
from pcmamba.training.settings import base_preset
from pcmamba.training.trainer import LONG_SECONDS
from pcmamba.versioning import dump_record


class Experiment:
    """Making one checks and times every variant, and writes nothing."""

    def __init__(
        self,
        name: str,
        study: Study,
        options: Options,
        home: Path,
        data_dir: str | Path | None,
        device: torch.device,
    ) -> None:
        self.name, self.study, self.options = name, study, options
        self.home, self.device = home, device
        runs, stopwatch = Runs(home / "runs", data_dir, device), Stopwatch(device)
        self.trials = plan_trials(study, options, runs)
        if study.analysis == "features":
            require_clusters(self.trials, options.split)
        self.keys = [score_key(trial, options.split, runs) for trial in self.trials]
        self.variants = list(dict.fromkeys(trial.variant for trial in self.trials))
        self.folder = home / f"{name}-{digest(self.variants, self.keys)}"
        self.scored: defaultdict[str, list[tuple[Trial, Scores]]] = defaultdict(list)
        self.errors: dict[str, str] = {}  # by variant
        self.failed: dict[PlannedRun, PcmError] = {}

        log.info(self._about_starts())
        self.estimates = stopwatch.estimates(self.trials, options.split)
        self.waiting = [run for run in self.estimates if not run.finished]
        self._announce()

    def _announce(self) -> None:
        seconds, reused = sum(self.estimates.values()), len(self.estimates) - len(self.waiting)
        log.info(
            f"Runs: {len(self.waiting)} to train, in about {duration(seconds)} on {self.device}; "
            f"{reused} finished already."
        )
        small = named_model(self.trials[-1].job.model).small
        if seconds > LONG_SECONDS and small:
            log.info(f"`--model {small}` has the same mechanisms and takes far less time.")

    def run(self) -> Ablation:
        """First the trials that no other command is at, then the rest, in turn."""
        found: dict[int, Scores | None] = {}
        for wait in (False, True):
            for place in range(len(self.trials)):
                if place not in found:
                    with suppress(Timeout):
                        found[place] = self._scores(self.trials[place], self.keys[place], wait)
        for place, trial in enumerate(self.trials):
            if scores := found[place]:
                self.scored[trial.variant].append((trial, scores))
        result = self.summary().model_copy(update={"folder": str(self.folder)})
        write_text(self.folder / "results.json", dump_record(result))
        return result

    def _scores(self, trial: Trial, key: str, wait: bool) -> Scores | None:
        """A run that fails costs its own scores, and no others."""
        name = f"{trial.variant}, seed {trial.job.settings.seed}"
        file = self.home / "scores" / f"{key}.json"
        if wait:
            log.info(f"{name}: waiting for the command that is at it.")
        try:
            with claimed(file, wait):
                for run in trial.runs:
                    with claimed(run.folder.path, wait):
                        self._train(run)
                scores = cached_scores(file, trial, self.options.split, self.device)
        except PcmError as error:
            self.errors[trial.variant] = str(error)
            log.warning(f"{name} failed. {error}")
            return None
        mean = np.mean([score for each in scores.scores.values() for score in each])
        log.info(f"{name}: {100 * mean:.2f} %")
        return scores

    def _train(self, run: PlannedRun) -> None:
        if run in self.failed:
            raise self.failed[run]
        if run.finished:
            return
        place = self.waiting.index(run)
        left = duration(sum(self.estimates[each] for each in self.waiting[place:]))
        log.info(f"Run {place + 1} of {len(self.waiting)}: {run.label}. About {left} left in all.")
        try:
            with quietly():
                run.train(self.device)
        except PcmError as error:
            self.failed[run] = error
            raise

    def summary(self) -> Ablation:
        """With the scores so far."""
        first, options = self.trials[0].job, self.options
        preset = base_preset(options.preset) or options.preset
        models = {trial.job.model for trial in self.trials}
        notes = self._about_starts(), self._about_minutes(), self.study.note
        return Ablation(
            study=self.name,
            about=self.study.about,
            model=first.model if len(models) == 1 else None,
            preset=preset,
            data=", ".join(sorted({trial.job.prepared.name for trial in self.trials})),
            split=options.split,
            seeds=options.seeds,
            metric="instance_miou" if first.settings.task == "parts" else "overall_accuracy",
            rows=[row for name in self.variants for row in self._rows(name, preset)],
            findings=self._findings(preset),
            changes=self._changes(),
            notes=[note for note in notes if note],
            costs=[self._cost(run) for run in self.estimates],
            estimated_seconds=sum(self.estimates.values()),
            folder=None,
        )

    def _rows(self, name: str, preset: str) -> list[VariantScore]:
        trials = [trial for trial in self.trials if trial.variant == name]
        scores = [scores for _, scores in self.scored.get(name, ())]
        variant = self.study.variants[name]
        return variant_scores(variant, preset, trials, scores, self.errors.get(name))

    def _findings(self, preset: str) -> list[Finding]:
        if not (self.study.analysis and self.scored):
            return []
        firsts = [scored[0] for scored in self.scored.values()]
        found = analyse(self.study.analysis, firsts, self.options.split, self.device, self.folder)
        published = self.study.paper_findings.get(preset, {})
        return [Finding(name=name, value=found[name], paper=published.get(name)) for name in found]

    def _cost(self, run: PlannedRun) -> RunCost:
        return RunCost(
            label=run.label,
            run=str(run.folder.path),
            data=run.job.prepared.name,
            epochs=None if run.job.settings.minutes else run.job.settings.epochs,
            finished=run not in self.waiting,
            estimated_seconds=self.estimates[run],
        )

    def _changes(self) -> list[str]:
        stages = {"": self.options.changes, " in pre-training": self.options.pretraining_changes}
        return [
            f"{key}={value}{stage}"
            for stage, changes in stages.items()
            for key, value in flattened(changes).items()
        ]

    def _about_starts(self) -> str:
        pretrainings = [trial.pretraining for trial in self.trials if trial.pretraining]
        if sets := sorted({run.job.prepared.name for run in pretrainings}):
            usual = "" if sets == ["shapenet55"] else " alone; MANBO's paper uses ShapeNet55"
            return f"Pre-training reads the training split of {', '.join(sets)}{usual}."
        starts = ", ".join(sorted({trial.job.settings.start for trial in self.trials}))
        unused = " --set-pretrain has no effect." if self.options.pretraining_changes else ""
        return f"The study runs no pre-training: its models start from {starts}.{unused}"

    def _about_minutes(self) -> str:
        minutes = self.options.minutes
        return f"Each run trains for {duration(60 * minutes)}." if minutes else ""
