"""Time whole `pcm` commands, and `classify` side by side with an earlier commit. Needs Unix.

git worktree add ../earlier 23069c3
python benchmarks/commands.py ../earlier [--only classify commands] [--out docs/speed.md]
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
from timing import CHECKOUT, in_checkout, markdown_table, publish

import pcmamba
from pcmamba.scans.write import write_ply

PCM = [sys.executable, "-m", "pcmamba"]
EXAMPLE = CHECKOUT / "examples" / "fragment.ply"


class Cost(NamedTuple):
    seconds: float
    busy: float  # cores, over the whole run
    megabytes: float  # of the largest process


def cost(command: list, folder: Path, checkout: Path = CHECKOUT, **variables: str) -> Cost:
    variables |= {"PCM_CACHE": "off"}  # or a second run would only recall the first
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, cwd=folder, env=in_checkout(checkout) | variables, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"Failed in {checkout}: {' '.join(map(str, command))}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Cost(seconds, (usage.ru_utime + usage.ru_stime) / seconds, megabytes)


def write_scans(folder: Path, count: int) -> None:
    """Copies of the example fragment, each stretched in its own way."""
    vertices, rng = pcmamba.read_scan(EXAMPLE).vertices, np.random.default_rng(0)
    for number in range(count):
        stretched = vertices * rng.uniform(0.8, 1.2, 3)
        write_ply(folder / ("arm", "leg")[number % 2] / f"{number}.ply", stretched)


def classify_table(folder: Path, options: argparse.Namespace) -> str:
    earlier_model = ["--model", options.earlier.resolve() / "pcmamba" / "models" / "bundled"]
    sides, rows = [(options.earlier, []), (CHECKOUT, earlier_model), (CHECKOUT, [])], []
    write_scans(folder / "few", 8)
    for checkout, model in sides:  # compiles what is not yet cached
        cost([*PCM, "classify", "few", "--report", "few.html", *model], folder, checkout)
        (folder / "few.html").unlink()
    for title, words in ("", ["--json"]), (" --report", ["--report", "sheet.html"]):
        print(f"classify{title}", file=sys.stderr)
        times = np.empty((options.turns, len(sides)))
        for turn, side in np.ndindex(times.shape):
            checkout, model = sides[side]
            with TemporaryDirectory(dir=folder) as fresh:
                command = [*PCM, "classify", folder / "scans", *words, *model]
                times[turn, side] = cost(command, Path(fresh), checkout).seconds
        before, *now = times.min(0)
        work = f"`pcm classify{title}`, {options.files:,} files"
        rows.append([work, f"{before:.1f}", *(f"{t:.1f} ({before / t:.2f}x)" for t in now)])
    header = f"Seconds, best of {options.turns}", "Before", "Now, same model", "Now, today's model"
    return markdown_table(header, rows)


def write_large(folder: Path) -> None:
    vertices, rng = pcmamba.read_scan(EXAMPLE).vertices, np.random.default_rng(0)
    dense = rng.choice(vertices, 5_000_000)
    write_ply(folder / "large.ply", dense + rng.normal(size=dense.shape) * np.ptp(vertices) / 500)


def command_costs(folder: Path, files: int) -> Iterator[tuple[str, Cost]]:
    with ProcessPoolExecutor(1) as pool:  # a command's peak memory starts from its parent's
        pool.submit(write_large, folder).result()
    first = cost([*PCM, "classify", EXAMPLE], folder, NUMBA_CACHE_DIR=str(folder / "kernels"))
    yield "The first `pcm classify`, which compiles", first
    call = f"import pcmamba; pcmamba.load().classify({str(EXAMPLE)!r})"
    for name, command in {
        '`python -c "import torch"`': [sys.executable, "-c", "import torch"],
        "`pcm --help`": [*PCM, "--help"],
        "`pcm classify`, one file": [*PCM, "classify", EXAMPLE],
        "The same from Python": [sys.executable, "-c", call],
        "`pcm classify`, 5 million points": [*PCM, "classify", "large.ply"],
    }.items():
        yield name, min(cost(command, folder) for _ in range(2))
    yield f"`pcm prepare`, {files:,} files", cost([*PCM, "prepare", "terracotta", "scans"], folder)


def commands_table(folder: Path, options: argparse.Namespace) -> str:
    rows = [
        (work, f"{each.seconds:.2f}", f"{each.busy:.1f}", f"{each.megabytes:.0f}")
        for work, each in command_costs(folder, options.files)
    ]
    return markdown_table(("Work", "Seconds", "Cores busy", "Peak MB"), rows)


TABLES = {"classify": classify_table, "commands": commands_table}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("earlier", type=Path, help="a checkout of the commit to compare with")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--out", type=Path, help="the page whose tables are rewritten")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        write_scans(Path(name, "scans"), options.files)
        for table in options.only:
            publish(table, TABLES[table](Path(name), options), options.out)


if __name__ == "__main__":
    main()
