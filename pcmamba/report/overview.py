"""What `pcm runs` prints."""

from collections.abc import Mapping, Sequence

from pcmamba.overview import Overview, RunSummary
from pcmamba.report import console
from pcmamba.report.training import figure_of

_HEADLINES = ("overall_accuracy", "instance_miou", "shot", "val_loss", "loss")  # the best first


def show_list(overview: Overview) -> None:
    if overview.sets:
        console.print_table(
            ["set", "kind", "classes", "points", "train", "val", "test"],
            [(s.name, s.kind, s.classes, s.points, *s.samples.values()) for s in overview.sets],
            text_columns=2,
        )
    if overview.runs:
        console.print_table(
            ["run", "model", "data", "epochs", "score", ""],
            [(r.run, r.model, r.data, _progress(r), *_headline(r.scores)) for r in overview.runs],
            text_columns=5,
        )


def show_differences(overview: Overview) -> None:
    """One run has nothing to differ from, so all its settings are shown."""
    runs = overview.runs
    settings = overview.differences
    if len(runs) == 1:
        settings = {key: [value] for key, value in runs[0].settings.items()}
    rows: list[Sequence[object]] = [("epochs done", *map(_progress, runs))]
    rows += [(key, *("-" if v is None else v for v in each)) for key, each in settings.items()]
    for name in dict.fromkeys(name for run in runs for name in run.scores):
        cells = (figure_of(name, r.scores[name]) if name in r.scores else "-" for r in runs)
        rows.append((name.replace("_", " "), *cells))
    console.print_table(["", *(run.run for run in runs)], rows)


def _progress(run: RunSummary) -> str:
    if run.finished:
        return str(run.epochs_done)
    if run.settings.get("minutes"):
        return f"{run.epochs_done} so far"
    return f"{run.epochs_done} of {run.settings.get('epochs')}"


def _headline(scores: Mapping[str, float]) -> tuple[str, str]:
    for ending in _HEADLINES:
        for name in scores:
            if name.endswith(ending):
                return name.replace("_", " "), figure_of(name, scores[name])
    return "-", ""
