"""All that should be tried on a card, in under ten minutes and with one report.

    python benchmarks/gpu_check.py [--out gpu.md] [--device cpu]

Each step is a process of its own with a time limit, and a failure does not stop the rest.
`--device cpu` checks this script without a card.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from timing import CHECKOUT, markdown_table

PCM = [sys.executable, "-m", "pcmamba"]
LINES_QUOTED = 25


class Step(NamedTuple):
    name: str
    limit: int  # seconds
    command: list


def write_shapes(file: Path) -> None:
    """Balls and boxes with two parts each: enough for every task."""
    rng, category = np.random.default_rng(0), np.arange(240) % 2
    points = rng.normal(size=(len(category), 1024, 3))
    sizes = np.where(category[:, None], np.abs(points).max(2), np.linalg.norm(points, axis=2))
    points *= rng.uniform(0.3, 1, (len(category), 1, 3)) / sizes[..., None]
    parts = 2 * category[:, None] + (points[:, :, 1] > 0)
    np.savez(file, points=points, category=category, parts=parts)


def steps(device: str) -> list[Step]:
    """Their limits come to 590 seconds."""
    on = ["--device", device, *(["--backend", "triton"] if device != "cpu" else [])]
    short = ["--data", "arrays", "--set", "epochs=1", "--set", "min_steps=4", *on]
    few = ["--set", "ways=2", "--set", "shots=5", "--set", "folds=1"]
    finetune = [*PCM, "finetune"]
    pytest = [sys.executable, "-m", "pytest", "-q"]
    tests = [*pytest, CHECKOUT / "tests" / "ops"]
    replay = [*pytest, CHECKOUT / "tests" / "training", "-k", "replayed and small"]
    card_only = [Step("Replayed steps", 70, replay)]
    benchmark = [sys.executable, CHECKOUT / "benchmarks" / "gpu.py", "--out", "times.md"]
    if device == "cpu":
        tests, benchmark = [*tests, "-k", "hilbert"], [*benchmark, "--smoke"]
        card_only = []
    return [
        Step("Kernel tests", 140, tests),
        *card_only,
        Step("Preparing a set", 30, [*PCM, "prepare", "arrays", "shapes.npz"]),
        Step("Pre-training", 45, [*PCM, "pretrain", "manbo-small", *short]),
        Step("Classes", 45, [*finetune, "mlgtm-small", "--preset", "modelnet40", *short]),
        Step("Parts", 40, [*finetune, "manbo-small", "--preset", "shapenetpart", *short]),
        Step("Few-shot", 35, [*finetune, "manbo-small", "--preset", "few-shot", *few, *short]),
        Step("`classify`", 45, [*PCM, "classify", CHECKOUT / "examples" / "fragment.ply", *on]),
        Step("Benchmark", 140, benchmark),
    ]


def attempt(step: Step, folder: Path) -> tuple[str, str]:
    """The outcome, and the end of what the step printed."""
    log = folder / "step.log"
    variables = os.environ | {"PCM_CACHE": "off", "PCM_DATA": str(folder / "data")}
    with log.open("w", encoding="utf-8") as file:
        try:
            done = subprocess.run(
                step.command,
                cwd=folder,
                env=variables,
                stdout=file,
                stderr=file,
                timeout=step.limit,
            )
            outcome = f"failed with status {done.returncode}" if done.returncode else "passed"
        except subprocess.TimeoutExpired:
            outcome = f"stopped after {step.limit} s"
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    return outcome, "\n".join(lines[-LINES_QUOTED:])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("gpu.md"))
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    version = subprocess.run([*PCM, "--version"], capture_output=True, text=True).stdout
    rows, failures = [], []
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_shapes(folder / "shapes.npz")
        for step in steps(options.device):
            start = time.perf_counter()
            outcome, printed = attempt(step, folder)
            rows.append((step.name, outcome, f"{time.perf_counter() - start:.0f}"))
            print(f"{step.name}: {outcome}", file=sys.stderr)
            if outcome != "passed":
                failures.append(f"## {step.name}\n\n```\n{printed}\n```\n")
            times = [file.read_text(encoding="utf-8") for file in folder.glob("times.md")]
            table = markdown_table(("Step", "Outcome", "Seconds"), rows)
            options.out.write_text("\n".join([version, table, *times, *failures]), encoding="utf-8")
    print(f"Wrote {options.out}.", file=sys.stderr)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
