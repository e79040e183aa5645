"""What `pcm profile` prints and writes."""

from collections import defaultdict
from pathlib import Path

from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from pcmamba.profiling.costs import POINTS_PER_TOKEN, Cost
from pcmamba.report import console
from pcmamba.report.folders import new_folder, write_json
from pcmamba.report.lettering import plain_lettering
from pcmamba.report.plots import panels, save_figure

PLOTTED = {
    "seconds": ("milliseconds a batch", 1e-3),
    "peak_bytes": ("peak memory, MB", 1e6),
    "macs": ("GMAC a cloud", 1e9),
}
STYLES = {"total": "o-", "backbone": "s--", "lmga": "^:"}  # the other parts are only tabulated


def write_profile(rows: list[Cost]) -> list[Path]:
    folder, document = new_folder("profile"), [row.model_dump(mode="json") for row in rows]
    return [write_json(folder / "profile.json", document), _draw(_by_model(rows), folder)]


def show_profile(rows: list[Cost], as_json: bool) -> None:
    if as_json:
        console.print_json([row.model_dump(mode="json") for row in rows])
        return
    for model, own in _by_model(rows).items():
        _print_table(model, own)
    console.notice(
        f"A cloud has {POINTS_PER_TOKEN} points a token. GMAC counts one cloud's matrix "
        "products and convolutions as we compute them, and `as written` without our exact "
        "shortcuts, as papers count; the scans stand apart. Time and memory are measured for "
        "one batch; memory leaves out the weights."
    )


def _by_model(rows: list[Cost]) -> dict[str, list[Cost]]:
    models: defaultdict[str, list[Cost]] = defaultdict(list)
    for row in rows:
        models[row.model].append(row)
    return models


def _print_table(model: str, rows: list[Cost]) -> None:
    console.print_table(
        ["tokens", "part", "weights", "GMAC", "as written", "scan", "ms", "clouds/s", "peak MB"],
        [
            (
                row.tokens if row.part == "total" else "",
                row.part,
                f"{row.parameters / 1e6:.2f} M",
                f"{row.macs / 1e9:.3f}",
                f"{row.written_macs / 1e9:.3f}",
                f"{row.scan_macs / 1e9:.3f}" if row.scan_macs else "-",
                f"{row.seconds * 1e3:.1f}",
                f"{row.clouds_per_second:.{2 if row.clouds_per_second < 100 else 0}f}",
                f"{row.peak_bytes / 1e6:.1f}",
            )
            for row in rows
        ],
        title=f"{model}: {rows[0].parameters:,} parameters",
        text_columns=2,
    )


@plain_lettering()
def _draw(models: dict[str, list[Cost]], folder: Path) -> Path:
    figure, (axes,) = panels(1, len(PLOTTED), height=4.2)
    sizes = sorted({row.tokens for rows in models.values() for row in rows})
    for axis, (field, (meaning, unit)) in zip(axes, PLOTTED.items()):
        for number, (model, rows) in enumerate(models.items()):
            beneath = {"markersize": 4 + 4 / (1 + 3 * number)}  # shows where two curves coincide
            for part, style in STYLES.items():
                if curve := {r.tokens: getattr(r, field) / unit for r in rows if r.part == part}:
                    look = {"color": f"C{number}", "label": f"{model} {part}"}
                    axis.loglog(curve.keys(), curve.values(), style, **look, **beneath)
        axis.set(xlabel="tokens", ylabel=meaning)
        axis.set_xticks(sizes, map(str, sizes))
        axis.set_xticks([], minor=True)
        axis.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.yaxis.set_minor_formatter(NullFormatter())
        axis.grid(alpha=0.3)
    legend = axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=6, frameon=False)
    return save_figure(figure, folder / "profile.png")
