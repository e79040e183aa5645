"""The confusion matrix, and sheets of shapes beside what a model made of them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pcmamba.evaluation.classes import Evaluation
from pcmamba.evaluation.parts import PartEvaluation
from pcmamba.report.lettering import plain_lettering, shortened
from pcmamba.report.plots import draw_cloud, panels, save_figure
from pcmamba.report.render import colours_of
from pcmamba.scans.write import write_ply

COLUMNS = 6
MOST_DOTS = 2048
RIGHT_SHOWN, WRONG_SHOWN, SEGMENTED_SHOWN = 18, 6, 18
MOST_COUNTED_CLASSES = 60  # beyond this the cells are too small for figures
GREEN, RED = "#1a6b35", "#b3261e"


@plain_lettering()
def draw_confusion(result: Evaluation, folder: Path) -> Path:
    counts, names = np.array(result.confusion), [shortened(name) for name in result.classes]
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    side, size = min(4 + 0.2 * len(names), 20), 10 if len(names) <= 12 else 7
    figure, ((axis,),) = panels(1, 1, side + 1, side)
    image = axis.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the true class", shrink=0.6)
    for row, column in np.argwhere(counts) if len(names) <= MOST_COUNTED_CLASSES else ():
        colour = "white" if shares[row, column] > 0.55 else "black"
        text = counts[row, column]
        axis.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
    axis.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axis.set_yticks(range(len(names)), names)
    axis.tick_params(labelsize=size + 1)
    axis.set(xlabel="predicted", ylabel="true")
    axis.set_title(f"{result.overall_accuracy:.1%} of {result.samples:,} right")
    return save_figure(figure, folder / "confusion.png")


@plain_lettering()
def draw_predictions(result: Evaluation, points: np.ndarray, folder: Path) -> Path:
    """Right answers from each class in turn, then the worst mistakes."""
    wrong = result.mistakes[:WRONG_SHOWN]
    right = [(each.label, each) for each in result.predictions if each.label == each.predicted]
    shown = _in_turn(right)[: RIGHT_SHOWN + WRONG_SHOWN - len(wrong)] + wrong
    figure, axes = _sheet(len(shown), height=2.8)
    for axis, each in zip(axes, shown):
        draw_cloud(axis, points[each.row, :MOST_DOTS])
        axis.set_title(
            f"true: {shortened(each.label, 18)}\n"
            f"predicted: {shortened(each.predicted, 14)}, {each.confidence:.0%}",
            color=GREEN if each.label == each.predicted else RED,
            fontsize=9,
        )
        _caption(axis, each.id)
    return save_figure(figure, folder / "predictions.png")


@plain_lettering()
def draw_parts(result: PartEvaluation, points: np.ndarray, folder: Path) -> list[Path]:
    """Shapes of each category in turn, as a sheet and as a folder of coloured PLY files."""
    shown = _in_turn((each.category, each) for each in result.shapes)[:SEGMENTED_SHOWN]
    shapes = folder / "shapes"
    figure, axes = _sheet(2 * len(shown), height=2.7)
    for place, each in enumerate(shown):
        cloud = points[each.row, : len(each.truth)]
        stem = f"{place + 1:02}-" + re.sub(r"[^\w-]+", "_", each.id)[-40:]
        sides = {
            "true": (each.truth, f"{shortened(each.category, 18)}, true"),
            "predicted": (each.predicted, f"predicted, IoU {each.iou:.0%}"),
        }
        for axis, (side, (parts, title)) in zip(axes[2 * place :], sides.items()):
            draw_cloud(axis, cloud, colours_of(parts))
            axis.set_title(title, fontsize=9)
            write_ply(shapes / f"{stem}-{side}.ply", cloud, None, colours_of(parts), parts)
        _caption(axes[2 * place], each.id)
    return [save_figure(figure, folder / "parts.png"), shapes]


def _in_turn[T](members: Iterable[tuple[str, T]]) -> list[T]:
    """The first of each class, then the second of each, and so on."""
    classes: defaultdict[str, list[T]] = defaultdict(list)
    for name, member in members:
        classes[name].append(member)
    return [each for turn in zip_longest(*classes.values()) for each in turn if each is not None]


def _sheet(count: int, height: float) -> tuple[Figure, Any]:
    figure, axes = panels(-(-count // COLUMNS), min(count, COLUMNS), 2.2, height)
    figure.set_layout_engine("constrained", h_pad=0.12)  # keeps a caption with its own shape
    for axis in axes.flat:
        axis.set_axis_off()
    return figure, axes.ravel()


def _caption(axis: Any, name: str) -> None:
    style = {"ha": "center", "va": "top", "fontsize": 7, "color": "dimgrey"}
    axis.text(0.5, 0, shortened(name, 32), transform=axis.transAxes, **style)
