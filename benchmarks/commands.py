"""Time whole `pcm` commands and their Python calls, on small and large inputs. Needs Unix.

python benchmarks/commands.py [--files 1000 10000] [--out docs/speed.md]
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from timing import markdown_table, publish

import pcmamba
from pcmamba.scans.write import write_ply

PCM = [sys.executable, "-m", "pcmamba"]
EXAMPLE = Path(__file__).parents[1] / "examples" / "fragment.ply"
PREPARE = {"`pcm prepare`": "prepare terracotta scans"}
CLASSIFY = {"`pcm classify`": "classify scans --json"}
ONE_EPOCH = "--set epochs=1 --set min_steps=1"
OTHERS = {
    "`pcm pretrain`, one epoch": f"pretrain manbo-small --data terracotta {ONE_EPOCH}",
    "`pcm finetune`, one epoch": f"finetune mlgtm-small --preset terracotta {ONE_EPOCH} --out run",
    "`pcm eval --split train`": "eval run --split train",
    "`pcm classify --report`": "classify scans --report sheet.html",
}


class Cost(NamedTuple):
    seconds: float
    busy: float  # cores, over the whole run
    megabytes: float  # of the largest process


def cost(command: list, folder: Path, repeats: int = 1, **environment: str) -> Cost:
    """The median run."""
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, cwd=folder, env=os.environ | environment, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"Failed: {' '.join(map(str, command))}")
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        runs.append(Cost(seconds, (usage.ru_utime + usage.ru_stime) / seconds, megabytes))
    return sorted(runs)[repeats // 2]


def write_large(folder: Path) -> None:
    vertices, rng = pcmamba.read_scan(EXAMPLE).vertices, np.random.default_rng(0)
    dense = rng.choice(vertices, 5_000_000)
    write_ply(folder / "large.ply", dense + rng.normal(size=dense.shape) * np.ptp(vertices) / 500)


def start_up(folder: Path) -> Iterator[tuple[str, Cost]]:
    with ProcessPoolExecutor(1) as pool:  # a command's peak memory starts from its parent's
        pool.submit(write_large, folder).result()
    call = f"import pcmamba; pcmamba.load().classify({str(EXAMPLE)!r})"
    cache = {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    yield (
        "The first `pcm classify`, which compiles",
        cost([*PCM, "classify", EXAMPLE], folder, **cache),
    )
    for name, command in {
        '`python -c "import torch"`': [sys.executable, "-c", "import torch"],
        "`pcm --help`": [*PCM, "--help"],
        "`pcm classify`, one file": [*PCM, "classify", EXAMPLE],
        "The same from Python": [sys.executable, "-c", call],
        "`pcm classify`, 5 million points": [*PCM, "classify", "large.ply"],
    }.items():
        yield name, cost(command, folder, 3, **cache)


def on_files(folder: Path, count: int, commands: dict[str, str]) -> Iterator[tuple[str, Cost]]:
    vertices, rng = pcmamba.read_scan(EXAMPLE).vertices, np.random.default_rng(0)
    with TemporaryDirectory(dir=folder) as name:
        for number in range(count):
            stretched = vertices * rng.uniform(0.8, 1.2, 3)
            write_ply(Path(name, "scans", ("arm", "leg")[number % 2], f"{number}.ply"), stretched)
        for title, words in commands.items():
            yield f"{title}, {count:,} files", cost([*PCM, *words.split()], Path(name))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--files", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--out", type=Path, help="the page whose table is rewritten")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        costs = list(start_up(Path(name)))
        for count in options.files:
            costs += on_files(Path(name), count, PREPARE | CLASSIFY)
        for count in 30, 300:
            costs += on_files(Path(name), count, PREPARE | OTHERS)
    rows = [(work, f"{c.seconds:.2f}", f"{c.busy:.1f}", f"{c.megabytes:.0f}") for work, c in costs]
    publish(
        "commands", markdown_table(("Work", "Seconds", "Cores busy", "Peak MB"), rows), options.out
    )


if __name__ == "__main__":
    main()
