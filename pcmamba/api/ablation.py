"""`pcm ablate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pcmamba.ablation.experiment import Experiment
from pcmamba.ablation.plan import Options
from pcmamba.ablation.results import Ablation, Comparison
from pcmamba.ablation.runs import digest
from pcmamba.ablation.study import StudySummary, list_studies, read_study
from pcmamba.api.session import session
from pcmamba.errors import UsageError, unknown
from pcmamba.ops.process import training_process
from pcmamba.presets import merged
from pcmamba.report.ablation import write_comparison, write_report
from pcmamba.report.folders import announce
from pcmamba.runs import RUNS
from pcmamba.training.settings import MOST_MINUTES, Overrides, as_mapping

SCORED_SPLITS = ("test", "val")
LESS_MEMORY = "Use a smaller --set batch_size=N or --model. The finished runs are kept."


def ablate(
    study: str | Path | None = None,
    *,
    model: str | None = None,
    preset: str | Path | Sequence[str | Path] | None = None,
    data: str | Path | None = None,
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
) -> Ablation | Comparison | list[StudySummary]:
    """Train and score a study's variants over seeds; without a study, list the shipped ones.

    `settings` reach every run, and `pretrain_settings` the pre-trainings alone. With `minutes`,
    each variant trains for that long, whatever its epochs. Studies with the same `out` share its
    runs, so the same call continues where it stopped, and several at once share the work.
    Several presets give a `Comparison`.
    """
    if study is None:
        return list_studies()
    described = read_study(str(study)).with_model(model)
    home = Path(out or RUNS / "studies").expanduser()
    preset = preset or described.preset
    if not preset:
        raise UsageError(f"{study}: names no preset. Give one with --preset.")
    if home.is_file():
        raise UsageError(f"{home}: is a file. Give --out a folder.")
    presets = [str(each) for each in ([preset] if isinstance(preset, str | Path) else preset)]
    if data and len(presets) > 1:
        raise UsageError("--data would give every preset the same set. Name it in preset files.")
    options = Options(
        model=model,
        preset=presets[0],
        seeds=described.seeds if seeds is None else seeds,
        split=split,
        only=[only] if isinstance(only, str) else only or (),
        changes=merged({"data": str(data)} if data else {}, as_mapping(settings)),
        pretraining_changes=merged(as_mapping(pretrain_settings)),
        minutes=minutes,
    )
    _require_sound(options)
    with session(device, backend, LESS_MEMORY) as own_device, training_process():
        name = Path(study).stem

        def run(experiment: Experiment) -> Ablation:
            result = experiment.run()
            announce(write_report(result))
            return result

        experiments = [
            Experiment(name, described, replace(options, preset=each), home, data_dir, own_device)
            for each in presets
        ]
        results = [each.summary() if dry_run else run(each) for each in experiments]
    if len(results) == 1:
        return results[0]
    if dry_run:
        return Comparison(results=results, folder=None)
    folder = home / f"{name}-{digest([Path(str(each.folder)).name for each in results])}"
    comparison = Comparison(results=results, folder=str(folder))
    announce(write_comparison(comparison))
    return comparison


def _require_sound(options: Options) -> None:
    minutes = options.minutes
    if options.split not in SCORED_SPLITS:
        raise unknown("split", options.split, SCORED_SPLITS)
    if options.seeds < 1:
        raise UsageError(f"--seeds must be at least 1, not {options.seeds}.")
    if minutes is not None and not 0 < minutes <= MOST_MINUTES:
        raise UsageError(f"--minutes must be above 0 and at most {MOST_MINUTES:,}, not {minutes}.")
    if minutes and options.changes.keys() & {"epochs", "minutes"}:
        raise UsageError("--minutes takes the place of epochs. Pre-trainings take --set-pretrain.")
