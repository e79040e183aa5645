"""Answers kept by a file's content and the model, so that no scan is classified twice.

They lie in the user's cache folder, never among the scans. An entry begins with a digest of its
name and its content, so one that is torn, damaged or misplaced is simply made again.
"""

import hashlib
import json
import os
import shutil
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import fields, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from pcmamba.inference.result import Result
from pcmamba.scans.own_files import first_bytes
from pcmamba.scans.read import read_scan, scan_suffix

LIBRARIES = "numba", "numpy", "scipy", "torch", "trimesh"
# Their coordinates may lie in other files, so their own bytes do not say what they hold.
LINKING = ".gltf", ".usd", ".usda", ".usdc", ".wrl", ".vrml"
SETTLED_SECONDS = 3  # file systems round times, so a younger file could change unnoticed
KEPT_DAYS = 180  # for the answers of a model, or a release, that is no longer used
DIGEST_BYTES = 32


class AnswerCache:
    def __init__(self, model: str, *conditions: str, keeps: bool = True) -> None:
        """`conditions` are all else that an answer depends on, besides the file and our code."""
        self.model = model
        chosen = os.environ.get("PCM_CACHE")
        root = Path(chosen).expanduser() if chosen else user_cache_path("pcmamba", False)
        name = _digest(json.dumps([_software(), model, *conditions]).encode()).hex()[:32]
        self.folder = root.absolute() / "answers" / name if keeps and chosen != "off" else None
        if self.folder:
            with suppress(OSError):  # without a cache the work is only slower
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                os.utime(self.folder)
                _forget_unused(self.folder.parent)

    def recall(self, file: Path, pictures: bool = False) -> list[Result] | None:
        """The rows of a file that has not changed since it was last read. It is not opened."""
        content = self._read(stamp(file))
        return None if content is None else self.rows(file, content.decode(), pictures)

    def content(self, file: Path) -> str:
        """A digest of what `file` holds."""
        before = stamp(file)
        if known := self._read(before):
            return known.decode()
        if _may_link(file):
            scan = read_scan(file)
            arrays = scan.vertices, scan.faces, scan.normals
            return _named(_digest(b"".join(each.tobytes() for each in arrays if each is not None)))
        status = file.stat()
        is_settled = time.time() - max(status.st_mtime, status.st_ctime) > SETTLED_SECONDS
        with file.open("rb") as opened:
            content = _named(hashlib.file_digest(opened, "sha256").digest())
        if before and is_settled and stamp(file) == before:
            self._write(before, content.encode())
        return content

    def rows(self, file: Path, content: str, pictures: bool = False) -> list[Result] | None:
        if (stored := self._read(content + scan_suffix(file))) is None:
            return None
        rows = [Result(**row) for row in json.loads(stored, object_hook=_decoded)]
        if pictures and rows[0].picture is None:
            return None
        return [
            replace(row, file=str(file), picture=row.picture if pictures else None) for row in rows
        ]

    def keep(self, file: Path, content: str, rows: list[Result], model: str) -> None:
        """The file, or the model that a worker loads, may have been replaced during the work."""
        if self.folder and model == self.model and self.content(file) == content:
            values = [{each.name: getattr(row, each.name) for each in fields(row)} for row in rows]
            self._write(content + scan_suffix(file), json.dumps(values, default=_encoded).encode())

    def _path(self, name: str) -> Path:
        assert self.folder
        return self.folder / _digest(name.encode()).hex()[:32]

    def _read(self, name: str | None) -> bytes | None:
        if not (self.folder and name):
            return None
        with suppress(OSError):
            entry = self._path(name).read_bytes()
            if entry[:DIGEST_BYTES] == self._seal(name, entry[DIGEST_BYTES:]):
                return entry[DIGEST_BYTES:]
        return None

    def _write(self, name: str, value: bytes) -> None:
        if self.folder:
            with suppress(OSError):
                self._path(name).write_bytes(self._seal(name, value) + value)

    def _seal(self, name: str, value: bytes) -> bytes:
        assert self.folder
        return _digest(f"{self.folder.name} {name} ".encode() + value)


def stamp(file: Path) -> str | None:
    """Changes whenever the file does. None for what is not there."""
    try:
        status = file.stat()
    except OSError, ValueError:
        return None
    marks = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return json.dumps([str(file.absolute()), *marks])


def _may_link(file: Path) -> bool:
    if scan_suffix(file) != ".glb":
        return scan_suffix(file) in LINKING
    if file.suffix.lower() == ".gz":
        return True
    description = int.from_bytes(first_bytes(file, 16)[12:], "little")
    return b'"uri"' in first_bytes(file, 20 + min(description, file.stat().st_size))


@cache
def _software() -> list[str]:
    """Our source itself, as two checkouts may share a version number."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return [_digest(b"".join(map(Path.read_bytes, files))).hex(), *map(version, LIBRARIES)]


def _forget_unused(answers: Path) -> None:
    for folder in answers.glob("[0-9a-f]" * 32):
        if time.time() - folder.stat().st_mtime > KEPT_DAYS * 86_400:
            shutil.rmtree(folder, ignore_errors=True)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _named(digest: bytes) -> str:
    return f"sha256-{digest.hex()[:32]}"


def _encoded(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"\0bytes": b64encode(value).decode()}
    if isinstance(value, np.generic):
        return value.item()
    return {"\0array": [value.tobytes(), value.dtype.str, value.shape]}


def _decoded(value: dict[str, Any]) -> Any:
    if "\0bytes" in value:
        return b64decode(value["\0bytes"])
    if "\0array" in value:
        data, dtype, shape = value["\0array"]
        return np.frombuffer(data, dtype).reshape(shape).copy()
    return value
