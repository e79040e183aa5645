"""Timing and tables, for the CPU and GPU benchmarks."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence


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
