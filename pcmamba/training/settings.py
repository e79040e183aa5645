"""A run's settings, and the layers that they are resolved from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from pcmamba.datasets.augment import Augmentation
from pcmamba.errors import UsageError, unknown
from pcmamba.models.architectures import ModelSettings, model_settings
from pcmamba.models.base import Rate
from pcmamba.models.reconstruction import masked_count
from pcmamba.presets import is_file_name, merged, parse_yaml, preset_names, read_preset, read_yaml
from pcmamba.records import Record, first_fault

Overrides = Mapping[str, Any] | Sequence[str] | None  # {"epochs": 3}, or ["epochs=3"]
_Listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_Ratio = Annotated[float, Field(gt=0, lt=1)]


class Settings(Record):
    """docs/commands.md describes each."""

    task: Literal["classes", "parts", "few-shot", "reconstruction"] = "classes"
    data: str = Field(coerce_numbers_to_str=True)
    fallback_data: str | None = None
    samples: PositiveInt | None = None  # train on at most this many of each class
    protocol: Literal["validation", "paper"] = "validation"
    start: str = "scratch"
    model: ModelSettings

    points: int = Field(1024, ge=32)
    pool: PositiveInt = 1  # training draws its points from the first max(points, pool)
    augment: Augmentation = Augmentation()
    graft: float = Field(0.0, ge=0, le=1)
    balance: bool = False
    foreign: float = Field(0.0, ge=0, le=1)

    epochs: PositiveInt
    batch_size: int = Field(32, ge=2)  # batch normalisation needs two clouds
    min_steps: PositiveInt = 1
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    lr: PositiveFloat
    final_lr: NonNegativeFloat = 1e-6
    warmup: Rate = 0.0
    weight_decay: NonNegativeFloat = 0.0
    clip: PositiveFloat | None = None
    smoothing: Rate = 0.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: bool = False
    seed: int = Field(0, ge=0, lt=2**32)

    masks: Annotated[list[_Ratio], _Listed] = Field([0.6], min_length=1)
    ways: Annotated[list[Annotated[int, Field(ge=2)]], _Listed] = Field([5, 10], min_length=1)
    shots: Annotated[list[PositiveInt], _Listed] = Field([10, 20], min_length=1)
    folds: PositiveInt = 10

    @model_validator(mode="after")
    def _masks_hide_something(self) -> Self:
        patches = min(getattr(self.model, "patches", self.points), self.points)
        if self.task == "reconstruction" and not masked_count(min(self.masks), patches):
            raise ValueError(f"masks: {min(self.masks)} of {patches} patches hides none")
        return self


def resolve_settings(model: str, preset: str, *overrides: Overrides) -> Settings:
    """The preset, the model's recipe, the override for that pair, a user's file, `overrides`."""
    described = read_preset("models", model)
    own_file = read_yaml(Path(preset)) if is_file_name(preset) else {"extends": preset}
    base = own_file.pop("extends", None)
    values = merged(
        read_preset("data", str(base)) if base else {},
        {"model": described["model"]},
        described["recipe"],
        described.get("presets", {}).get(base, {}),
        own_file,
        *map(as_mapping, overrides),
    )
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        raise _explained(error, model) from None
    if settings.task not in described["tasks"]:
        able = [
            m for m in preset_names("models") if settings.task in read_preset("models", m)["tasks"]
        ]
        raise UsageError(
            f"{model} cannot train on the task '{settings.task}' of preset {preset}. "
            f"These models can: {', '.join(able)}."
        )
    return settings


def as_mapping(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return dict(overrides)
    layers = []
    for assignment in overrides or ():
        key, equals, text = assignment.partition("=")
        try:
            layers.append({key.strip(): parse_yaml(text)})
        except ValueError:
            equals = ""
        if not equals:
            raise UsageError(f"--set {assignment}: expected KEY=VALUE, such as masks=[0.6,0.4].")
    return merged(*layers)


def flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"model": {"heads": 4}} -> {"model.heads": 4}."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= (
            flattened(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: value}
        )
    return flat


def _explained(error: ValidationError, model: str) -> UsageError:
    architecture = model_settings(model)
    tag = f"model.{architecture.architecture}"  # pydantic names the union's member in the path
    for fault in error.errors():
        if fault["type"] == "extra_forbidden":
            nested = {"model": architecture.model_dump(), "augment": Augmentation().model_dump()}
            key = ".".join(map(str, fault["loc"])).replace(f"{tag}.", "model.")
            return unknown("setting", key, flattened(dict.fromkeys(Settings.model_fields) | nested))
    return UsageError(f"Wrong setting {first_fault(error).replace(tag, 'model')}.")
