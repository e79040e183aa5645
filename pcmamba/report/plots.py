"""Matplotlib figures, made without pyplot so that no display is needed."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from pcmamba.storage import atomic_write


def panels(rows: int, columns: int, width: float = 4.5, height: float = 3.4) -> tuple[Figure, Any]:
    """A figure and its (rows, columns) axes, each `width` by `height` inches."""
    figure = Figure((columns * width, rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def save_figure(figure: Figure, path: Path) -> Path:
    with atomic_write(path) as draft, rc_context({"savefig.dpi": 110}):
        figure.savefig(draft)
    return path
