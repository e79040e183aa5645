"""From a study and the user's options to its trials. What can be refused is refused here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pcmamba.ablation.runs import PlannedRun, Runs
from pcmamba.ablation.study import Study, Variant
from pcmamba.datasets.prepared import data_folder
from pcmamba.errors import PcmError, UsageError, unknown
from pcmamba.models.architectures import named_model
from pcmamba.models.base import Architecture
from pcmamba.presets import flattened, merged, preset_names, read_preset
from pcmamba.progress import log
from pcmamba.training.job import Job
from pcmamba.training.settings import TASKS_USING, base_preset, users_values

PRETRAINING_PRESET = "shapenet"
_SHARED_WITH_PRETRAINING = ("model", "points")  # of a variant's or a preset file's settings
# Of --set, which otherwise reaches both stages:
_FOR_PRETRAINING = {key for key, tasks in TASKS_USING.items() if tasks == ("reconstruction",)}
_FOR_FINE_TUNING = {"data", "fallback_data", "start", "protocol", "task"} | {
    key for key, tasks in TASKS_USING.items() if "reconstruction" not in tasks
}


@dataclass(frozen=True)
class Options:
    """The user's."""

    model: str | None
    preset: str
    seeds: int
    split: str
    only: Sequence[str]
    changes: dict[str, Any]  # --set, and --data
    pretraining_changes: dict[str, Any]
    minutes: float | None = None  # for each run, instead of its epochs

    @property
    def task(self) -> str:
        base = base_preset(self.preset)
        shipped = read_preset("data", base) if base else {}
        return merged(shipped, users_values(self.preset, self.changes)).get("task", "classes")


@dataclass(frozen=True)
class Trial:
    """One variant at one seed."""

    variant: str
    job: Job
    inference: Architecture  # the model's settings when it is scored
    pretraining: PlannedRun | None
    training: PlannedRun | None  # None where the frozen encoder is scored instead

    @property
    def runs(self) -> list[PlannedRun]:
        return [run for run in (self.pretraining, self.training) if run]


def plan_trials(study: Study, options: Options, runs: Runs) -> list[Trial]:
    """Every variant at the first seed, then at the second, and so on."""
    variants = _chosen_variants(study, options)
    _require_differences_kept(study, list(variants.values()), options)
    return [
        _trial(study, name, options, repeat, runs)
        for repeat in range(options.seeds)
        for name in variants
    ]


@contextmanager
def blaming(label: str) -> Iterator[None]:
    try:
        yield
    except PcmError as error:
        raise type(error)(f"{label}: {error}") from None


def _chosen_variants(study: Study, options: Options) -> dict[str, Variant]:
    shipped = options.model in preset_names("models")  # a user's own is judged by its settings
    if shipped and study.fits and options.model not in study.fits:
        raise UsageError(
            f"--model {options.model} does not fit this study. These do: {', '.join(study.fits)}."
        )
    if options.model not in (None, *study.fits) and all(v.model for v in study.variants.values()):
        raise UsageError("--model has no effect: every variant names its own. Use --only.")
    for name in options.only:
        if name not in study.variants:
            raise unknown("variant", name, study.variants)

    if options.only:
        names = [name for name in study.variants if name in options.only]
    else:  # of the models that a study compares, --model keeps one beside the baselines
        rivals = set(study.fits) - {options.model} if options.model else set()
        names = [name for name, variant in study.variants.items() if variant.model not in rivals]
    task, chosen = options.task, {}
    for name in names:
        variant = study.variants[name]
        if variant.model and task not in named_model(variant.model).tasks:
            log.warning(f"Leaving out {name}, which cannot train on the task '{task}'.")
        else:
            chosen[name] = variant
    if not chosen:
        raise UsageError(f"No variant can train on --preset {options.preset}. Choose another.")
    return chosen


def _require_differences_kept(study: Study, variants: list[Variant], options: Options) -> None:
    own = [flattened(study.changes(variant)) for variant in variants]
    asked = [study.pretraining(variant) for variant in variants]
    before = [flattened(merged(each)) for each in asked if each is not None]
    architectures = [{k: v for k, v in each.items() if k.startswith("model.")} for each in own]
    varied_before = _varied(before) | _varied(architectures)
    varied = _varied(own) | varied_before | set(study.locked)
    if any(each != asked[0] for each in asked):
        varied.add("start")
    for option, changes, keys in (
        ("--set", options.changes, varied),
        ("--set-pretrain", options.pretraining_changes, varied_before),
    ):
        if erased := keys & flattened(changes).keys():
            raise UsageError(
                f"{option} {min(erased)}: would erase what the variants differ in. "
                "Leave it out, pick variants with --only, or write a study file."
            )


def _varied(layers: list[dict[str, Any]]) -> set[str]:
    """The keys that not all layers have with the same value."""
    keys = {key for layer in layers for key in layer}
    return {k for k in keys if any(layer.get(k, ...) != layers[0].get(k, ...) for layer in layers)}


def _trial(study: Study, name: str, options: Options, repeat: int, runs: Runs) -> Trial:
    variant, frozen = study.variants[name], study.analysis == "features"
    model = variant.model or options.model or study.model
    if model is None:
        raise UsageError("The study names no model. Give one with --model.")
    changes = options.changes
    if any(study.pretraining(each) is not None for each in study.variants.values()):
        changes = {key: value for key, value in changes.items() if key not in _FOR_PRETRAINING}
    own = merged(study.changes(variant), changes)
    layers = {"start": "scratch"}, own
    with blaming(f"Variant {name}"):
        if merged(variant.infer).keys() - {"model"}:
            raise UsageError("`infer` can change `model.*` settings only.")
        job = _with_later_seed(runs.job(model, options.preset, *layers), repeat)
        inference = runs.job(model, options.preset, *layers, variant.infer).settings.model
        _require_fit(study, variant, job)
    _require_samples_to_score(job, options.split)

    pretraining = training = None
    if study.pretraining(variant) is not None and "start" not in own:
        with blaming(f"Variant {name}, pre-training"):
            earlier = _pretraining_job(study, variant, job, options, runs)
        label = f"{name}, pre-training"
        if frozen:  # as in the paper, seeds share a pre-training, unless it is all that they vary
            earlier = _with_later_seed(earlier, repeat)
            label += f", seed {earlier.settings.seed}"
        pretraining = runs.planned(label, earlier)
    if options.minutes:
        if frozen:
            raise UsageError("--minutes: this study scores frozen encoders. Use --set epochs=N.")
        job = replace(job, settings=job.settings.model_copy(update={"minutes": options.minutes}))
    if not frozen:
        training = runs.planned(f"{name}, seed {job.settings.seed}", job, pretraining)
    return Trial(name, job, inference, pretraining, training)


def _with_later_seed(job: Job, repeat: int) -> Job:
    seed = job.settings.seed + repeat
    return replace(job, settings=job.settings.model_copy(update={"seed": seed}))


def _pretraining_job(
    study: Study, variant: Variant, later: Job, options: Options, runs: Runs
) -> Job:
    usual = read_preset("data", PRETRAINING_PRESET)["data"]
    on_usual = "data" not in options.changes and (data_folder(runs.data_dir) / usual).is_dir()
    own = users_values(options.preset, study.changes(variant))
    job = runs.job(
        later.model,
        PRETRAINING_PRESET,
        {} if on_usual else {"data": later.settings.data},
        {key: value for key, value in own.items() if key in _SHARED_WITH_PRETRAINING},
        study.pretraining(variant),
        {key: value for key, value in options.changes.items() if key not in _FOR_FINE_TUNING},
        options.pretraining_changes,
    )
    if job.settings.task != "reconstruction" or job.settings.start == "bundled":
        raise UsageError("its task must stay 'reconstruction', and its start may not be bundled.")
    return job


def _require_fit(study: Study, variant: Variant, job: Job) -> None:
    settings = job.settings
    if settings.task == "reconstruction":
        raise UsageError("this preset is for `pcm pretrain`. Choose one with labels.")
    if settings.start == "bundled":
        raise UsageError("a comparison cannot start from the bundled weights. Use start=scratch.")
    if job.folds and (variant.infer or study.analysis):
        raise UsageError("this study needs one trained model, not folds. Use another --preset.")
    if study.analysis == "priority" and not getattr(settings.model, "lmga", False):
        raise UsageError("only a model with LMGA has priorities. Use manbo or manbo-small.")
    encoder = settings.task, settings.model.architecture, settings.start
    if study.analysis == "features" and encoder != ("classes", "manbo", "scratch"):
        raise UsageError("the features study needs MANBO's encoder, classes and no `start`.")


def _require_samples_to_score(job: Job, split: str) -> None:
    if split == "val" and (job.folds or job.settings.protocol == "paper"):
        raise UsageError("--split val: the paper protocol and few-shot folds hold none out.")
    if not any(sample.split == split for sample in job.prepared.index.samples):
        raise PcmError(f"{job.prepared.path}: has no {split} samples. Choose another --split.")
