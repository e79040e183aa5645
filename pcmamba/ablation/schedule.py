"""From a study and the user's options to its runs. What can be refused is refused here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcmamba.ablation.jobs import Job, Jobs
from pcmamba.ablation.study import Study, Variant
from pcmamba.datasets.prepared import PreparedSet, data_folder
from pcmamba.errors import PcmError, UsageError, unknown
from pcmamba.models.base import Architecture
from pcmamba.presets import is_file_name, merged, read_preset, read_yaml
from pcmamba.progress import log
from pcmamba.training.data import select
from pcmamba.training.settings import Settings, flattened, resolve_settings

PRETRAINING_PRESET = "shapenet"
_SHARED_WITH_PRETRAINING = ("model", "points")  # of a variant's or a preset file's settings
_FOR_FINE_TUNING = ("data", "fallback_data", "start", "protocol", "task")  # of --set


@dataclass(frozen=True)
class Request:
    """The user's options."""

    model: str | None
    preset: str
    seeds: int
    split: str
    only: Sequence[str]
    changes: dict[str, Any]  # --set, and --data
    pretraining_changes: dict[str, Any]
    minutes: float | None = None  # for each run, instead of its epochs

    @property
    def listed_changes(self) -> list[str]:
        stages = {"": self.changes, " in pre-training": self.pretraining_changes}
        return [
            f"{key}={value}{stage}"
            for stage, changes in stages.items()
            for key, value in flattened(changes).items()
            if key != "fallback_data"
        ]

    @property
    def base_preset(self) -> str:
        """The shipped preset that `preset` is, or extends."""
        return str(self.preset_file.get("extends", self.preset))

    @property
    def task(self) -> str:
        base = self.base_preset
        shipped = {} if is_file_name(base) else read_preset("data", base)
        return merged(shipped, self.preset_file, self.changes).get("task", "classes")

    @property
    def preset_file(self) -> dict[str, Any]:
        return read_yaml(Path(self.preset)) if is_file_name(self.preset) else {}


@dataclass(frozen=True)
class Attempt:
    """One variant at one seed."""

    variant: str
    model: str
    settings: Settings
    inference: Architecture  # the model's settings when it is scored
    prepared: PreparedSet
    pretraining: Job | None
    training: Job | None  # None where the frozen encoder is scored instead

    @property
    def jobs(self) -> list[Job]:
        return [job for job in (self.pretraining, self.training) if job]


def schedule(study: Study, request: Request, jobs: Jobs) -> list[Attempt]:
    """Every variant at the first seed, then at the second, and so on."""
    variants = _chosen_variants(study, request)
    _require_differences_kept(study, list(variants.values()), request)
    return [
        _attempt(study, name, request, repeat, jobs)
        for repeat in range(request.seeds)
        for name in variants
    ]


@contextmanager
def blaming(label: str) -> Iterator[None]:
    try:
        yield
    except PcmError as error:
        raise type(error)(f"{label}: {error}") from None


def _chosen_variants(study: Study, request: Request) -> dict[str, Variant]:
    if request.model and study.fits and request.model not in study.fits:
        raise UsageError(
            f"--model {request.model} does not fit this study. These do: {', '.join(study.fits)}."
        )
    if request.model and not study.fits and all(v.model for v in study.variants.values()):
        raise UsageError("--model has no effect: every variant names its own. Use --only.")
    for name in request.only:
        if name not in study.variants:
            raise unknown("variant", name, study.variants)
    task = request.task
    # Of the models that a study compares, --model keeps one beside the baselines.
    rivals = set(study.fits) - {request.model} if request.model else set()
    chosen = {}
    for name, variant in study.variants.items():
        if name not in request.only if request.only else variant.model in rivals:
            continue
        if variant.model and task not in read_preset("models", variant.model)["tasks"]:
            log.warning(f"Leaving out {name}, which cannot train on the task '{task}'.")
        else:
            chosen[name] = variant
    if not chosen:
        raise UsageError(f"No variant can train on --preset {request.preset}. Choose another.")
    return chosen


def _require_differences_kept(study: Study, variants: list[Variant], request: Request) -> None:
    own = [flattened(study.changes(variant)) for variant in variants]
    asked = [study.pretraining(variant) for variant in variants]
    before = [flattened(merged(each)) for each in asked if each is not None]
    architectures = [{k: v for k, v in each.items() if k.startswith("model.")} for each in own]
    varied_before = _varied(before) | _varied(architectures)
    varied = _varied(own) | varied_before | set(study.locked)
    if any(each != asked[0] for each in asked):
        varied.add("start")
    for option, changes, keys in (
        ("--set", request.changes, varied),
        ("--set-pretrain", request.pretraining_changes, varied_before),
    ):
        if erased := keys & flattened(changes).keys():
            raise UsageError(
                f"{option} {min(erased)}: would erase what the variants differ in. "
                "Leave it out, pick variants with --only, or write a study file."
            )


def _varied(layers: list[dict[str, Any]]) -> set[str]:
    keys = {key for layer in layers for key in layer}
    return {k for k in keys if any(layer.get(k, ...) != layers[0].get(k, ...) for layer in layers)}


def _attempt(study: Study, name: str, request: Request, repeat: int, jobs: Jobs) -> Attempt:
    variant, frozen = study.variants[name], study.analysis == "features"
    if (model := variant.model or request.model or study.model) is None:
        raise UsageError("The study names no model. Give one with --model.")
    own = merged(study.changes(variant), request.changes)
    layers = {"start": "scratch"}, own
    with blaming(f"Variant {name}"):
        settings = resolve_settings(model, request.preset, *layers)
        inference = resolve_settings(model, request.preset, *layers, variant.infer).model
        _require_fit(study, variant, settings)
    settings = settings.model_copy(update={"seed": settings.seed + repeat})
    prepared = jobs.data(settings)[0]
    select(prepared, settings)
    if settings.task != "few-shot" and not len(prepared.rows(request.split)):
        raise PcmError(f"{prepared.path}: has no {request.split} samples. Choose another --split.")
    if request.split == "val" and (settings.protocol == "paper" or settings.task == "few-shot"):
        raise UsageError("--split val: the paper protocol and few-shot folds hold none out.")

    pretraining = training = None
    if (asked := study.pretraining(variant)) is not None and "start" not in own:
        with blaming(f"Variant {name}, pre-training"):
            earlier = _pretraining(
                model, study.changes(variant), asked, request, jobs.data_dir, settings
            )
        # As in the paper, seeds share a pre-training, unless it is all that a seed can vary.
        earlier = earlier.model_copy(update={"seed": earlier.seed + repeat * frozen})
        label = f"{name}, pre-training" + f", seed {earlier.seed}" * frozen
        pretraining = jobs.job(label, model, PRETRAINING_PRESET, earlier)
    if not frozen:
        label = f"{name}, seed {settings.seed}"
        training = jobs.job(label, model, request.preset, settings, pretraining)
    return Attempt(name, model, settings, inference, prepared, pretraining, training)


def _pretraining(
    model: str,
    own: dict[str, Any],
    asked: dict[str, Any],
    request: Request,
    data_dir: str | Path | None,
    later: Settings,
) -> Settings:
    usual = read_preset("data", PRETRAINING_PRESET)["data"]
    is_usual = "data" not in request.changes and (data_folder(data_dir) / usual).is_dir()
    settings = resolve_settings(
        model,
        PRETRAINING_PRESET,
        {} if is_usual else {"data": later.data, "fallback_data": later.fallback_data},
        {
            k: v
            for k, v in merged(request.preset_file, own).items()
            if k in _SHARED_WITH_PRETRAINING
        },
        asked,
        {k: v for k, v in request.changes.items() if k not in _FOR_FINE_TUNING},
        request.pretraining_changes,
    )
    if settings.task != "reconstruction" or settings.start == "bundled":
        raise UsageError("its task must stay 'reconstruction', and its start may not be bundled.")
    return settings


def _require_fit(study: Study, variant: Variant, settings: Settings) -> None:
    task = settings.task
    if task == "reconstruction":
        raise UsageError("this preset is for `pcm pretrain`. Choose one with labels.")
    if settings.start == "bundled":
        raise UsageError("a comparison cannot start from the bundled weights. Use start=scratch.")
    if merged(variant.infer).keys() - {"model"}:
        raise UsageError("`infer` can change `model.*` settings only.")
    if task == "few-shot" and (variant.infer or study.analysis):
        raise UsageError("this study needs one trained model, not folds. Use another --preset.")
    if study.analysis == "priority" and not getattr(settings.model, "lmga", False):
        raise UsageError("only a model with LMGA has priorities. Use manbo or manbo-small.")
    if study.analysis == "features" and (
        task != "classes" or settings.model.architecture != "manbo" or settings.start != "scratch"
    ):
        raise UsageError("the features study needs MANBO's encoder, classes and no `start`.")
