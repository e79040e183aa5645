"""How library code reports without printing: notices go to `log`, loops through `track`."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

Display = Callable[[Iterable[Any], str, int], Iterable[Any]]

log = logging.getLogger("pcmamba")
_display: Display | None = None


def show_with(display: Display | None) -> None:
    """Send every later `track` loop through `display(items, description, total)`."""
    global _display
    _display = display


def track[T](items: Iterable[T], description: str, total: int) -> Iterable[T]:
    """Yield `items`, with progress and the time left where a display is set."""
    return _display(items, description, total) if _display else items


def duration(seconds: float) -> str:
    return str(timedelta(seconds=math.ceil(seconds)))


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back ordinary notices, for a run that is one of many."""
    level = log.level
    log.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)
