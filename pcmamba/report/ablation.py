"""What `ablate` shows: the table, in the terminal and as Markdown and CSV, and its plot."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.ablation.results import Ablation, Comparison, VariantScore
from pcmamba.ablation.study import StudySummary
from pcmamba.progress import duration
from pcmamba.report import console
from pcmamba.report.analyses import draw_analyses
from pcmamba.report.folders import as_csv, write_json
from pcmamba.report.latex import latex_table
from pcmamba.report.lettering import plain_lettering
from pcmamba.report.plots import panels, save_figure
from pcmamba.storage import write_text

Table = tuple[list[str], list[list[str]]]
METRICS = {
    "overall_accuracy": ("accuracy", "class mean"),
    "instance_miou": ("instance mIoU", "class mIoU"),
}
SHORT_METRICS = {
    "overall_accuracy": ("OA", "mAcc"),
    "instance_miou": ("instance mIoU", "class mIoU"),
}
MEASURES = {
    "silhouette": "silhouette ↑",
    "davies_bouldin": "Davies-Bouldin ↓",
    "inter_intra_ratio": "inter/intra ↑",
}


def show_studies(studies: Sequence[StudySummary], as_json: bool) -> None:
    if as_json:
        console.print_json([each.model_dump() for each in studies])
        return
    rows = [(s.study, s.about, len(s.variants)) for s in studies]
    console.print_table(["study", "about", "variants"], rows, text_columns=2)


def show_costs(result: Ablation) -> None:
    rows: list[Sequence[object]] = []
    for cost in result.costs:
        time = "finished" if cost.finished else duration(cost.estimated_seconds)
        rows.append((cost.label, cost.data, cost.epochs or "-", time))
    rows.append(("in all", "", "", duration(result.estimated_seconds)))
    console.out.print(_title(result))
    console.print_table(["run", "data", "epochs", "estimated time"], rows, text_columns=2)


def show_scores(result: Ablation) -> None:
    console.out.print(_title(result))
    for table in _tables(result):
        console.print_table(*table)
    for note in _notes(result):
        console.out.print(note)


def write_report(result: Ablation) -> list[Path]:
    assert result.folder is not None
    folder = Path(result.folder)
    write_text(markdown := folder / "results.md", _markdown(result))
    write_text(sheet := folder / "results.csv", _csv(result), "utf-8-sig")  # the mark is for Excel
    write_text(latex := folder / "results.tex", _latex([result]))
    plot = _draw_scores(result, folder / "results.png")
    return [folder / "results.json", markdown, sheet, latex, plot, *draw_analyses(folder)]


def write_comparison(comparison: Comparison) -> list[Path]:
    assert comparison.folder is not None
    folder, table = Path(comparison.folder), joint_table(comparison.results)
    write_text(markdown := folder / "results.md", _markdown_table(*table) + "\n")
    write_text(latex := folder / "results.tex", _latex(comparison.results))
    return [
        write_json(folder / "results.json", comparison.model_dump(mode="json")),
        markdown,
        latex,
    ]


def joint_table(results: Sequence[Ablation]) -> Table:
    """As papers print it: a row for each variant, its scores on each set, then its size."""
    by_name = [{row.variant: row for row in result.rows} for result in results]
    firsts = {
        name: next(rows[name] for rows in by_name if name in rows)
        for each in by_name
        for name in each
    }
    columns = {"variant": list(firsts)}
    for place, (result, rows) in enumerate(zip(results, by_name)):
        label = f"{result.data} " if len(results) > 1 else ""
        if any(earlier.data == result.data for earlier in results[:place]):
            label += f"({place + 1}) "
        own, (overall, by_class) = [rows.get(name) for name in firsts], SHORT_METRICS[result.metric]
        columns[f"{label}{overall} (%)"] = [_score(row) if row else "" for row in own]
        columns[f"{label}{by_class} (%)"] = [_class_score(row) if row else "" for row in own]
    return _filled(columns | _sizes(list(firsts.values())))


def _latex(results: Sequence[Ablation]) -> str:
    sizes = " Sizes are those on the first set." if len(results) > 1 else ""
    caption = f"{'; '.join(map(_title, results))}. Mean ± standard deviation.{sizes}"
    return latex_table(*joint_table(results), caption)


def _sizes(rows: Sequence[VariantScore]) -> dict[str, list[str]]:
    def figure(count: int | None, unit: float) -> str:
        return (
            ""
            if count is None
            else np.format_float_positional(count / unit, 3, fractional=False, trim="-")
        )

    return {
        "parameters (M)": [figure(row.parameters, 1e6) for row in rows],
        "GMAC": [figure(row.macs, 1e9) for row in rows],
    }


def _filled(columns: dict[str, list[str]]) -> Table:
    """Without the empty columns."""
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    return list(filled), [[cell or "-" for cell in row] for row in zip(*filled.values())]


def _title(result: Ablation) -> str:
    model = f"{result.model} on " if result.model else ""
    seeds = f"{result.seeds} seeds" if result.seeds > 1 else "1 seed"
    return f"{result.study}: {model}{result.data}, {result.split} split, {seeds}"


def _notes(result: Ablation) -> list[str]:
    notes = [result.about, *result.notes]
    if result.changes:
        notes.append(f"Changed: {', '.join(result.changes)}.")
    if any(row.paper is not None for row in result.rows):
        notes.append(
            f"The paper's figures are for its full-size model and recipe, on {result.preset}."
        )
    if any(len(row.scores) == 1 for row in result.rows):
        notes.append("One seed gives no deviation: a difference between rows may be noise.")
    return [*filter(None, notes), *(f"{r.variant}: {r.error}" for r in result.rows if r.error)]


def _per_cent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.2f}"


def _published(fraction: float | None) -> str:
    return _per_cent(fraction).removesuffix("0")


def _score(row: VariantScore) -> str:
    spread = f" ± {_per_cent(row.std)}" if len(row.scores) > 1 else ""
    failure = " (a run failed)" if row.error else ""
    return _per_cent(row.mean) + spread + failure


def _class_score(row: VariantScore) -> str:
    spread = f" ± {_per_cent(row.class_std)}" if len(row.scores) > 1 else ""
    return "" if row.class_mean is None else _per_cent(row.class_mean) + spread


def _tables(result: Ablation) -> list[Table]:
    rows, (metric, class_metric) = result.rows, METRICS[result.metric]
    columns = {
        "variant": [row.variant for row in rows],
        f"{metric} %": [_score(row) for row in rows],
        f"paper ({result.preset})": [_published(row.paper) for row in rows],
        f"{class_metric} %": [_per_cent(row.class_mean) for row in rows],
        f"paper's {class_metric}": [_published(row.paper_class_mean) for row in rows],
        **{
            title: [f"{row.measures[key]:.3f}" if row.measures else "" for row in rows]
            for key, title in MEASURES.items()
        },
        **_sizes(rows),
        "training": [duration(row.seconds) if row.seconds else "" for row in rows],
    }
    tables = [_filled(columns)]
    if result.findings:
        found = [
            [each.name, f"{each.value:.3g}", "-" if each.paper is None else f"{each.paper:g}"]
            for each in result.findings
        ]
        tables.append((["first variant and seed", "measured", f"paper ({result.preset})"], found))
    return tables


def _markdown(result: Ablation) -> str:
    tables = [_markdown_table(*table) for table in _tables(result)]
    return "\n\n".join([f"# {_title(result)}", *tables, *_notes(result)]) + "\n"


def _markdown_table(columns: list[str], rows: list[list[str]]) -> str:
    lines = [columns, ["---", *["--:"] * (len(columns) - 1)], *rows]
    escaped = ([re.sub(r"([|<\[])", r"\\\1", cell) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def _csv(result: Ablation) -> str:
    """Scores are fractions, as in the JSON."""
    rows: list[dict[str, Any]] = [
        row.model_dump(exclude={"measures"})
        | {"scores": " ".join(map(str, row.scores)), "runs": "; ".join(row.runs), **row.measures}
        for row in result.rows
    ]
    return as_csv(rows)


@plain_lettering()
def _draw_scores(result: Ablation, path: Path) -> Path:
    """The paper's figures get their own axis: their gaps would vanish on a small model's scale."""
    rows, metric = result.rows, METRICS[result.metric][0]
    published = any(row.paper is not None for row in rows)
    figure, axes = panels(1, 2 if published else 1, 4.5 if published else 7, 1.4 + 0.34 * len(rows))
    ours, papers = axes[0, 0], axes[0, -1]
    for place, row in enumerate(rows):
        if row.mean is not None and row.std is not None:
            seeds = [100 * score for score in row.scores]
            ours.plot(seeds, [place] * len(seeds), "|", color="0.5", markersize=12)
            ours.errorbar(100 * row.mean, place, xerr=100 * row.std, fmt="o", color="C0")
        if row.paper is not None:
            papers.plot(100 * row.paper, place, "D", color="C1")
    papers.set_title(f"the paper's, on {result.preset}")
    ours.set_title("measured: mean ± deviation, and each run")
    for axis in axes[0]:
        names = [row.variant if axis is ours else "" for row in rows]
        axis.set_yticks(range(len(rows)), names)
        axis.set(xlabel=f"{metric} (%)", ylim=(len(rows) - 0.5, -0.5))
        axis.grid(alpha=0.3)
    figure.suptitle(_title(result))
    return save_figure(figure, path)
