"""The named models: an architecture's settings and a training recipe, in `presets/models`."""

from collections.abc import Iterable
from numbers import Integral
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from pcmamba.errors import UsageError, unknown
from pcmamba.models.base import Architecture, PointClassifier
from pcmamba.models.dgcnn import DgcnnSettings
from pcmamba.models.manbo import ManboSettings
from pcmamba.models.mlgtm import MlgtmSettings
from pcmamba.models.point_mae import PointMaeSettings
from pcmamba.models.pointnet import PointNetSettings
from pcmamba.models.relief import ReliefSettings
from pcmamba.presets import merged, read_preset

MOST_CLASSES = 1_000_000
ModelSettings = Annotated[
    ManboSettings
    | MlgtmSettings
    | ReliefSettings
    | PointMaeSettings
    | DgcnnSettings
    | PointNetSettings,
    Field(discriminator="architecture"),
]


def model_settings(name: str, **changes: Any) -> Architecture:
    shipped = read_preset("models", name)["model"]
    adapter: TypeAdapter[Architecture] = TypeAdapter(ModelSettings)
    try:
        return adapter.validate_python(merged(shipped, changes))
    except ValidationError as error:
        known = adapter.validate_python(shipped)
        raise wrong_setting(error, known.model_dump(), known.architecture) from None


def create_model(name: str, classes: int, **changes: Any) -> PointClassifier:
    """A fresh classifier: (batch, points, 3) -> logits. `changes` are `model.*` settings."""
    if not isinstance(classes, Integral) or not 1 <= classes <= MOST_CLASSES:
        raise UsageError(f"classes must be a count from 1 to {MOST_CLASSES:,}, not {classes!r}.")
    return model_settings(name, **changes).classifier(classes)


def wrong_setting(error: ValidationError, known: Iterable[str], architecture: str) -> UsageError:
    """One message for a user's settings. A mistyped key gets the nearest of the `known` ones."""
    faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    # pydantic names the union's member in the path
    key = ".".join(str(part) for part in faults[0]["loc"] if part != architecture)
    if faults[0]["type"] == "extra_forbidden":
        return unknown("setting", key, known)
    cause = faults[0]["msg"].removeprefix("Value error, ")
    return UsageError(f"Wrong setting {key}: {cause}." if key else f"Wrong setting: {cause}.")
