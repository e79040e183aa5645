"""What `classify` shows in the terminal."""

from collections import Counter
from collections.abc import Sequence

from pcmamba.inference.classifier import Classifier
from pcmamba.inference.result import Result
from pcmamba.report import console
from pcmamba.report.console import plain
from pcmamba.report.spreadsheet import SIZES

VERDICTS = {
    "confident": "a clear answer, for a piece like the training pieces",
    "unsure": "check it by eye",
    "unfamiliar": "unlike what the model knows, so it gets no label",
}
UNCALIBRATED = (
    "This model has not been calibrated, so it gives no verdicts and may be overconfident."
)
CLASSES_NAMED = 8
REASONS_SHOWN = 10  # of a longer list, the CSV and the sheet give them
MOST_ROWS = 100  # files; a longer job prints a summary
ONE_TABLE_FROM = 125  # columns of the terminal


def describe_model(classifier: Classifier) -> str:
    card, names = classifier.card, classifier.classes
    source = "the bundled model" if classifier.is_bundled else classifier.path
    kinds = "categories" if card.task == "parts" else "classes"
    known = ", ".join(names) if len(names) <= CLASSES_NAMED else f"{len(names)} {kinds}"
    up = "" if card.handling.frame == "principal" else f"; {card.handling.up} is up"
    return plain(f"{source} ({card.name}: {known}{up})")


def tell_fault(result: Result) -> None:
    if result.error:
        console.fail(plain(result.error))


def tell(result: Result) -> None:
    """Name a fault as it comes, and what was set aside."""
    tell_fault(result)
    if result.piece != 1:
        return
    if result.dropped:
        console.notice(
            f"{plain(result.file)}: left out {result.dropped:,} of its points, as their "
            "coordinates are not finite."
        )
    if result.removed:
        console.notice(f"{plain(result.file)}: set aside {', '.join(result.removed)}.")


def size(value: float | None) -> str:
    """Three significant digits, without an exponent."""
    if value is None:
        return "-"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:.8f}".rstrip("0").rstrip(".")


def _answer_cells(result: Result) -> list[str]:
    verdict = "failed" if result.error else result.verdict or "-"
    if not result.answer:
        return ["-", verdict, "-", ""]
    runner_up = "".join(f"{name} {console.percent(p):>6}" for name, p in result.ranking[1:2])
    return [result.answer, verdict, console.percent(result.confidence), runner_up]


def show_classes(results: Sequence[Result]) -> None:
    columns = ["label", "verdict", "confidence", "next"]
    answers = [[result.name, *_answer_cells(result)] for result in results]
    if compares := any(result.your_label for result in results):
        columns.insert(0, "yours")
        for cells, result in zip(answers, results):
            cells.insert(1, result.your_label or "-")
    text_columns = 4 if compares else 3
    sizes = [[result.name, *(size(result[name]) for name in SIZES)] for result in results]
    if console.out.width >= ONE_TABLE_FROM:
        rows = [answer + cells[1:] for answer, cells in zip(answers, sizes)]
        console.print_table(["file", *columns, *SIZES], rows, text_columns=text_columns)
    else:
        console.print_table(["file", *SIZES], sizes)
        console.print_table(["file", *columns], answers, text_columns=text_columns)
    if len(results) == 1 and results[0].answer and results[0].shares:
        console.notice(f"Its surface: {results[0].surface}.")
    doubted = [result for result in results if result.verdict and result.reason]
    for result in doubted if len(doubted) <= REASONS_SHOWN else ():
        console.notice(f"{plain(result.name)}: {plain(result.reason)}.")
    verdicts: Counter[str | None] = Counter(
        result.verdict for result in results if not result.error
    )
    meanings = [
        f"{verdict}{f' ({verdicts[verdict]:,})' * (len(results) > 1)}: {meaning}"
        for verdict, meaning in VERDICTS.items()
        if verdicts[verdict]
    ]
    if verdicts:
        console.notice("; ".join(meanings) + "." if meanings else UNCALIBRATED)


def show_summary(results: Sequence[Result], classes: Sequence[str]) -> None:
    """How many pieces each class has."""
    pieces = [result for result in results if not result.error]
    counts = Counter((piece.answer, piece.verdict == "confident") for piece in pieces)
    rows = [
        (name, counts[name, True] + counts[name, False], counts[name, True], counts[name, False])
        for name in classes
    ]
    table = [[name, *map("{:,}".format, numbers)] for name, *numbers in rows]
    table.append(["(unfamiliar)", f"{counts[None, False]:,}", "-", "-"])
    console.print_table(["label", "pieces", "confident", "unsure"], table)
    if not any(piece.verdict for piece in pieces):
        console.notice(UNCALIBRATED)
    if cropped := len({piece.file for piece in pieces if piece.removed or piece.dropped}):
        console.notice(f"Set something aside in {cropped:,} files: see `removed` and `dropped`.")


def tell_agreement(results: Sequence[Result]) -> None:
    labelled = [result for result in results if result.your_label and not result.error]
    differing = [result for result in labelled if result.answer != result.your_label]
    console.notice(
        f"You have labelled {len(labelled):,} of these pieces, and the model agrees on "
        f"{len(labelled) - len(differing):,}."
    )
    for result in [each for each in differing if each.verdict == "confident"][:REASONS_SHOWN]:
        console.notice(
            plain(
                f"{result.name}: yours is {result.your_label}; the model is sure of {result.label}."
            )
        )


def show_parts(results: Sequence[Result]) -> None:
    parts: dict[str, int] = next((result["parts"] for result in results if not result.error), {})
    rows = [
        (result.file, "failed", *"-" * len(parts))
        if result.error
        else (result.file, result["output"], *map("{:,}".format, result["parts"].values()))
        for result in results
    ]
    columns = ["file", "labelled copy", *(f"part {part}" for part in parts)]
    console.print_table(columns, rows, text_columns=2)
