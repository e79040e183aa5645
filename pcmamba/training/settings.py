"""A run's settings, and the layers that they are resolved from."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from pcmamba import registry
from pcmamba.datasets.augment import Augmentation
from pcmamba.errors import UsageError
from pcmamba.models.architectures import (
    ModelSettings,
    named_model,
    registered_in,
    setting_names,
    wrong_setting,
)
from pcmamba.models.base import Rate
from pcmamba.models.reconstruction import masked_count
from pcmamba.presets import (
    merged,
    own_layers,
    parse_yaml,
    preset_names,
    read_preset,
)
from pcmamba.records import Record
from pcmamba.training.losses import CROSS_ENTROPY

FEWEST_POINTS = 32
MOST_REPEATS = 1_000_000  # epochs, and steps in one
MOST_MINUTES = 100_000
Overrides = Mapping[str, Any] | Sequence[str] | None  # {"epochs": 3}, or ["epochs=3"]
_Listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_Ratio = Annotated[float, Field(gt=0, lt=1)]
_Loss = Annotated[str, AfterValidator(partial(registry.known_name, "loss"))]
_Extra = Annotated[str, AfterValidator(partial(registry.known_name, "augmentation"))]


class TrainingAugmentation(Augmentation):
    extra: Annotated[list[_Extra], _Listed] = []  # registered ones, applied after the others


class Settings(Record):
    """docs/commands.md describes each."""

    task: Literal["classes", "parts", "few-shot", "reconstruction"] = "classes"
    data: str = Field(coerce_numbers_to_str=True)
    fallback_data: str | None = None
    samples: PositiveInt | None = None  # train on at most this many of each class
    protocol: Literal["validation", "paper"] = "validation"
    start: str = "scratch"
    model: ModelSettings

    points: int = Field(1024, ge=FEWEST_POINTS)
    pool: PositiveInt = 1  # training draws its points from the first max(points, pool)
    augment: TrainingAugmentation = TrainingAugmentation()
    graft: float = Field(0.0, ge=0, le=1)  # RSMix: the share of mixed clouds
    thin: float = Field(0.0, ge=0, le=1)  # random input dropout: the share of thinned clouds
    balance: bool = False
    foreign: float = Field(0.0, ge=0, le=1)  # outlier exposure: foreign objects for each sample

    epochs: int = Field(ge=1, le=MOST_REPEATS)
    minutes: float | None = Field(None, gt=0, le=MOST_MINUTES)  # takes the place of `epochs`
    batch_size: int = Field(32, ge=2)  # batch normalisation needs two clouds
    min_steps: int = Field(1, ge=1, le=MOST_REPEATS)
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    lr: PositiveFloat
    final_lr: NonNegativeFloat = 1e-6
    warmup: Rate = 0.0
    weight_decay: NonNegativeFloat = 0.0
    clip: PositiveFloat | None = None
    loss: _Loss = CROSS_ENTROPY
    smoothing: Rate = 0.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: bool = False
    replay: bool = False  # record a step as a CUDA graph
    seed: int = Field(0, ge=0, lt=2**32)

    masks: Annotated[list[_Ratio], _Listed] = Field([0.6], min_length=1)
    ways: Annotated[list[Annotated[int, Field(ge=2)]], _Listed] = Field([5, 10], min_length=1)
    shots: Annotated[list[PositiveInt], _Listed] = Field([10, 20], min_length=1)
    folds: int = Field(10, ge=1, le=1000)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        patches = min(getattr(self.model, "patches", self.points), self.points)
        if self.task == "reconstruction" and not masked_count(min(self.masks), patches):
            raise ValueError(f"masks: {min(self.masks)} of {patches} patches hides none")
        return self

    @property
    def length(self) -> str:
        return f"{self.minutes:g} minutes" if self.minutes else f"{self.epochs} epochs"

    @property
    def plugins(self) -> list[registry.PluginUse]:
        used = [*registered_in(self.model), ("loss", self.loss)]
        used += [("augmentation", name) for name in self.augment.extra]
        return registry.plugins_among(used)

    @property
    def plugins_in_step(self) -> list[registry.PluginUse]:
        """Those of the model and the loss. Augmentation is done before the step."""
        return registry.plugins_among([*registered_in(self.model), ("loss", self.loss)])


# Settings that take effect in some tasks only.
_CLASSIFYING = ("classes", "few-shot")
TASKS_USING = {
    "graft": _CLASSIFYING,
    "thin": _CLASSIFYING,
    "foreign": _CLASSIFYING,
    "loss": (*_CLASSIFYING, "parts"),
    "smoothing": (*_CLASSIFYING, "parts"),
    "samples": ("classes", "parts", "reconstruction"),
    "protocol": ("classes", "parts", "reconstruction"),
    "masks": ("reconstruction",),
    "ways": ("few-shot",),
    "shots": ("few-shot",),
    "folds": ("few-shot",),
}


def resolve_settings(model: str, preset: str | Path, *overrides: Overrides) -> Settings:
    """The preset, the model's recipe, the override for that pair, a user's file, `overrides`."""
    described = named_model(model)
    base, own = base_preset(preset), users_values(preset, *overrides)
    shipped = merged(
        read_preset("data", base) if base else {},
        {"model": described.model},
        described.recipe,
        described.presets.get(base or "", {}),
        {"fallback_data": None} if "data" in own else {},  # a set that is named is not replaced
    )
    settings = validated(merged(shipped, own))
    if settings.task not in described.tasks:
        tasks = {name: read_preset("models", name)["tasks"] for name in preset_names("models")}
        able = [name for name in tasks if settings.task in tasks[name]]
        raise UsageError(
            f"{model} cannot train on the task '{settings.task}' of preset {preset}. "
            f"These models can: {', '.join(able)}."
        )
    return settings


def base_preset(preset: str | Path) -> str | None:
    """The shipped preset that `preset` is, or that its file extends."""
    return own_layers(preset)[0]


def users_values(preset: str | Path, *overrides: Overrides) -> dict[str, Any]:
    """What the user asked for, in preset files and in `overrides`."""
    return merged(*own_layers(preset)[1], *map(as_mapping, overrides))


def validated(values: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        keys = [key for key in Settings.model_fields if key not in ("model", "augment")]
        keys += [f"model.{key}" for key in setting_names(values.get("model"))]
        keys += [f"augment.{key}" for key in TrainingAugmentation.model_fields]
        raise wrong_setting(error, keys) from None


def as_mapping(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return {
            key: os.fspath(value) if isinstance(value, os.PathLike) else value
            for key, value in overrides.items()
        }
    assignments = [overrides] if isinstance(overrides, str) else overrides or ()
    return merged(*map(_assigned, assignments))


def _assigned(assignment: str) -> dict[str, Any]:
    key, equals, text = assignment.partition("=")
    if equals:
        with suppress(ValueError):
            return {key.strip(): parse_yaml(text)}
    raise UsageError(f"--set {assignment}: expected KEY=VALUE, such as masks=[0.6,0.4].")
