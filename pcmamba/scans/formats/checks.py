"""The limits and errors that all readers share."""

from importlib import import_module
from types import ModuleType

from pcmamba.errors import PcmError

MAX_VERTICES = 250_000_000
MAX_FACES = 500_000_000
MAX_FILE_BYTES = 32 * 10**9


def check_size(vertices: int = 0, faces: int = 0) -> None:
    """Call with the counts that a header declares, before allocating for them."""
    for count, limit, what in (vertices, MAX_VERTICES, "points"), (faces, MAX_FACES, "faces"):
        if count > limit:
            raise PcmError(
                f"declares {count:,} {what}, and the limit is {limit:,}. Subsample the scan."
            )


def incomplete(declared: str) -> PcmError:
    return PcmError(f"incomplete: it ends before {declared}. Copy or export it again.")


def damaged(cause: str) -> PcmError:
    return PcmError(f"damaged: {cause}. Export it again.")


def optional_library(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError:
        raise PcmError(
            f'this format needs {name}. In the pcmamba checkout, run: pip install ".[formats]"'
        ) from None
