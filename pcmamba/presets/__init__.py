"""Settings as YAML: a file for each data preset, model and study."""

from pathlib import Path
from typing import Any, Literal

import yaml

from pcmamba.errors import UsageError, unknown

Kind = Literal["data", "models", "studies"]
_FOLDER = Path(__file__).parent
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
    return (
        merged(read_preset(kind, values.pop("extends")), values) if "extends" in values else values
    )


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path}: not valid YAML ({' '.join(str(error).split())}).") from None
    if not isinstance(values, dict):
        raise UsageError(f"{path}: expected lines of the form `key: value`.")
    return values


def merged(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win, key by key. The key `model.heads` means `heads` within `model`."""
    result: dict[str, Any] = {}
    for layer in layers:
        for dotted, given in layer.items():
            key, _, rest = str(dotted).partition(".")
            value = {rest: given} if rest else given
            if isinstance(value, dict):
                earlier = result.get(key)
                value = merged(earlier if isinstance(earlier, dict) else {}, value)
            result[key] = value
    return result
