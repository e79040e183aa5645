"""`--help` shows a flag alone, and a word for each value in place of its Python type."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

PLACEHOLDERS = {"data_dir": "FOLDER", "device": "DEVICE", "minutes": "MINUTES"}
PLACEHOLDERS |= dict.fromkeys(("backend", "encoding", "model", "name", "preset", "variant"), "NAME")


def _name_values(parameters: list[Any]) -> None:
    for option in parameters:
        if isinstance(option, TyperOption) and option.metavar is None:
            option.metavar = "" if option.is_flag else PLACEHOLDERS.get(option.name or "", "N")
        if isinstance(option, TyperArgument):
            option.display_type_rich = lambda ctx: None  # type: ignore[method-assign]


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        parameters = super().get_params(ctx)
        _name_values(parameters)
        return parameters

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Our arguments' names already have their brackets and dots."""
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        return ["[OPTIONS]", *(each.metavar or "" for each in arguments)]


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        parameters = super().get_params(ctx)
        _name_values(parameters)
        return parameters
