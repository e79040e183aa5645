"""Run the GPU tests, time the Triton kernels against the installed peers, and write the table.

    python benchmarks/gpu.py [--out gpu.md]

--smoke only checks this script: tiny sizes, no tests, and Triton's interpreter if there is no GPU.
"""

import argparse
import copy
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from timing import markdown_table, median_ms
from torch import Tensor

import pcmamba
from pcmamba import ops
from pcmamba.errors import PcmError

Work = Callable[[], Tensor | tuple[Tensor, ...]]
PEERS = {"mamba-ssm": "mamba_ssm", "torch-cluster": "torch_cluster", "torch-fps": "torch_fps"}
HEADER = "Work", "Ours, ms", "Peer", "Peer, ms", "Speed-up", "Difference"


class Side(NamedTuple):
    """One way to do a piece of work. `result` is compared with the other sides' results."""

    name: str
    backend: str
    timed: Work
    result: Work


class Case(NamedTuple):
    title: str
    tolerance: float  # of the difference, relative to the norm of the peer's result
    sides: list[Side]  # ours first
    clouds: int = 0  # to a call, where the table gives clouds a second


def installed(sides: list[Side]) -> list[Side]:
    return [side for side in sides if side.backend not in PEERS or find_spec(PEERS[side.backend])]


def scan_case(batch: int, length: int, channels: int, dtype: torch.dtype) -> Case:
    wide, narrow = (batch, length, channels), (batch, length, 16)
    shapes = wide, wide, narrow, narrow, wide, wide
    sequences = [torch.randn(shape, dtype=dtype) for shape in shapes]
    A = -torch.arange(1.0, 17).repeat(channels, 1)
    parameters = A, torch.ones(channels), torch.full((channels,), -4.0)

    def side(backend: str, lay_out: Callable[[Tensor], Tensor]) -> Side:
        x, dt, B, C, gate, grad = (lay_out(sequence).requires_grad_() for sequence in sequences)
        A, D, bias = (parameter.clone().requires_grad_() for parameter in parameters)
        inputs = x, dt, A, B, C, D, gate, bias

        def work() -> tuple[Tensor, ...]:
            y = ops.selective_scan(*inputs)
            return y, *torch.autograd.grad(y, inputs, grad)

        return Side(backend, backend, work, work)

    # Each side gets the memory layout that it likes, so that neither pays for a transposition.
    sides = [side("triton", torch.clone), side("mamba-ssm", lambda v: v.mT.contiguous().mT)]
    title = f"Scan, forward and backward, {batch} x {length} x {channels}, {str(dtype)[6:]}"
    return Case(title, 1e-3 if dtype == torch.float32 else 3e-2, sides)


def search_case(batch: int, n: int, count: int, k: int) -> Case:
    points, valid = torch.randn(batch, n, 3), torch.ones(batch, n, dtype=torch.bool)

    def with_ops() -> Tensor:
        centres = ops.gather(points, ops.farthest_points(points, count))
        return ops.nearest_neighbours(centres, points, k)

    def with_torch_fps() -> Tensor:
        from torch_fps import farthest_point_sampling_with_knn

        return farthest_point_sampling_with_knn(points, valid, count, k, random_start=False)[1]

    def side(backend: str, work: Callable[[], Tensor]) -> Side:
        return Side(backend, backend, work, lambda: ops.gather(points, work()).mean(2))

    sides = [side("triton", with_ops), side("torch-cluster", with_ops)]
    title = f"Farthest points and neighbours, {batch} x {n}, {count} centres, k = {k}"
    return Case(title, 2e-2, [*sides, side("torch-fps", with_torch_fps)])


def model_case(name: str, batch: int, n: int, training: bool, **changes: object) -> Case:
    points, labels = F.normalize(torch.randn(batch, n, 3), dim=2), torch.randint(40, (batch,))
    original = pcmamba.create_model(name, classes=40, **changes).eval()

    def side(backend: str, dtype: torch.dtype) -> Side:
        model = copy.deepcopy(original).train(training)
        optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

        def work() -> Tensor:
            with (
                torch.set_grad_enabled(training),
                torch.autocast(points.device.type, torch.bfloat16, dtype == torch.bfloat16),
            ):
                logits = model(points)
            if training:
                optimiser.zero_grad()
                F.cross_entropy(logits.float(), labels).backward()
                optimiser.step()
            return logits

        label = f"{backend}, {str(dtype)[6:]}"
        return Side(label, backend, work, torch.no_grad()(lambda: original(points)))

    peers = [side("mamba-ssm", dtype) for dtype in (torch.float32, torch.bfloat16) if training]
    sides = [side("triton", torch.bfloat16), *peers, side("reference", torch.bfloat16)]
    title = f"{name} {'training step' if training else 'inference'}, {batch} x {n}, bfloat16, eager"
    return Case(title, 2e-2, sides, batch)


def cases() -> Iterator[Case]:
    sizes = [(32, length) for length in (128, 256, 1024, 4096)] + [(2, 4096)]
    for dtype in torch.float32, torch.bfloat16:
        for batch, length in sizes:
            yield scan_case(batch, length, 768, dtype)
    yield search_case(32, 2048, 128, 32)
    yield search_case(32, 1024, 512, 24)
    yield model_case("manbo", 32, 2048, training=True)
    yield model_case("mlgtm", 256, 1024, training=False)


def smoke_cases() -> Iterator[Case]:
    scan = scan_case(1, 6, 8, torch.float32)
    yield scan._replace(
        sides=[*scan.sides, scan.sides[0]._replace(name="reference", backend="reference")]
    )
    yield search_case(2, 40, 4, 3)
    tiny = {"patches": 2, "patch_size": 2, "encoder_width": 8, "width": 12, "depth": 1, "head": [8]}
    yield model_case("manbo", 2, 8, training=True, **tiny)
    tiny = {"points": [8, 4], "widths": [8, 8], "part_widths": [8], "neighbours": 2, "head": [8]}
    yield model_case("mlgtm", 1, 8, training=False, **tiny)


def on_its_backend(side: Side) -> AbstractContextManager:
    return ops.use_backend(None if side.backend == "torch-fps" else side.backend)


def result_of(side: Side) -> tuple[Tensor, ...]:
    with on_its_backend(side):
        result = side.result()
    return tuple(part.detach() for part in (result if isinstance(result, tuple) else [result]))


def measure(case: Case, **timing: object) -> Iterator[tuple[str, ...]]:
    """The case's rows. Sides that disagree are not timed."""

    def time_of(side: Side) -> float:
        with on_its_backend(side):
            return median_ms(side.timed, **timing)

    ours, *peers = installed(case.sides)
    result = result_of(ours)
    if not all(map(torch.equal, result, result_of(ours))):
        raise PcmError(f"{case.title}: two runs differ.")
    our_ms = time_of(ours)
    rate = f" ({1000 * case.clouds / our_ms:,.0f} clouds a second)" if case.clouds else ""
    leading = case.title, f"{our_ms:.3f}{rate}"
    if not peers:
        yield *leading, "none installed", "", "", ""
    for peer in peers:
        pairs = zip(result, result_of(peer))
        difference = torch.stack(
            [(a - b).float().norm() / b.float().norm() for a, b in pairs]
        ).max()
        if not difference <= case.tolerance:
            raise PcmError(f"{case.title}: we differ from {peer.name} by {difference:.1e}.")
        peer_ms = time_of(peer)
        yield *leading, peer.name, f"{peer_ms:.3f}", f"{peer_ms / our_ms:.2f}", f"{difference:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("gpu.md"))
    parser.add_argument("--smoke", action="store_true")
    options = parser.parse_args()
    if torch.cuda.is_available():
        device, machine = "cuda", torch.cuda.get_device_name()
        timing = {"wait": torch.cuda.synchronize, "calls": 10}
    elif options.smoke:
        os.environ["TRITON_INTERPRET"] = "1"
        device, machine = "cpu", "Triton's interpreter: these times mean nothing"
        timing = {"seconds": 0, "warm_up": 0}
    else:
        raise PcmError("torch finds no GPU. Add --smoke to check this script without one.")
    tests = Path(__file__).parents[1] / "tests" / "ops"
    if not options.smoke and subprocess.call([sys.executable, "-m", "pytest", "-q", tests]):
        raise PcmError("The tests failed, so nothing was timed.")

    libraries = ["torch", "triton", *(name for name, module in PEERS.items() if find_spec(module))]
    caption = f"{machine}; {', '.join(f'{name} {version(name)}' for name in libraries)}.\n\n"
    torch.manual_seed(0)
    upcoming, rows = smoke_cases() if options.smoke else cases(), []
    while True:
        with torch.device(device):  # while building only: it slows every torch call
            case = next(upcoming, None)
        if case is None:
            break
        print(case.title, file=sys.stderr)
        rows += measure(case, **timing)
        options.out.write_text(caption + markdown_table(HEADER, rows), encoding="utf-8")
    print(options.out.read_text(encoding="utf-8"))


if __name__ == "__main__":
    try:
        main()
    except PcmError as error:
        sys.exit(str(error))
