"""What every architecture provides, and the classifier that is built on it."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, field_validator
from torch import Tensor, nn

from pcmamba.models.fusable import Linear
from pcmamba.models.layers import dense_stack
from pcmamba.records import Record
from pcmamba.scans.attributes import STORED, Attribute

# Bounded, so that a model file cannot ask for an absurd network.
Size = Annotated[int, Field(ge=1, le=16_384)]
Neighbours = Annotated[int, Field(ge=1, le=256)]
Depth = Annotated[int, Field(ge=1, le=64)]
Rate = Annotated[float, Field(ge=0, lt=1)]
MOST_PARTS = 256  # they are stored as bytes


def require_sound_classes(classes: list[str], part_offsets: list[int]) -> None:
    """For the records of sets and of models, either of which may come from anywhere."""
    if len(set(classes)) < len(classes):
        raise ValueError("two classes have the same name")
    if part_offsets and (
        len(part_offsets) != len(classes) + 1
        or part_offsets != sorted(part_offsets)
        or not 0 <= part_offsets[0] < part_offsets[-1] <= MOST_PARTS
    ):
        raise ValueError("part_offsets do not fit the classes")


class AnyModel(Record):
    """What the settings of our models and of a user's function have in common."""

    architecture: str
    inputs: list[Attribute] = []  # what a point brings beside its position

    labels_points: ClassVar[bool] = False  # its classifier can also say what each point is
    batch_invariant: ClassVar[bool] = False  # it multiplies with `ops.linear` alone

    @field_validator("inputs", mode="before")
    @classmethod
    def _listed(cls, inputs: Any) -> Any:
        return [inputs] if isinstance(inputs, str) else inputs

    @field_validator("inputs")
    @classmethod
    def _in_channel_order(cls, inputs: list[Attribute]) -> list[Attribute]:
        return [name for name in STORED if name in inputs]

    @property
    def channels(self) -> int:
        return 3 + 3 * len(self.inputs)

    @property
    def sees_colours(self) -> bool:
        return "colours" in self.inputs


class Architecture(AnyModel):
    """A model's settings. Each model's file has a subclass, whose defaults are its paper's."""

    head: list[Size] = Field([512, 256], max_length=8)
    head_bias: bool = False
    dropout: Rate = 0.5

    def backbone(self) -> Backbone:
        raise NotImplementedError

    def classifier(self, classes: int) -> PointClassifier:
        return PointClassifier(self, classes)

    def segmenter(self, categories: int, parts: int) -> nn.Module | None:
        """Clouds and (batch,) categories -> (batch, points, parts), if the model can."""
        return None


class Backbone(nn.Module):
    """(batch, points, channels) -> (batch, `pooled_width`) features."""

    pooled_width: int
    penalty: Tensor | None = None  # of the latest training pass, to add to the loss

    def penalty_weight(self, progress: float | Tensor) -> float | Tensor:
        """`progress` runs from 0 to 1 over the training."""
        return 1.0

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"penalty": None}  # part of a graph, which has no copy


class PointClassifier(nn.Module):
    """(batch, points, channels) -> (batch, classes) logits."""

    def __init__(self, settings: Architecture, classes: int) -> None:
        super().__init__()
        self.backbone = settings.backbone()
        widths = [self.backbone.pooled_width, *settings.head]
        self.head = dense_stack(widths, settings.head_bias, settings.dropout)
        self.output = Linear(widths[-1], classes)

    def features(self, points: Tensor) -> Tensor:
        """What the last layer sees."""
        return self.head(self.backbone(points))

    def forward(self, points: Tensor) -> Tensor:
        return self.output(self.features(points))
