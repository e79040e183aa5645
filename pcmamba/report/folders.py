"""Where a study's files go."""

import json
from pathlib import Path
from typing import Any

from pcmamba.storage import write_text
from pcmamba.training.run import free_folder


def new_folder(stem: str) -> Path:
    folder = free_folder(stem)
    folder.mkdir(parents=True)
    return folder


def write_json(path: Path, document: Any) -> Path:
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")
    return path
