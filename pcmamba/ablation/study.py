"""What a study's YAML file holds. docs/studies.md has an example."""

import math
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt, StringConstraints, ValidationError

from pcmamba.errors import UsageError
from pcmamba.presets import is_file_name, merged, preset_names, read_own, read_preset, short_name
from pcmamba.records import Record, first_fault

Changes = Annotated[dict[str, Any], BeforeValidator(lambda given: given or {})]  # as for --set
Published = dict[str, Annotated[float, Field(ge=0, le=100)]]  # per cent, by preset
MOST_VARIANTS = 1000


class Variant(Record):
    model: str | None = None  # instead of the study's
    set: Changes = {}  # its `model.*` keys shape the pre-training too
    pretrain: bool | dict[str, Any] | None = None  # or the pre-training's own settings
    infer: Changes = {}  # `model.*` keys that change after training, with the weights fixed
    paper: Published = {}
    paper_class_mean: Published = {}


class Study(Record, coerce_numbers_to_str=True):
    about: str = ""
    note: str = ""  # printed under the table
    model: str | None = None
    fits: list[str] = []  # what --model may be; any model, if empty
    preset: str | None = None
    seeds: PositiveInt = 3
    set: Changes = {}
    locked: list[str] = []  # settings that the variants' difference depends on
    pretrain: bool = False  # for the variants that do not say
    analysis: Literal["priority", "features"] | None = None
    paper_findings: dict[str, dict[str, float]] = {}  # the analysis's figures, by preset
    # Every variant runs at each combination of these values. `read_study` spells them out.
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    variants: dict[
        Annotated[str, StringConstraints(min_length=1)],
        Annotated[Variant, BeforeValidator(lambda given: given or {})],
    ] = Field(min_length=1)

    def pretraining(self, variant: Variant) -> dict[str, Any] | None:
        """The pre-training's own settings, or None for a variant that has none."""
        asked = self.pretrain if variant.pretrain is None else variant.pretrain
        return asked if isinstance(asked, dict) else {} if asked else None

    def with_model(self, model: str | None) -> Study:
        """In a study of named models, a user's own gets a row beside the baselines."""
        of_models = self.fits and all(variant.model for variant in self.variants.values())
        if not (model and of_models) or model in preset_names("models"):
            return self
        variants = self.variants | {short_name(model): Variant(model=model)}
        return self.model_copy(update={"variants": variants, "fits": [*self.fits, model]})

    def changes(self, variant: Variant) -> dict[str, Any]:
        return merged(self.set, variant.set)


class StudySummary(Record):
    study: str
    about: str
    models: list[str]
    preset: str | None
    variants: list[str]


def read_study(name: str) -> Study:
    """A shipped study, or the user's file."""
    values = read_own(Path(name)) if is_file_name(name) else read_preset("studies", name)
    if values.get("grid"):
        values.setdefault("variants", {"grid": {}})
    try:
        study = Study.model_validate(values)
    except ValidationError as error:
        raise UsageError(f"{name}: {first_fault(error)}.") from None
    if len(study.variants) * math.prod(map(len, study.grid.values())) > MOST_VARIANTS:
        raise UsageError(f"{name}: has more than {MOST_VARIANTS:,} variants. Thin its grid.")

    def beside(file: str | None) -> str | None:
        return str(Path(name).parent / file) if file and is_file_name(file) else file

    variants = {
        label: variant.model_copy(update={"model": beside(variant.model)})
        for label, variant in (_over_grid(study) if study.grid else study.variants).items()
    }
    files = {"model": beside(study.model), "preset": beside(study.preset)}
    return study.model_copy(update={"variants": variants, "grid": {}, **files})


def _over_grid(study: Study) -> dict[str, Variant]:
    variants = {}
    for (name, variant), *values in product(study.variants.items(), *study.grid.values()):
        point = dict(zip(study.grid, values))
        words = [name] if len(study.variants) > 1 else []
        words += [f"{key.removeprefix('model.')}={value}" for key, value in point.items()]
        variants[" ".join(words)] = variant.model_copy(update={"set": merged(variant.set, point)})
    return variants


def list_studies() -> list[StudySummary]:
    studies = {name: read_study(name) for name in preset_names("studies")}
    return [
        StudySummary(
            study=name, about=s.about, models=s.fits, preset=s.preset, variants=list(s.variants)
        )
        for name, s in studies.items()
    ]
