"""Records as they are stored: JSON under a format version, so that keys can come and go.

A new key needs only a default that means what older files meant. Any other change is a row of
`CHANGES`. A file that holds more than this release knows asks for an upgrade.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pcmamba import __version__
from pcmamba.errors import PcmError
from pcmamba.records import Record, first_fault

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Change:
    """How a kind of record differs from its form in the format before."""

    renamed: Mapping[str, str] = field(default_factory=dict)  # old key: new key
    removed: tuple[str, ...] = ()
    # What an older record means by a key that it lacks, where that is not today's default:
    # a value, or a function of the record.
    implied: Mapping[str, Any] = field(default_factory=dict)


# The format that brought the change, and the name of the record's class or of a base class.
CHANGES: dict[tuple[int, str], Change] = {
    (2, "ModelCard"): Change(implied={"views": lambda old: 2 if old["handling"]["clean"] else 1}),
    (2, "SeenRecord"): Change(
        removed=("train", "val", "groups"),
        implied={
            "lineage": lambda old: [
                {"use": "training", "hashes": old["train"], "statues": old["groups"]},
                {"use": "validation", "hashes": old["val"]},
            ]
        },
    ),
    (2, "Position"): Change(renamed={"kept_epoch": "best_epoch", "merit": "best_metric"}),
}


def dump_record(record: Record) -> str:
    stamp = {"format_version": FORMAT_VERSION, "written_by": __version__}
    return json.dumps(stamp | record.model_dump(mode="json"), indent=1)


def parse_record[R: Record](
    kind: type[R], text: str | bytes, source: Path, part: str | None = None
) -> R:
    """Read back what `dump_record` wrote, or the `part` under one key. `source` is the file."""
    try:
        document = json.loads(text)
        version, release = document.pop("format_version"), document.pop("written_by", "0.1.0")
        if version > FORMAT_VERSION:
            raise PcmError(
                f"{source}: written in format {version}, and this pcmamba reads up to format "
                f"{FORMAT_VERSION}. Upgrade pcmamba."
            )
        context = {"convert": partial(_converted, version)} if version < FORMAT_VERSION else None
        return kind.model_validate(document[part] if part else document, context=context)
    except ValidationError as error:
        raise _refusal(error, source, str(release)) from None
    except ValueError, KeyError, TypeError, AttributeError, RecursionError:
        raise PcmError(f"{source}: damaged, or not written by pcmamba.") from None


def read_record[R: Record](kind: type[R], file: Path, part: str | None = None) -> R:
    return parse_record(kind, file.read_bytes(), file, part)


def _converted(version: int, kind: type[Record], values: dict[str, Any]) -> dict[str, Any]:
    """The values of a record of format `version`, as today's `kind` takes them."""
    names = {base.__name__ for base in kind.__mro__}
    for (since, name), change in sorted(CHANGES.items()):
        if since <= version or name not in names:
            continue
        old = values
        values = {change.renamed.get(k, k): v for k, v in old.items() if k not in change.removed}
        for key, value in change.implied.items():
            if key not in values:
                values[key] = value(old) if callable(value) else value
    return values


def _refusal(error: ValidationError, source: Path, release: str) -> PcmError:
    for fault in error.errors():
        if fault["type"] == "extra_forbidden":
            return PcmError(
                f"{source}: holds '{fault['loc'][-1]}', which pcmamba {__version__} does not "
                "know, so a later release wrote it. Upgrade pcmamba."
            )
    if _release_numbers(release) > _release_numbers(__version__):  # a new model or task, say
        return PcmError(
            f"{source}: written by pcmamba {release}, and {__version__} cannot read it "
            f"({first_fault(error)}). Upgrade pcmamba."
        )
    return PcmError(f"{source}: damaged ({first_fault(error)}).")


def _release_numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", release)[:3]]
