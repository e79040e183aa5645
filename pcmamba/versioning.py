"""Records as they are stored: JSON under a format version."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from pcmamba.errors import PcmError
from pcmamba.records import Record, first_fault

FORMAT_VERSION = 1
R = TypeVar("R", bound=Record)


def dump_record(record: Record) -> str:
    document = {"format_version": FORMAT_VERSION, **record.model_dump(mode="json")}
    return json.dumps(document, indent=1)


def parse_record(kind: type[R], text: str | bytes, source: Path) -> R:
    """Read back what `dump_record` wrote; `source` is the file to blame."""
    try:
        document = json.loads(text)
        version = document.pop("format_version")
        if version > FORMAT_VERSION:
            raise PcmError(
                f"{source}: written in format {version}, and this pcmamba reads up to format "
                f"{FORMAT_VERSION}. Upgrade pcmamba."
            )
        return kind.model_validate(document)
    except ValidationError as error:
        raise PcmError(f"{source}: damaged ({first_fault(error)}).") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise PcmError(f"{source}: damaged, or not written by pcmamba.") from None


def read_record(kind: type[R], file: Path) -> R:
    return parse_record(kind, file.read_bytes(), file)
