"""Timing and tables, for the CPU and GPU benchmarks."""

import os
import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def in_checkout(checkout: Path) -> dict[str, str]:
    """The environment of a process that imports pcmamba from there, with its sets in ./data."""
    if not (checkout / "pcmamba" / "__init__.py").is_file():
        raise SystemExit(f"{checkout}: not a checkout of pcmamba.")
    return os.environ | {"PYTHONPATH": str(checkout.resolve()), "PCM_DATA": "data"}


def median_ms(
    work: Callable[[], object],
    seconds: float = 1.0,
    wait: Callable[[], object] = lambda: None,
    calls: int = 1,
    warm_up: int = 3,
) -> float:
    """Wall time of one call. A sample is `calls` calls, then `wait` for the device to finish."""
    for _ in range(warm_up):
        work()
    wait()
    samples: list[float] = []
    while not samples or sum(samples) < seconds:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        samples.append(time.perf_counter() - start)
    return 1000 * statistics.median(samples) / calls


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def publish(name: str, table: str, page: Path | None) -> None:
    """Print the table, and put it between the marks <!-- name --> and <!-- end --> of `page`."""
    print(table, flush=True)
    if page:
        marked = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        text = marked.sub(lambda found: f"{found[1]}\n{table}\n{found[2]}", page.read_text("utf-8"))
        page.write_text(text, "utf-8")
