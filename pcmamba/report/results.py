"""What `classify` shows in the terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pcmamba.inference.classifier import Classifier
from pcmamba.inference.result import Result
from pcmamba.report import console
from pcmamba.report.console import plain

VERDICTS = {
    "confident": "a clear answer, for a piece like the training pieces",
    "unsure": "check it by eye",
    "unfamiliar": "unlike what the model knows, so ignore the label",
}
UNCALIBRATED = (
    "This model has not been calibrated, so it gives no verdicts and may be overconfident."
)
CLASSES_NAMED = 8


def describe_model(classifier: Classifier) -> str:
    card, names = classifier.card, classifier.classes
    source = "the bundled model" if classifier.is_bundled else classifier.path
    kinds = "categories" if card.task == "parts" else "classes"
    known = ", ".join(names) if len(names) <= CLASSES_NAMED else f"{len(names)} {kinds}"
    up = "" if card.handling.frame == "principal" else f"; {card.handling.up} is up"
    return plain(f"{source} ({card.name}: {known}{up})")


def gather(results: Iterable[Result]) -> list[Result]:
    """Run through `results`, naming each fault as it comes."""
    gathered = []
    for result in results:
        if result.error:
            console.fail(plain(result.error))
        elif result.dropped:
            console.notice(
                f"{plain(result.file)}: left out {result.dropped:,} of its points, as their "
                "coordinates are not finite."
            )
        gathered.append(result)
    return gathered


def show_classes(results: Sequence[Result]) -> None:
    rows = [
        (
            result.file,
            result.label or "-",
            "failed" if result.error else result.verdict or "-",
            console.percent(result.confidence),
            "".join(f"{name} {console.percent(p):>6}" for name, p in result.ranking[1:2]),
        )
        for result in results
    ]
    console.print_table(["file", "label", "verdict", "confidence", "next"], rows, text_columns=3)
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
