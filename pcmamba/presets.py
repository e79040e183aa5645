"""Settings as YAML: a file for each data preset, model and study."""

from pathlib import Path
from typing import Any, Literal

import yaml

from pcmamba.errors import UsageError, unknown

Kind = Literal["data", "models", "studies"]
MOST_SIZE = 100_000  # of a file, in characters and in values
DEEPEST = 8
_IN_WHEEL = Path(__file__).parent / "preset_files"
_FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[1] / "presets"  # a clone
_NOUNS = {"data": "preset", "models": "model", "studies": "study"}


def preset_names(kind: Kind) -> list[str]:
    return sorted(path.stem for path in (_FOLDER / kind).glob("*.yaml"))


def is_file_name(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def read_preset(kind: Kind, name: str) -> dict[str, Any]:
    """A shipped file, on top of the one that it `extends`."""
    if name not in preset_names(kind):
        raise unknown(_NOUNS[kind], name, preset_names(kind))
    values = read_yaml(_FOLDER / kind / f"{name}.yaml")
    base = values.pop("extends", None)
    return merged(read_preset(kind, base), values) if base else values


def read_own(path: Path) -> dict[str, Any]:
    """A user's file. Its key `plugin` names code that the user must pass; it is never run."""
    from pcmamba.registry import require_plugin_file  # whose pydantic would slow `pcm --help`

    values = read_yaml(path)
    named = values.pop("plugin", [])
    for file in named if isinstance(named, list) else [named]:
        require_plugin_file(path.parent / str(file), path)
    return values


def own_layers(name: str | Path) -> tuple[str | None, list[dict[str, Any]]]:
    """The name at the end of a chain of `extends`, and the user's files on top of it, in order."""
    base: str | None = str(name)
    layers: list[dict[str, Any]] = []
    while base and is_file_name(base):
        if len(layers) == DEEPEST:
            raise UsageError(f"{name}: `extends` goes in a circle, or through too many files.")
        path = Path(base)
        layers.insert(0, read_own(path))
        base = str(layers[0].pop("extends", None) or "") or None
        if base and is_file_name(base):
            base = str(path.parent / Path(base).expanduser())
    return base, layers


def short_name(name: str) -> str:
    """For folders and tables."""
    return Path(name).stem if is_file_name(name) else name


def parse_yaml(text: str | bytes) -> Any:
    """Plain values, or a ValueError."""
    if len(text) > MOST_SIZE:
        raise ValueError(f"it is longer than {MOST_SIZE:,} characters")
    try:
        # Aliases can repeat each other without end, so the values are counted before they are made.
        pending, counted = [yaml.compose(text, yaml.SafeLoader)], 0
        while pending:
            if (counted := counted + 1) > MOST_SIZE:
                raise ValueError("its aliases repeat too often")
            node = pending.pop()
            if isinstance(node, yaml.MappingNode):
                counted += len(node.value)
                pending += [each for pair in node.value for each in pair]
            elif isinstance(node, yaml.SequenceNode):
                counted += len(node.value)
                pending += node.value
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, LookupError, AttributeError) as error:  # `!!int` alone
        raise ValueError(" ".join(str(error).split())) from None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            values = parse_yaml(file.read(MOST_SIZE + 1))
    except ValueError as error:
        raise UsageError(f"{path}: not valid YAML ({error}).") from None
    if not isinstance(values, dict):
        raise UsageError(f"{path}: expected lines of the form `key: value`.")
    return values


def merged(*layers: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    """Later layers win, key by key. The key `model.heads` means `heads` within `model`."""
    result: dict[str, Any] = {}
    for layer in layers:
        for dotted, given in layer.items():
            key, _, rest = str(dotted).partition(".")
            value = {rest: given} if rest else given
            if isinstance(value, dict):
                if depth == DEEPEST:
                    raise UsageError(f"The setting '{key}' lies inside too many others.")
                earlier = result.get(key)
                value = merged(earlier if isinstance(earlier, dict) else {}, value, depth=depth + 1)
            result[key] = value
    return result


def flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"model": {"heads": 4}} -> {"model.heads": 4}."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
