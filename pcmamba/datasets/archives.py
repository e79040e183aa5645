"""A downloaded archive as a source. Only plain files are written, and only inside the folder."""

import os
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath
from typing import IO

from pcmamba.errors import PcmError, is_disk_fault
from pcmamba.progress import log

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
MOST_BYTES = 30 * 10**9  # unpacked; the largest benchmarks need about a third of this
MOST_MEMBERS = 1_000_000


class _Refused(Exception):
    """The archive is sound, but we do not unpack it."""


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(ARCHIVE_SUFFIXES)


def unpack(archive: Path, folder: Path, encoding: str, advice: str) -> None:
    """Extract into `folder`. `encoding` is that of the names, where the archive states none."""
    from compression.zstd import ZstdError
    from lzma import LZMAError

    log.info(f"Unpacking {archive}.")
    folder.mkdir()
    extract = _unzip if archive.suffix.lower() == ".zip" else _untar
    undecodable = zlib.error, LZMAError, ZstdError
    damage = zipfile.BadZipFile, tarfile.TarError, EOFError, OSError, *undecodable
    try:
        extract(archive, folder, encoding)
    except UnicodeError:
        raise PcmError(
            f"{archive}: the names in it are not {encoding} text. Name their encoding: "
            "--encoding gbk (Chinese Windows) or cp850 (Western Windows)."
        ) from None
    except (_Refused, RuntimeError) as error:  # zipfile: encrypted, or an odd method
        raise PcmError(f"{archive}: not unpacked ({error}). Give the unpacked folder.") from None
    except damage as error:
        if is_disk_fault(error):
            raise
        cause = str(error).partition("\n")[0].rstrip(":")
        raise PcmError(
            f"{archive}: truncated or damaged ({cause}). Fetch it again.\n{advice}"
        ) from None


def _unzip(archive: Path, folder: Path, encoding: str) -> None:
    with zipfile.ZipFile(archive, metadata_encoding=encoding) as packed:
        members = packed.infolist()
        # zipfile reads no more of a member than the listing declares.
        size = sum(member.file_size for member in members)
        _require_room(size, len(members), shutil.disk_usage(folder).free)
        for member in members:
            if not member.filename.endswith(("/", "\\")):
                with packed.open(member) as content:
                    _write(folder, member.filename, content)


def _untar(archive: Path, folder: Path, encoding: str) -> None:
    """A tar has no listing, so each member is checked as it comes. A link becomes a copy."""
    free = shutil.disk_usage(folder).free
    size = 0
    with tarfile.open(archive, encoding=encoding, errors="strict") as packed:
        for count, member in enumerate(packed, 1):
            content = None if member.isdir() else _content(packed, member)
            is_link = member.islnk() or member.issym()
            size += content.seek(0, os.SEEK_END) if content and is_link else member.size
            _require_room(size, count, free)
            if content:
                content.seek(0)
                _write(folder, member.name, content)
        # tarfile takes a cut between members for the end, which is two blocks of zeros.
        assert packed.fileobj is not None
        packed.fileobj.seek(packed.offset)
        if packed.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it ends early")


def _content(packed: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    try:
        content = packed.extractfile(member)
    except KeyError:  # a link that leads out of the archive
        content = None
    if content is None:
        raise _Refused(f"{member.name} is not a plain file")
    return content


def _require_room(size: int, members: int, free: int) -> None:
    if size > MOST_BYTES:
        raise _Refused(f"it holds {size / 1e9:.1f} GB, and the limit is {MOST_BYTES // 10**9} GB")
    if size > free:
        raise _Refused(f"it holds {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free")
    if members > MOST_MEMBERS:
        raise _Refused(f"it holds more than the limit of {MOST_MEMBERS:,} files")


def _write(folder: Path, name: str, content: IO[bytes]) -> None:
    parts = PureWindowsPath(name.lstrip("/\\")).parts  # which takes either kind of slash
    if not parts or any(part == ".." or PureWindowsPath(part).anchor for part in parts):
        raise _Refused(f"{name} would land outside the folder")
    file = folder.joinpath(*parts)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as written:
        shutil.copyfileobj(content, written)
