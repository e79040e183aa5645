"""Matplotlib figures, made without pyplot so that no display is needed."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from pcmamba.storage import atomic_write

BLUE = (62, 120, 190)
VIEW = Rotation.from_euler("yx", (-35, 20), degrees=True)  # from the right and above, with +y up


def panels(rows: int, columns: int, width: float = 4.5, height: float = 3.4) -> tuple[Figure, Any]:
    """A figure and its (rows, columns) axes, each `width` by `height` inches."""
    figure = Figure((columns * width, rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def draw_cloud(axis: Any, points: np.ndarray, colours: ArrayLike = BLUE) -> None:
    """A dot for each point, paler with distance. `colours` are from 0 to 255."""
    x, y, nearness = VIEW.apply(np.array(points, np.float64)).T
    paleness = 0.6 * (nearness.max() - nearness) / (np.ptp(nearness) or 1)
    paint = np.broadcast_to(np.divide(colours, 255), (len(x), 3))
    paint = paint + (1 - paint) * paleness[:, None]
    order, area = nearness.argsort(), np.clip(5000 / len(x), 1.5, 12)
    # Rasterised, or a sheet of shapes would put 70,000 paths into its PDF.
    axis.scatter(x[order], y[order], area, paint[order], linewidths=0, rasterized=True)
    reach = 0.53 * max(np.ptp(x), np.ptp(y)) or 1
    xlim, ylim = ((each.min() + each.max()) / 2 + np.array([-reach, reach]) for each in (x, y))
    axis.set(xlim=xlim, ylim=ylim, aspect="equal")
    axis.set_axis_off()


def save_figure(figure: Figure, path: Path) -> Path:
    """As the PNG `path`, and beside it as a PDF."""
    with atomic_write(path) as draft:
        figure.savefig(draft, dpi=110)
    figure.set_layout_engine("none")  # it is laid out now
    # Publishers refuse Type 3 fonts. Without a date, the same plot gives the same bytes.
    with atomic_write(path.with_suffix(".pdf")) as draft, rc_context({"pdf.fonttype": 42}):
        figure.savefig(draft, dpi=220, metadata={"CreationDate": None})
    return path
