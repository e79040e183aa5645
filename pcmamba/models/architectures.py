"""The named models: an architecture's settings and a training recipe, in `presets/models`."""

from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from pcmamba.models.base import Architecture, PointClassifier
from pcmamba.models.dgcnn import DgcnnSettings
from pcmamba.models.manbo import ManboSettings
from pcmamba.models.mlgtm import MlgtmSettings
from pcmamba.models.point_mae import PointMaeSettings
from pcmamba.models.pointnet import PointNetSettings
from pcmamba.presets import merged, read_preset

ModelSettings = Annotated[
    ManboSettings | MlgtmSettings | PointMaeSettings | DgcnnSettings | PointNetSettings,
    Field(discriminator="architecture"),
]


def model_settings(name: str, **changes: Any) -> Architecture:
    return TypeAdapter(ModelSettings).validate_python(
        merged(read_preset("models", name)["model"], changes)
    )


def create_model(name: str, classes: int, **changes: Any) -> PointClassifier:
    """A fresh classifier: (batch, points, 3) -> logits. `changes` are `model.*` settings."""
    return PointClassifier(model_settings(name, **changes), classes)
