"""The base of every setting and stored description: typed, frozen and strict about keys."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def first_fault(error: ValidationError) -> str:
    """One line for the first thing that failed to validate: 'model.heads: must be ...'."""
    fault = error.errors()[0]
    key = ".".join(map(str, fault["loc"]))
    message = fault["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
