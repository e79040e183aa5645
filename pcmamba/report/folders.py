"""Where a study's files go."""

import json
from itertools import count
from pathlib import Path
from typing import Any

from pcmamba.storage import write_text
from pcmamba.training.run import RUNS


def new_folder(stem: str) -> Path:
    """Make `runs/<stem>`, or `<stem>-2` and so on if that is taken."""
    for number in count(1):
        folder = RUNS / (f"{stem}-{number}" if number > 1 else stem)
        if not folder.exists():
            break
    folder.mkdir(parents=True)
    return folder


def write_json(path: Path, document: Any) -> Path:
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")
    return path
