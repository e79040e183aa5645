"""The file that a reader is given, and the only other files that it may open."""

import gzip
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pcmamba.errors import PcmError
from pcmamba.scans.formats.checks import MAX_FILE_BYTES, first_line, unreadable

MAX_GZIP_RATIO = 100  # scans pack to between a half and a tenth
SMALL_BYTES = 100 * 10**6  # below this, any ratio is harmless


@dataclass(frozen=True)
class Source:
    path: Path  # for a gzipped scan, the unpacked copy
    folder: Path  # where the files that it names are
    textures: bool  # whether to open its images

    def linked(self, name: str) -> Path:
        """A file that the scan names. It must lie in or below the scan's folder."""
        relative = name.replace("\\", "/")
        path = self.folder / relative
        if is_absolute(relative) or not path.resolve().is_relative_to(self.folder.resolve()):
            raise outside(name)
        if not path.is_file():
            raise missing(relative)
        return path


def is_absolute(name: str) -> bool:
    """Judged by spelling: on Windows, even resolving //host/share uses the network."""
    return ":" in name or name.startswith(("/", "\\"))


def outside(name: str) -> PcmError:
    return PcmError(f"its data lies outside its folder, at {name[:80]!r}. Export it as one file.")


def missing(name: str) -> PcmError:
    return PcmError(f"its data file {name[:80]!r} is missing. Copy that beside it.")


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file itself or, if it is gzipped, a temporary plain copy."""
    if path.suffix.lower() != ".gz":
        yield path
        return
    limit = min(max(MAX_GZIP_RATIO * path.stat().st_size, SMALL_BYTES), MAX_FILE_BYTES)
    with tempfile.TemporaryDirectory(prefix="pcmamba-", ignore_cleanup_errors=True) as folder:
        copy = Path(folder, path.stem)
        try:
            with gzip.open(path) as packed, copy.open("wb") as plain:
                while block := packed.read(2**20):
                    plain.write(block)
                    if plain.tell() > limit:
                        raise PcmError(f"unpacks to over {limit:,} bytes. Unpack it yourself.")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise unreadable("gzip", first_line(error)) from None
        yield copy
