"""A downloaded archive as a source."""

import tarfile
import zipfile
import zlib
from pathlib import Path

from pcmamba.errors import PcmError
from pcmamba.progress import log

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(ARCHIVE_SUFFIXES)


def unpack(archive: Path, folder: Path, advice: str) -> None:
    """Extract into `folder`. No member, by its name or as a link, can land outside it."""
    from lzma import LZMAError

    log.info(f"Unpacking {archive}.")
    folder.mkdir()
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as packed:
                packed.extractall(folder)
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(folder, filter="data")
                # tarfile takes a cut between members for the end, which is a block of zeros.
                assert tarred.fileobj is not None
                if len(tarred.fileobj.read(tarfile.BLOCKSIZE)) < tarfile.BLOCKSIZE:
                    raise EOFError("it ends early")
    except (tarfile.FilterError, RuntimeError) as error:  # unsafe, encrypted or an odd method
        raise PcmError(f"{archive}: not unpacked ({error}). Give the unpacked folder.") from None
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        EOFError,
        zlib.error,
        LZMAError,
        OSError,
    ) as error:
        if getattr(error, "errno", None):  # the disk's fault, not the archive's
            raise
        cause = str(error).splitlines()[0].rstrip(":")
        raise PcmError(
            f"{archive}: truncated or damaged ({cause}). Fetch it again.\n{advice}"
        ) from None
