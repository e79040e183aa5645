"""Users' class and file names in plots."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import font_manager, rc_context

from pcmamba.report.console import plain

# Matplotlib's own font lacks Chinese, Japanese and Korean; each system has one of these.
WIDE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "WenQuanYi Zen Hei",
    "Microsoft YaHei",
    "Arial Unicode MS",
)


@contextmanager
def plain_lettering() -> Iterator[None]:
    """Make and save a figure in this block: `$` is no formula, and any script is welcome."""
    installed = font_manager.get_font_names()
    fonts = ["DejaVu Sans", *(name for name in WIDE_FONTS if name in installed)]
    with rc_context({"text.parse_math": False, "font.family": fonts}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def shortened(name: str, most: int = 24) -> str:
    """Keeps both ends, as files often differ only in their last figures."""
    name = plain(name)  # a font has no shape for a byte that could not be decoded
    return name if len(name) <= most else f"{name[: most // 3]}…{name[most // 3 + 1 - most :]}"
