"""Time the CPU kernels against the installed peers, and write the tables.

pip install ".[bench]"
python benchmarks/cpu.py [--only layer scan search] [--out docs/speed.md]
"""

import argparse
import platform
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from cases import (
    Case,
    Scan,
    Side,
    measure,
    our_search,
    patch_means,
    search_sides,
    sphere,
    versions,
)
from timing import markdown_table, median_ms, publish
from torch import Tensor, nn

from pcmamba.compat import Mamba
from pcmamba.ops.process import reuse_freed_memory

THREADS = ThreadPoolExecutor(torch.get_num_threads())


def mambapy_scan(x, dt, A, B, C, D, gate, bias) -> Tensor:
    from mambapy.mamba import MambaBlock

    return MambaBlock.selective_scan(None, x, F.softplus(dt + bias), A, B, C, D) * F.silu(gate)


def scan_cases() -> Iterator[Case]:
    for backward, (batch, length) in product(
        (False, True), [(1, 128), (8, 256), (32, 256), (1, 4096)]
    ):
        scan = Scan(batch, length, 768, torch.float32)
        side = partial(scan.side, backward=backward)
        title = f"{'Forward and backward' if backward else 'Forward'}, {batch} x {length} x 768"
        yield Case(title, 1e-4, [side("numba"), side("reference"), side("mambapy", mambapy_scan)])


def fpsample_side(points: Tensor, count: int, k: int, height: int, threaded: bool) -> Side:
    """fpsample's plain search (height 0) or its bucketed one, then a pykdtree query."""

    def one(cloud: np.ndarray) -> np.ndarray:
        import fpsample
        from pykdtree.kdtree import KDTree

        if height:
            chosen = fpsample.bucket_fps_kdline_sampling(cloud, count, height, 0)
        else:
            chosen = fpsample.fps_sampling(cloud, count, 0)
        return KDTree(cloud, 32).query(cloud[chosen], k, sqr_dists=True)[1]

    def work() -> Tensor:
        found = (THREADS.map if threaded else map)(one, points.numpy())
        return torch.from_numpy(np.stack(list(found)).astype(np.int64))

    def from_its_start() -> Tensor:  # the bucketed search does not start at point 0
        rolled = torch.stack([cloud.roll(-int(i), 0) for cloud, i in zip(points, work()[:, 0, 0])])
        return patch_means(rolled, our_search(rolled, count, k))

    return Side(
        "fpsample + pykdtree", "fpsample", work, lambda: patch_means(points, work()), from_its_start
    )


def search_cases() -> Iterator[Case]:
    sizes = (1, 1024, 64, 32), (32, 1024, 64, 32), (32, 2048, 128, 32), (32, 1024, 256, 24)
    for batch, n, count, k in (*sizes, (1, 100_000, 1024, 32)):
        points = sphere(batch, n)
        settings = product((0, 3, 5, 7, 9), {False, batch > 1})
        sides = search_sides("numba", points, count, k)
        sides += [fpsample_side(points, count, k, *setting) for setting in settings]
        yield Case(f"{batch} x {n:,} points, {count} centres, k = {k}", 2e-2, sides)


def peer_table(cases: Callable[[], Iterator[Case]]) -> str:
    """Each peer at its best setting, in ms."""
    rows, peers = [], {}
    for case in cases():
        print(case.title, file=sys.stderr)
        best: dict[str, float] = {}
        measured = list(measure(case, seconds=0.4, warm_up=1))
        ours = measured[0][1]
        for _, _, peer, ms, *_ in measured:
            best[peer] = min(float(ms or "nan"), best.get(peer, np.inf))
        peers |= best
        ratio = min(best.values()) / float(ours)
        rows.append(
            [
                case.title,
                f"{float(ours):.2f}",
                *(f"{ms:.2f}" for ms in best.values()),
                f"{ratio:.1f}x",
            ]
        )
    return markdown_table(["Work; times in ms", "Ours", *peers, "Against the fastest"], rows)


def peer_layers(width: int) -> dict[str, nn.Module]:
    layers = {}
    if find_spec("mambapy"):
        from mambapy.mamba import MambaBlock, MambaConfig

        layers["mambapy"] = MambaBlock(MambaConfig(d_model=width, n_layers=1))
    if find_spec("transformers"):
        from transformers import MambaConfig, MambaModel

        config = MambaConfig(hidden_size=width, num_hidden_layers=1, vocab_size=4)
        layers["transformers"] = MambaModel(config).layers[0].mixer
    return layers


def layer_table() -> str:
    layers = {"Ours": Mamba(128), **peer_layers(128)}
    rows = []
    for batch, length in (8, 256), (1, 2048):
        x, times = torch.randn(batch, length, 128), []
        for layer in layers.values():
            layer.load_state_dict(layers["Ours"].state_dict())
            torch.testing.assert_close(layer(x), layers["Ours"](x), rtol=1e-3, atol=1e-4)
            times.append(median_ms(partial(train_once, layer, x), 0.5, warm_up=1))
        ratio = min(times[1:], default=np.nan) / times[0]
        rows.append([f"{batch} x {length}", *(f"{ms:.1f}" for ms in times), f"{ratio:.1f}x"])
    return markdown_table(["Batch x tokens; times in ms", *layers, "Against the fastest"], rows)


def train_once(layer: nn.Module, x: Tensor) -> None:
    layer(x).square().sum().backward()


TABLES = {
    "layer": layer_table,
    "scan": partial(peer_table, scan_cases),
    "search": partial(peer_table, search_cases),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--out", type=Path, help="the page whose tables are rewritten")
    options = parser.parse_args()
    reuse_freed_memory()  # as in training; it speeds up the peers as well
    torch.manual_seed(0)
    machine = f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}"
    caption = f"{machine}, {torch.get_num_threads()} threads; {versions('torch', 'numba')}.\n"
    publish("machine", caption, options.out)
    for name in options.only:
        publish(name, TABLES[name](), options.out)


if __name__ == "__main__":
    main()
