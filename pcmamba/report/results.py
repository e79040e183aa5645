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
ONE_TABLE_FROM = 125  # columns of the terminal


def describe_model(classifier: Classifier) -> str:
    card, names = classifier.card, classifier.classes
    source = "the bundled model" if classifier.is_bundled else classifier.path
    kinds = "categories" if card.task == "parts" else "classes"
    known = ", ".join(names) if len(names) <= CLASSES_NAMED else f"{len(names)} {kinds}"
    up = "" if card.handling.frame == "principal" else f"; {card.handling.up} is up"
    return plain(f"{source} ({card.name}: {known}{up})")


def tell(result: Result) -> None:
    """Name a fault as it comes, and what was set aside."""
    if result.error:
        console.fail(plain(result.error))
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
    sizes = [[result.name, *(size(result[name]) for name in SIZES)] for result in results]
    if console.out.width >= ONE_TABLE_FROM:
        rows = [answer + cells[1:] for answer, cells in zip(answers, sizes)]
        console.print_table(["file", *columns, *SIZES], rows, text_columns=3)
    else:
        console.print_table(["file", *SIZES], sizes)
        console.print_table(["file", *columns], answers, text_columns=3)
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
