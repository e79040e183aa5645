"""What `finetune` and `pretrain` show: scores, curves and reconstructions."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.ticker import MaxNLocator

from pcmamba.datasets.prepared import open_set
from pcmamba.models.file import load_model
from pcmamba.progress import duration
from pcmamba.report import console
from pcmamba.report.plots import panels, save_figure
from pcmamba.report.render import render
from pcmamba.runs import Run
from pcmamba.training.trainer import Trained

SHAPES_SHOWN = 5
GREY, ORANGE = (170, 175, 185), (235, 130, 50)


def show_trained(trained: Trained, as_json: bool, *pictures: Path) -> None:
    run = Run(trained.run)
    if as_json:
        console.print_json(trained.model_dump(mode="json"))
    elif trained.model is None:
        rows = [
            (
                name.replace("_", " "),
                len(s["scores"]),
                f"{100 * s['mean']:.1f} ± {100 * s['std']:.1f} %",
            )
            for name, s in trained.metrics.items()
            if isinstance(s, dict)
        ]
        console.print_table(["task", f"{trained.metrics['folds']} folds", "accuracy"], rows)
    else:
        kept = [(name.replace("_", " "), _figure(name, v)) for name, v in trained.metrics.items()]
        console.print_table(["kept model", ""], kept)
    written = [trained.model, draw_curves(run), *pictures] if trained.model else [run.path]
    console.notice(
        f"Trained for {duration(trained.seconds)}. Wrote {', '.join(map(str, written))}."
    )


def _figure(name: str, value: float) -> str:
    return f"{value:.4g}" if "loss" in name or "epoch" in name else console.percent(value)


def draw_curves(run: Run) -> Path:
    history = run.history
    names = [name for name in history[0] if name != "epoch"]
    losses = [name for name in names if "loss" in name]
    groups = [group for group in (losses, [n for n in names if n not in losses]) if group]
    figure, axes = panels(1, len(groups), width=5.5)
    for axis, group in zip(axes[0], groups):
        for name in group:
            curve = [row["epoch"] for row in history], [row[name] for row in history]
            axis.plot(
                *curve, marker="." if len(history) < 40 else None, label=name.replace("_", " ")
            )
        axis.set_xlabel("epoch")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axis.grid(alpha=0.3)
        axis.legend()
    if history[0]["loss"] > 5 * history[-1]["loss"]:
        axes[0, 0].set_yscale("log")
    return save_figure(figure, run.path / "curves.png")


@torch.inference_mode()
def draw_reconstructions(folder: Path) -> Path:
    """A row for each shape: the input, then what is visible and what is rebuilt at each ratio."""
    plan, stored = Run(folder).plan, load_model(folder)
    assert plan is not None
    prepared, ratios = open_set(plan.data_path), plan.settings.masks
    rows = prepared.rows("val") if len(prepared.rows("val")) else prepared.rows("train")
    rows = rows[:: -(-len(rows) // SHAPES_SHOWN)]
    clouds = torch.from_numpy(prepared.points[rows, : plan.settings.points])
    torch.manual_seed(0)
    tokens, branches = stored.network(clouds, ratios)

    figure, axes = panels(len(rows), 1 + len(ratios), 2.4, 2.4)
    for row, (cloud, centres) in enumerate(zip(clouds, tokens.centres[:, :, None])):
        axes[row, 0].imshow(render(cloud.numpy(), np.tile(GREY, (len(cloud), 1))))
        for axis, branch in zip(axes[row, 1:], branches):
            visible = (centres + tokens.offsets[row])[branch.visible[row]].flatten(0, 1)
            rebuilt = (centres[branch.masked[row]] + branch.predicted[row]).flatten(0, 1)
            colours = np.repeat([GREY, ORANGE], [len(visible), len(rebuilt)], 0)
            axis.imshow(render(torch.cat((visible, rebuilt)).numpy(), colours))
    for axis, title in zip(axes[0], ["input", *(f"{ratio:.0%} rebuilt" for ratio in ratios)]):
        axis.set_title(title)
    for axis in axes.flat:
        axis.set_axis_off()
    return save_figure(figure, folder / "reconstructions.png")
