"""What `pcm eval` prints and writes."""

from pathlib import Path

from pcmamba.evaluation.classes import Evaluation
from pcmamba.evaluation.intervals import Interval
from pcmamba.evaluation.parts import PartEvaluation
from pcmamba.evaluation.probes import ProbeEvaluation
from pcmamba.evaluation.setup import Scored, Setup
from pcmamba.report import console
from pcmamba.report.console import percent
from pcmamba.report.evaluation_pictures import draw_confusion, draw_parts, draw_predictions
from pcmamba.report.folders import as_csv, new_folder, write_json
from pcmamba.runs import run_of
from pcmamba.storage import write_text

MOST_CLASSES_PRINTED = 8  # a larger confusion matrix is only drawn
FEW_STATUES = 8  # resampling fewer says little about how statues differ


def results_folder(source: str, result: Scored) -> Path:
    """Within the run, where the same evaluation replaces itself; else a new one in ./runs."""
    name = f"eval-{Path(result.data).name}-{result.split}"
    return run.path / name if (run := run_of(source)) else new_folder(name)


def heading(source: str, result: Scored) -> str:
    statues = f", statues {result.statues:,}" if result.statues else ""
    left_out = f", left out {result.left_out:,}" if result.left_out else ""
    overlap = f", overlapping {result.overlap:,}" if result.overlap else ""
    return (
        f"{source} on {Path(result.data).name} ({result.split}): "
        f"samples {result.samples:,}{statues}{left_out}{overlap}"
    )


def write_evaluation(
    setup: Setup, result: Evaluation | PartEvaluation | ProbeEvaluation
) -> list[Path]:
    folder, document = results_folder(setup.source, result), result.model_dump(mode="json")
    points = setup.subset.prepared.points
    written = [write_json(folder / "eval.json", document)]
    if isinstance(result, ProbeEvaluation):
        return written
    written.append(_write_predictions(result, folder / "predictions.csv"))
    if isinstance(result, PartEvaluation):
        return written + draw_parts(result, points, folder)
    if result.voted:  # under a name of its own too, which a plain evaluation leaves alone
        written.append(write_json(folder / f"eval-{result.voted.votes}-votes.json", document))
    return [*written, draw_confusion(result, folder), draw_predictions(result, points, folder)]


def _write_predictions(result: Evaluation | PartEvaluation, path: Path) -> Path:
    if isinstance(result, Evaluation):
        rows = [each.model_dump() for each in result.predictions]
    else:
        rows = [each.model_dump(exclude={"truth", "predicted"}) for each in result.shapes]
    write_text(path, as_csv(rows), "utf-8-sig")  # the mark is for Excel
    return path


def show_evaluation(
    source: str, result: Evaluation | PartEvaluation | ProbeEvaluation, as_json: bool
) -> None:
    if as_json:
        console.print_json(result.model_dump(mode="json"))
        return
    if isinstance(result, ProbeEvaluation):
        _print_probes(source, result)
        return
    if isinstance(result, Evaluation):
        _print_classes(result)
    else:
        rows = [(name, s.samples, percent(s.miou)) for name, s in result.per_class.items()]
        console.print_table(["category", "shapes", "mIoU"], rows)
    _print_scores(source, result)


def _between(interval: Interval | None) -> str:
    return f"{100 * interval[0]:.1f} to {percent(interval[1])}" if interval else "-"


def _print_probes(source: str, result: ProbeEvaluation) -> None:
    probes = {"linear": result.linear, "nearest neighbours": result.nearest_neighbours}
    console.out.print(heading(source, result), soft_wrap=True)
    console.print_table(
        ["probe", "overall accuracy", "95 % interval", "mean class accuracy"],
        [
            (
                name,
                percent(s.overall_accuracy),
                _between(s.intervals["overall_accuracy"]),
                percent(s.mean_class_accuracy),
            )
            for name, s in probes.items()
        ],
    )


def _print_scores(source: str, result: Evaluation | PartEvaluation) -> None:
    """Last, so that it is what stays on the screen."""
    voted = result.voted if isinstance(result, Evaluation) else None
    rows = [
        [name.replace("_", " ").replace("miou", "mIoU"), percent(getattr(result, name))]
        + [_between(interval)]
        + ([percent(getattr(voted, name))] if voted else [])
        for name, interval in result.intervals.items()
    ]
    console.out.print(heading(source, result), soft_wrap=True)
    columns = ["", "score", "95 % interval", *([f"{voted.votes} votes"] if voted else [])]
    console.print_table(columns, rows)
    if result.statues and result.statues < FEW_STATUES:
        console.notice("These are so few statues that others may score outside the intervals.")


def _print_classes(result: Evaluation) -> None:
    console.print_table(
        ["class", "samples", "correct", "recall", "95 % interval"],
        [
            (name, s.samples, s.correct, percent(s.recall), _between(s.interval))
            for name, s in result.per_class.items()
        ],
    )
    if len(result.classes) <= MOST_CLASSES_PRINTED:
        console.print_table(
            ["true \\ predicted", *result.classes],
            [(name, *counts) for name, counts in zip(result.classes, result.confusion)],
        )
    if result.by_tags:
        tags = list(dict.fromkeys(tag for score in result.by_tags[::-1] for tag in score.tags))
        console.print_table(
            [*tags, "samples", "overall", "mean class"],
            [
                [s.tags.get(tag, "any") for tag in tags]
                + [s.samples, percent(s.overall_accuracy), percent(s.mean_class_accuracy)]
                for s in result.by_tags
            ],
            text_columns=len(tags),
        )
    if result.mistakes:
        console.print_table(
            ["worst mistakes", "true", "predicted", "verdict", "confidence"],
            [
                (m.id, m.label, m.predicted, m.verdict or "-", percent(m.confidence))
                for m in result.mistakes
            ],
            text_columns=4,
        )
    if result.verdicts:
        console.print_table(
            ["verdict", "samples", "share", "accuracy"],
            [
                (verdict, s.samples, percent(s.share), percent(s.accuracy))
                for verdict, s in result.verdicts.items()
            ],
        )
