"""How a scan becomes model input. Prepared sets and model files both carry these settings."""

from typing import Literal

from pydantic import Field

from pcmamba.records import Record

Axis = Literal["x", "y", "z"]
MOST_POINTS = 65_536


class InputHandling(Record):
    points: int = Field(default=1024, ge=1, le=MOST_POINTS)
    # principal: along the principal axes, for data in no particular pose. upright: `up` turned
    # to +y. Both centre the cloud and scale it into the unit ball. unscaled: upright, as large
    # as it is stored.
    frame: Literal["principal", "upright", "unscaled"] = "upright"
    up: Axis = "y"
    # Drop stray points and even out the density. Benchmark clouds are left as published.
    clean: bool = False

    def for_made_up(self, points: int) -> InputHandling:
        """A dense cloud that we made has no strays or gaps, so cleaning would only cost time."""
        return self.model_copy(update={"clean": False}) if points >= 2 * self.points else self


FRAGMENT_HANDLING = InputHandling(points=2048, frame="principal", clean=True)
