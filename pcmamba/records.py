"""The base of every setting and stored description: typed, frozen and strict about keys."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _in_todays_terms(cls, values: Any, info: ValidationInfo) -> Any:
        """While it reads an older file, `versioning` converts each record inside, at any depth."""
        if info.context and isinstance(values, dict):
            return info.context["convert"](cls, values)
        return values


def first_fault(error: ValidationError) -> str:
    """One line for the first thing that failed to validate: 'model.heads: must be ...'."""
    fault = error.errors()[0]
    key = ".".join(map(str, fault["loc"]))
    message = fault["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
