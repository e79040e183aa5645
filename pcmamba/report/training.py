"""What `finetune` and `pretrain` show: scores, curves and reconstructions."""

import math
from pathlib import Path

import numpy as np
import torch
import yaml
from matplotlib.ticker import MaxNLocator

from pcmamba import ops
from pcmamba.evaluation.calibration import PRECISION
from pcmamba.evaluation.subset import Subset
from pcmamba.isolation import seed_torch
from pcmamba.models.calibration import Calibration
from pcmamba.models.file import load_model
from pcmamba.report import console
from pcmamba.report.plots import draw_cloud, panels, save_figure
from pcmamba.runs import Run
from pcmamba.training.trainer import Trained

AXES = {"lr": "learning rate", "gradient_norm": "gradient norm"}
SHAPES_SHOWN = 5
GREY, ORANGE = (130, 138, 152), (235, 130, 50)


def show_trained(trained: Trained, as_json: bool) -> None:
    if trained.resolved and as_json:
        console.print_json(trained.resolved)
    elif trained.resolved:
        console.out.file.write(
            yaml.safe_dump(trained.resolved, sort_keys=False, default_flow_style=None)
        )
    elif as_json:
        console.print_json(trained.model_dump(mode="json"))
    elif trained.episodes:
        rows = [
            (
                size.replace("_", " "),
                len(s["scores"]),
                f"{100 * s['mean']:.1f} ± {100 * s['std']:.1f} %",
            )
            for size, s in trained.episodes.items()
        ]
        console.print_table(["task", f"{trained.metrics['folds']} folds", "accuracy"], rows)
    else:
        kept = [(name.replace("_", " "), figure_of(name, v)) for name, v in trained.metrics.items()]
        console.print_table(["kept model", ""], kept)
    if trained.calibration:
        console.notice(_about_verdicts(trained.calibration))


def _about_verdicts(calibration: Calibration) -> str:
    if calibration.confident_from is None:
        return (
            f"No answer will be `confident`: the {calibration.samples:,} validation samples do not "
            f"show that {PRECISION:.0%} would be right. Check the labels, or add samples."
        )
    return (
        f"`confident` on {calibration.confident:,} of {calibration.samples:,} validation samples, "
        f"and right on {console.percent(calibration.precision)} of those."
    )


def figure_of(name: str, value: float) -> str:
    return f"{value:.4g}" if "loss" in name or "epoch" in name else console.percent(value)


def draw_curves(run: Run) -> Path:
    history = run.history
    names = [name for name in history[-1] if name != "epoch"]
    epochs, marker = [row["epoch"] for row in history], "." if len(history) < 40 else None
    groups: dict[str, list[str]] = {"loss": [], "score": []}
    for name in names:
        groups.setdefault(AXES.get(name, "loss" if "loss" in name else "score"), []).append(name)
    groups = {meaning: group for meaning, group in groups.items() if group}
    figure, axes = panels(1, len(groups), width=4)
    for axis, (meaning, group) in zip(axes[0], groups.items()):
        for name in group:
            values = [row.get(name, math.nan) for row in history]
            axis.plot(epochs, values, marker=marker, label=name.replace("_", " "))
        axis.set(xlabel="epoch", ylabel=meaning)
        axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axis.grid(alpha=0.3)
        if meaning not in AXES.values():
            axis.legend()
    if history[0]["loss"] > 5 * history[-1]["loss"]:
        axes[0, 0].set_yscale("log")
    return save_figure(figure, run.path / "curves.png")


@torch.inference_mode()
def draw_reconstructions(run: Run, shapes: Subset, ratios: list[float]) -> Path:
    """A row for each shape: the input, then what is visible and what is rebuilt at each ratio."""
    stored = load_model(run.path)
    shown = shapes[:: math.ceil(len(shapes) / SHAPES_SHOWN)]
    clouds = torch.from_numpy(shown.model_inputs(stored.card))
    seed_torch(0, clouds.device)
    with ops.use_backend("reference"):  # on the CPU, whatever the run was on
        tokens, branches = stored.network(clouds, ratios)

    figure, axes = panels(len(shown), 1 + len(ratios), 2.4, 2.4)
    for row, (cloud, centres) in enumerate(zip(clouds, tokens.centres[:, :, None])):
        draw_cloud(axes[row, 0], cloud[:, :3].numpy(), GREY)
        for axis, branch in zip(axes[row, 1:], branches):
            visible = (centres + tokens.offsets[row])[branch.visible[row]].flatten(0, 1)
            rebuilt = (centres[branch.masked[row]] + branch.predicted[row]).flatten(0, 1)
            colours = np.repeat([GREY, ORANGE], [len(visible), len(rebuilt)], 0)
            draw_cloud(axis, torch.cat((visible, rebuilt)).numpy(), colours)
    for axis, title in zip(axes[0], ["input", *(f"{ratio:.0%} rebuilt" for ratio in ratios)]):
        axis.set_title(title)
    for axis in axes.flat:
        axis.set_axis_off()
    return save_figure(figure, run.path / "reconstructions.png")
