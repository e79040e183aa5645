"""The terminal: results on stdout; notices, progress and errors on stderr."""

import json
import logging
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from pcmamba import progress

if TYPE_CHECKING:
    from rich.progress import Progress


class _Messages(Console):
    def on_broken_pipe(self) -> None:
        """Work goes on when nobody reads its notices any more, as after `2>&1 | head`."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())  # for the flush at exit


# No markup or emoji codes: a file called `[red].ply` stays text.
out = Console(markup=False, emoji=False, highlight=False)
err = _Messages(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
LOGGED_PROGRESS_SECONDS = 30
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
FILE_COLUMNS = 200  # a table in a file need not fold to 80


def plain(text: str | None) -> str:
    """A name with its control characters and undecodable bytes spelt out."""
    return UNPRINTABLE.sub(lambda sign: ascii(sign[0])[1:-1], text or "")


def as_json(document: Any) -> str:
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def print_json(document: Any) -> None:
    out.file.write(as_json(document))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", text_columns: int = 1
) -> None:
    """The first `text_columns` columns align left, and the figures after them right."""
    table = Table(title=title or None, title_justify="left", box=box.SIMPLE_HEAD)
    for place, column in enumerate(columns):
        table.add_column(
            plain(column), justify="left" if place < text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(plain(str(cell)) for cell in row))
    out.print(table)


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f} %"


def notice(message: str, style: str | None = None) -> None:
    err.print("\n".join(map(plain, message.split("\n"))), style=style)


def fail(message: str) -> None:
    notice(f"Error: {message}", "red")


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage(), "yellow" if record.levelno > logging.INFO else None)


def show_notices_and_progress() -> None:
    if not out.is_terminal:
        out.width = max(out.width, FILE_COLUMNS)
    progress.log.handlers = [_Notices()]
    progress.log.setLevel(logging.INFO)
    progress.log.propagate = False
    progress.show_with(_with_bar if err.is_terminal else _with_lines)


@cache
def _bars() -> Progress:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=err, transient=True, redirect_stdout=False)


def _with_bar(items: Iterable[Any], description: str, total: int) -> Iterator[Any]:
    bars = _bars()
    bars.start()
    task = bars.add_task(description, total=total)
    try:
        for item in items:
            yield item
            bars.advance(task)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


def _with_lines(items: Iterable[Any], description: str, total: int) -> Iterator[Any]:
    """Progress for a log file, where a bar cannot redraw itself."""
    start = shown = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if done == 1:  # the first item pays for imports and compilation
            start = shown = now
        elif now - shown > LOGGED_PROGRESS_SECONDS:
            shown = now
            left = progress.duration((now - start) / (done - 1) * (total - done))
            notice(f"{description}: {done}/{total}, {left} left")
