"""The pictures of the `priority` and `features` studies: MANBO's Figures 3, 4 and 8."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.patches import Patch

from pcmamba.report.lettering import plain_lettering
from pcmamba.report.plots import draw_cloud, panels, save_figure
from pcmamba.report.render import PALETTE

Arrays = Mapping[str, np.ndarray]
GROUPS = {"low": (62, 120, 190), "middle": (165, 165, 160), "high": (215, 70, 60)}
COLUMNS = 4
MARKERS = "o^sDvP"
NAMED_CLASSES = 48


def draw_analyses(folder: Path) -> list[Path]:
    """Draw from whichever arrays the study stored."""
    drawings = {
        "priority.npz": {"scores.png": _draw_scores, "groups.png": _draw_groups},
        "features.npz": {"tsne.png": _draw_embeddings},
    }
    written = []
    for name, pictures in drawings.items():
        if (folder / name).is_file():
            with np.load(folder / name) as arrays:
                written += [draw(arrays, folder / file) for file, draw in pictures.items()]
    return written


@plain_lettering()
def _draw_scores(arrays: Arrays, path: Path) -> Path:
    figure, ((histogram, boxes),) = panels(1, 2)
    scores, groups, variation = (arrays[key].ravel() for key in ("priority", "groups", "variation"))
    histogram.hist(scores, bins=60, range=(0, np.quantile(scores, 0.99) or 1))
    histogram.axvline(scores.mean(), color="C1", label=f"mean {scores.mean():.3g}")
    histogram.set(xlabel="priority score (without the highest 1 %)", ylabel="patches")
    histogram.locator_params(axis="x", nbins=5)
    histogram.legend()
    by_group = [variation[groups == group] for group in range(len(GROUPS))]
    drawn = boxes.boxplot(by_group, showfliers=False, showmeans=True, patch_artist=True)
    for box, colour in zip(drawn["boxes"], GROUPS.values()):
        box.set_facecolor(np.divide(colour, 255))
    boxes.set(xticklabels=list(GROUPS), xlabel="priority group", ylabel="surface variation")
    figure.suptitle(f"Priority scores: {arrays['variant']}")
    return save_figure(figure, path)


@plain_lettering()
def _draw_groups(arrays: Arrays, path: Path) -> Path:
    """Each point takes the colour of the nearest patch centre."""
    from scipy.spatial import KDTree

    clouds, colours = arrays["clouds"], np.array(list(GROUPS.values()))
    figure, axes = panels(-(-len(clouds) // COLUMNS), COLUMNS, 2.6, 2.9)
    shapes = zip(clouds, arrays["centres"], arrays["groups"][arrays["shown"]], arrays["names"])
    for axis, (cloud, centres, groups, name) in zip(axes.flat, shapes):
        draw_cloud(axis, cloud, colours[groups[KDTree(centres).query(cloud)[1]]])
        axis.set_title(name)
    for axis in axes.flat:
        axis.set_axis_off()
    keys = [Patch(color=c / 255, label=f"{name} priority") for name, c in zip(GROUPS, colours)]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return save_figure(figure, path)


@plain_lettering()
def _draw_embeddings(arrays: Arrays, path: Path) -> Path:
    classes, variants = arrays["classes"], arrays["variants"]
    present = np.unique(np.concatenate([arrays[f"labels_{n}"] for n in range(len(variants))]))
    figure, axes = panels(1, len(variants), 4.2, 4.8 + 0.025 * min(len(present), NAMED_CLASSES))
    for n, (axis, name) in enumerate(zip(axes[0], variants)):
        embedding, labels = arrays[f"embedding_{n}"], arrays[f"labels_{n}"]
        dots = [
            axis.scatter(
                *embedding[labels == label].T,
                s=np.clip(8000 / len(labels), 6, 24),
                color=PALETTE[place % len(PALETTE)] / 255,
                marker=MARKERS[place // len(PALETTE) % len(MARKERS)],
                linewidths=0,
            )
            for place, label in enumerate(present)
        ]
        axis.set_title(name)
        axis.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    if len(present) <= NAMED_CLASSES:
        names, columns = list(classes[present]), 3 * len(variants) - 1
        figure.legend(
            dots, names, loc="outside lower center", ncols=columns, frameon=False, handletextpad=0
        )
    figure.suptitle("t-SNE of the frozen encoder's features")
    return save_figure(figure, path)
