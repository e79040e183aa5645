"""Time training side by side with an earlier commit, through the real loop. Needs Unix.

git worktree add ../earlier 23069c3
python benchmarks/training.py ../earlier [--only training paper busy] [--out docs/speed.md]

Each side is a process that runs `pcmamba.finetune` or `pretrain`, and waits between steps for its
turn. A turn's time so holds everything from drawing the batch to the optimiser.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import CHECKOUT, in_checkout, markdown_table, publish

TURNS = 3
WARM_UP_STEPS = 2


@dataclass(frozen=True)
class Work:
    model: str
    preset: str
    settings: dict = field(default_factory=dict)
    backend: str | None = None
    steps: int = 8  # to a turn

    def changed(self, **settings: object) -> Work:
        return replace(self, settings=self.settings | settings)


def serve(work: Work) -> None:
    """In a side's process: train a turn for each line of input, and print its clouds a second."""
    import pcmamba
    from pcmamba.training.settings import Settings
    from pcmamba.training.step import Stepper

    step, steps_left, clouds, start = Stepper.__call__, WARM_UP_STEPS, 0, time.perf_counter()

    def step_in_turns(stepper: Stepper, batch, lr: float):
        nonlocal steps_left, clouds, start
        if not steps_left:
            print(clouds / (time.perf_counter() - start), flush=True)
            if not sys.stdin.readline():
                os._exit(0)
            steps_left, clouds, start = work.steps, 0, time.perf_counter()
        steps_left, clouds = steps_left - 1, clouds + len(batch.labels)
        return step(stepper, batch, lr)

    Stepper.__call__ = step_in_turns
    train = pcmamba.pretrain if work.preset == "shapenet" else pcmamba.finetune
    # The same work for both sides: release 0.1 has no thinning, and its recipes no noise.
    plain = {"thin": 0, "augment.jitter": 0} if "thin" in Settings.model_fields else {}
    train(
        work.model,
        work.preset,
        data="parts" if work.preset == "shapenetpart" else "shapes",
        settings=plain | work.settings | {"epochs": 1, "min_steps": 1000},
        out=f"run-{os.getpid()}",
        device="cpu",
        backend=work.backend,
    )


class Side:
    def __init__(self, process: subprocess.Popen) -> None:
        self.process = process

    def begin_turn(self) -> None:
        print(file=self.process.stdin, flush=True)

    def rate(self) -> float:
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"Failed: {' '.join(self.process.args)}")
        return float(answer)


@contextmanager
def sides(folder: Path, *wanted: tuple[Path, Work]) -> Iterator[list[Side]]:
    """A warmed-up process for each checkout and its work. They end when their input is closed."""
    with ExitStack() as processes:
        started = []
        for checkout, work in wanted:
            command = [
                sys.executable,
                str(Path(__file__).resolve()),
                "--serve",
                json.dumps(vars(work)),
            ]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen(command, cwd=folder, env=in_checkout(checkout), **pipes)
            started.append(Side(processes.enter_context(process)))
        for side in started:
            side.rate()
        yield started


def turn(*together: Side) -> float:
    """Clouds a second, of the slowest."""
    for side in together:
        side.begin_turn()
    return min([side.rate() for side in together])


def best_in_turns(*measures: Callable[[], float]) -> list[float]:
    return np.max([[measure() for measure in measures] for _ in range(TURNS)], 0).tolist()


def compared(folder: Path, title: str, *pair: tuple[Path, Work]) -> list[str]:
    print(title, file=sys.stderr)
    with sides(folder, *pair) as (before, now):
        time.sleep(1.5)  # the two have crowded each other while they started
        slower, faster = best_in_turns(lambda: turn(before), lambda: turn(now))
    return [title, f"{slower:.1f}", f"{faster:.1f}", f"{faster / slower:.2f}x"]


def training_table(folder: Path, earlier: Path) -> str:
    import torch

    from pcmamba.ops.devices import has_bfloat16

    precisions = ["bfloat16", "float32"] if has_bfloat16(torch.device("cpu")) else ["float32"]
    models = "manbo-small", "mlgtm-small"
    works = {
        f"`finetune {model}`, {precision}": Work(model, "modelnet40", {"precision": precision})
        for precision in precisions
        for model in models
    }
    works["`pretrain manbo-small`"] = Work("manbo-small", "shapenet", steps=4)
    works |= {
        f"`finetune {model}` for parts": Work(model, "shapenetpart", steps=4) for model in models
    }
    rows = [
        compared(folder, title, (earlier, work), (CHECKOUT, work)) for title, work in works.items()
    ]
    return markdown_table(["Clouds a second", "Before", "Now", "Ratio"], rows)


def paper_table(folder: Path, earlier: Path) -> str:
    rows = []
    for model, points in ("manbo", 2048), ("mlgtm", 1024):
        work = Work(model, "obj-bg", {"batch_size": 8, "points": points}, steps=1)
        plain = replace(work.changed(precision="float32"), backend="reference")
        rows.append(
            compared(folder, f"`{model}`, 8 x {points}", (earlier, plain), (CHECKOUT, work))
        )
    return markdown_table(
        ["Clouds a second", "Plain torch, float32", "Our defaults", "Ratio"], rows
    )


def after_a_calm(side: Side) -> float:
    time.sleep(1.5)  # for threads that a crowded turn has put to sleep
    return turn(side)


def beside_a_busy_process(side: Side) -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return turn(side)
        finally:
            busy.kill()


def busy_table(folder: Path, earlier: Path) -> str:
    rows = []
    for title, checkout, steps in ("Before", earlier, 3), ("Now", CHECKOUT, 25):
        work = checkout, Work("manbo-small", "modelnet40", steps=steps)
        with sides(folder, work, work) as (one, other):
            alone, *crowded = best_in_turns(
                lambda: after_a_calm(one),
                lambda: turn(one, other),
                lambda: beside_a_busy_process(one),
            )
        rows.append([title, f"{alone:.1f}", *(f"{alone / rate:.2f}x" for rate in crowded)])
    header = "Alone, clouds a second", "Time with two at once", "Time beside a busy process"
    return markdown_table(["`finetune manbo-small`", *header], rows)


def prepare_sets(folder: Path, earlier: Path) -> None:
    """Bent copies of the example fragment. The earlier commit prepares them: both read that."""
    import pcmamba

    rng, count = np.random.default_rng(0), 240
    vertices = pcmamba.read_scan(CHECKOUT / "examples" / "fragment.ply").vertices
    points = rng.choice(vertices - vertices.mean(0), (count, 2048)) / np.ptp(vertices, 0).max()
    points += 0.2 * np.sin(points @ rng.normal(size=(count, 3, 3)) * 4)
    points += rng.normal(size=points.shape) / 500
    categories = np.arange(count) % 16
    sets = {
        "shapes": {"labels": np.arange(count) % 40},
        "parts": {"labels": categories, "parts": 3 * categories[:, None] + points.argmax(2)},
    }
    for name, labels in sets.items():
        np.savez(folder / f"{name}.npz", points=points, **labels)
        command = [
            sys.executable,
            "-m",
            "pcmamba",
            "prepare",
            "arrays",
            f"{name}.npz",
            "--name",
            name,
        ]
        subprocess.run(
            command, cwd=folder, env=in_checkout(earlier), check=True, capture_output=True
        )


TABLES = {"training": training_table, "paper": paper_table, "busy": busy_table}


def main() -> None:
    if sys.argv[1:2] == ["--serve"]:
        serve(Work(**json.loads(sys.argv[2])))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("earlier", type=Path, help="a checkout of the commit to compare with")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--out", type=Path, help="the page whose tables are rewritten")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        prepare_sets(Path(name), options.earlier)
        for table in options.only:
            publish(table, TABLES[table](Path(name), options.earlier), options.out)


if __name__ == "__main__":
    main()
