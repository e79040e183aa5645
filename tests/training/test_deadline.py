"""Runs with `minutes`, on a clock that only steps and validations move."""

from types import SimpleNamespace

import pytest
import tiny

import pcmamba
from pcmamba.errors import UsageError
from pcmamba.runs import Run
from pcmamba.training import deadline, loop
from pcmamba.training.step import Stepper
from pcmamba.training.tasks import Task

TIMED = [each for each in tiny.MLGTM if not each.startswith("epochs")] + ["start=scratch"]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, rates=[], step_seconds=lambda number: 1.0)
    step, scores = Stepper.__call__, Task.scores

    def timed_step(self, batch, lr):
        clock.now += clock.step_seconds(len(clock.rates))
        clock.rates.append(lr)
        return step(self, batch, lr)

    def timed_scores(self, subset):
        clock.now += 3
        return scores(self, subset)

    monkeypatch.setattr(Stepper, "__call__", timed_step)
    monkeypatch.setattr(Task, "scores", timed_scores)
    for module in loop, deadline:
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(shapes, *settings, preset="terracotta", **options):
    settings = [*TIMED, "minutes=1.5", *settings]
    return pcmamba.finetune("mlgtm-small", preset=preset, data=shapes, settings=settings, **options)


@pytest.mark.parametrize(
    "step_seconds",
    [
        lambda n: 1,
        lambda n: 20 if n == 0 else 1,
        lambda n: 1 + 2 * (n > 20),
        lambda n: 3 - 2 * (n > 9),
    ],
    ids=["steady", "compiling", "slowing", "quickening"],
)
def test_it_ends_on_time_with_the_rate_run_down(shapes, clock, step_seconds):
    clock.step_seconds = step_seconds
    result = train(shapes)
    assert result.seconds == pytest.approx(90, abs=4)
    assert max(clock.rates) > 0.9e-2 and clock.rates[-1] < 0.05e-2
    assert [row["epoch"] for row in Run(result.run).history] == list(range(1, result.epochs + 1))


def test_an_epoch_that_is_cut_short_has_the_mean_loss_of_its_steps(shapes, clock):
    result = train(shapes, "min_steps=100000")
    assert result.epochs == 1 and 0.1 < result.metrics["loss"] < 2


def test_a_resumed_run_gets_the_time_that_was_left(shapes, clock):
    def stopping(number):
        if number == 30:
            raise KeyboardInterrupt
        return 1

    clock.step_seconds = stopping
    with pytest.raises(KeyboardInterrupt):
        train(shapes, out="run")
    clock.step_seconds, stopped = lambda number: 1, clock.now
    assert train(shapes, out="run", resume=True).seconds == pytest.approx(90, abs=4)
    assert clock.now - stopped < 70


def test_folds_share_the_time(shapes, clock):
    few = "ways=2", "shots=2", "folds=3", "minutes=0.5"
    assert train(shapes, *few, preset="few-shot").seconds == pytest.approx(30, abs=3)


def test_epochs_beside_minutes_are_refused(shapes):
    with pytest.raises(UsageError, match="epochs cannot take effect"):
        train(shapes, "epochs=3")


def test_two_processes_make_foreign_objects_together_and_stop_at_the_same_step(shapes):
    """Either would leave a process waiting for the other, if they disagreed."""
    result = train(shapes, "minutes=0.001", "foreign=0.1", device="cpu", devices=2)
    assert result.epochs == 1 and result.calibration
