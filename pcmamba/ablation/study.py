"""What a study's YAML file holds. docs/papers.md has an example."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt, StringConstraints, ValidationError

from pcmamba.errors import UsageError
from pcmamba.presets import is_file_name, merged, preset_names, read_preset, read_yaml
from pcmamba.records import Record, first_fault

Changes = Annotated[dict[str, Any], BeforeValidator(lambda given: given or {})]  # as for --set
Published = dict[str, Annotated[float, Field(ge=0, le=100)]]  # per cent, by preset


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
    variants: dict[
        Annotated[str, StringConstraints(min_length=1)],
        Annotated[Variant, BeforeValidator(lambda given: given or {})],
    ] = Field(min_length=1)

    def pretraining(self, variant: Variant) -> dict[str, Any] | None:
        """The pre-training's own settings, or None for a variant that has none."""
        asked = self.pretrain if variant.pretrain is None else variant.pretrain
        return asked if isinstance(asked, dict) else {} if asked else None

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
    values = read_yaml(Path(name)) if is_file_name(name) else read_preset("studies", name)
    try:
        return Study.model_validate(values)
    except ValidationError as error:
        raise UsageError(f"{name}: {first_fault(error)}.") from None


def list_studies() -> list[StudySummary]:
    studies = {name: read_study(name) for name in preset_names("studies")}
    return [
        StudySummary(
            study=name, about=s.about, models=s.fits, preset=s.preset, variants=list(s.variants)
        )
        for name, s in studies.items()
    ]
