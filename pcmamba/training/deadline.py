"""For a run with `minutes`: how many steps it will have made when its time is up."""

import time
from collections.abc import Callable

from pcmamba.training.tasks import Task

UNKNOWN_STEPS = 2**40  # until some have been timed
TIMED_CLOUDS = 32


class Deadline:
    """The plan is revised all along, so that the rate has fallen by the end on any machine."""

    def __init__(self, seconds_left: float, task: Task) -> None:
        self.end = time.monotonic() + seconds_left
        self.validation = _validation_seconds(task)  # the last one must fit in too
        self.timed_from: tuple[int, float] | None = None

    def start_timing(self, done: int) -> None:
        """After the first steps, which compile."""
        self.timed_from = done, time.monotonic()

    def steps(self, done: int, planned: int) -> int:
        now = time.monotonic()
        left = self.end - self.validation - now
        if left <= 0:
            return done
        if self.timed_from is None or self.timed_from[0] == done:
            return max(planned, done + 1)
        first, then = self.timed_from
        return done + round(left * (done - first) / (now - then))


def _validation_seconds(task: Task) -> float:
    """Judged by a few clouds."""
    count = len(task.splits.val) + len(task.splits.test)
    if not count:
        return 0.0
    some = task.splits.train[: min(count, TIMED_CLOUDS)]
    task.network.eval()
    seconds = usual_seconds(lambda: task.scores(some))
    task.network.train()
    return seconds * count / len(some)


def usual_seconds(work: Callable[[], object]) -> float:
    """Of the second call: the first may compile kernels."""
    work()
    start = time.monotonic()
    work()
    return time.monotonic() - start
