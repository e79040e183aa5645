"""Pieces of work that we and our peers can do, checked for the same result and then timed."""

import copy
from collections.abc import Callable, Iterator
from importlib.metadata import version
from importlib.util import find_spec
from typing import NamedTuple

import torch
import torch.nn.functional as F
from timing import median_ms
from torch import Tensor, nn

from pcmamba import ops
from pcmamba.errors import PcmError
from pcmamba.ops.backends import REQUIREMENTS
from pcmamba.ops.replay import Replayed

Work = Callable[[], Tensor | tuple[Tensor, ...]]
PEERS = "mamba-ssm", "mambapy", "torch-cluster", "torch-fps", "fpsample", "pykdtree"
HEADER = "Work", "Ours, ms", "Peer", "Peer, ms", "Speed-up", "Difference"


class Side(NamedTuple):
    """One way to do a piece of work. `result` is compared with ours."""

    name: str
    library: str  # a peer, or one of our back ends
    timed: Work
    result: Work
    our_result: Work | None = None  # where the peer solves a variant of the problem


class Case(NamedTuple):
    title: str
    tolerance: float  # of the difference, relative to the norm of the peer's result
    sides: list[Side]  # ours first
    clouds: int = 0  # to a call, where the table gives clouds a second


def is_installed(library: str) -> bool:
    return library not in PEERS or find_spec(library.replace("-", "_")) is not None


def versions(*libraries: str) -> str:
    return ", ".join(
        f"{name} {version(name)}" for name in (*libraries, *PEERS) if is_installed(name)
    )


def sphere(batch: int, n: int) -> Tensor:
    """Points on a surface, as scans are."""
    return F.normalize(torch.randn(batch, n, 3), dim=2)


class Scan:
    """The inputs of one selective scan with 16 states."""

    def __init__(self, batch: int, length: int, channels: int, dtype: torch.dtype) -> None:
        wide, narrow = (batch, length, channels), (batch, length, 16)
        shapes = wide, wide, narrow, narrow, wide, wide
        self.sequences = [torch.randn(shape, dtype=dtype) for shape in shapes]
        A = -torch.arange(1.0, 17).repeat(channels, 1)
        self.parameters = A, torch.ones(channels), torch.full((channels,), -4.0)

    def side(
        self,
        library: str,
        scan: Callable[..., Tensor] = ops.selective_scan,
        lay_out: Callable[[Tensor], Tensor] = torch.clone,
        backward: bool = True,
    ) -> Side:
        x, dt, B, C, gate, grad = (
            lay_out(each).requires_grad_(backward) for each in self.sequences
        )
        A, D, bias = (parameter.clone().requires_grad_(backward) for parameter in self.parameters)
        inputs = x, dt, A, B, C, D, gate, bias

        def work() -> tuple[Tensor, ...]:
            y = scan(*inputs)
            return y, *(torch.autograd.grad(y, inputs, grad) if backward else ())

        return Side("a torch loop" if library == "reference" else library, library, work, work)


def our_search(points: Tensor, count: int, k: int) -> Tensor:
    return ops.nearest_neighbours(ops.gather(points, ops.farthest_points(points, count)), points, k)


def patch_means(points: Tensor, neighbours: Tensor) -> Tensor:
    """What searches are compared by: it ignores the order of neighbours, and that of centres.

    Two centres can change places where their distances differ only by rounding.
    """
    means = ops.gather(points, neighbours).double().mean(2)
    return means.take_along_dim(means[..., :1].argsort(1), 1)


def search_sides(ours: str, points: Tensor, count: int, k: int) -> list[Side]:
    valid = torch.ones(points.shape[:2], dtype=torch.bool)

    def with_torch_fps() -> Tensor:
        from torch_fps import farthest_point_sampling_with_knn as search

        return search(
            points, valid, count, k, random_start=False, validate=False, assume_finite=True
        )[1]

    def side(library: str, work: Work = lambda: our_search(points, count, k)) -> Side:
        return Side(library, library, work, lambda: patch_means(points, work()))

    return [side(ours), side("torch-cluster"), side("torch-fps", with_torch_fps)]


def model_side(
    original: nn.Module, points: Tensor, backend: str, dtype: torch.dtype, training: bool
) -> Side:
    model, labels = copy.deepcopy(original).train(training), torch.randint(40, (len(points),))
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=points.is_cuda)

    def work() -> Tensor:
        with (
            torch.set_grad_enabled(training),
            torch.autocast(points.device.type, torch.bfloat16, dtype == torch.bfloat16),
        ):
            logits = model(points)
        if training:
            F.cross_entropy(logits.float(), labels).backward()
            optimiser.step()
            optimiser.zero_grad()
        return logits

    result = torch.no_grad()(lambda: original.eval()(points[:2]))
    return Side(f"{backend}, {str(dtype)[6:]}", backend, work, result)


def replayed(side: Side) -> Side:
    """As a CUDA graph, which leaves out Python and the launches."""
    if not torch.cuda.is_available():
        return side
    timed = Replayed(side.timed, torch.device("cuda"))
    return side._replace(name=f"{side.name}, replayed", timed=timed)


def on_its_backend(side: Side):
    return ops.use_backend(side.library if side.library in REQUIREMENTS else None)


def result_of(side: Side, work: Work | None = None) -> tuple[Tensor, ...]:
    with on_its_backend(side):
        result = (work or side.result)()
    return tuple(part.detach() for part in (result if isinstance(result, tuple) else [result]))


def measure(case: Case, **timing: object) -> Iterator[tuple[str, ...]]:
    """A row for each installed peer. Sides that disagree are not timed."""

    def time_of(side: Side) -> float:
        with on_its_backend(side):
            return median_ms(side.timed, **timing)

    ours, *peers = (side for side in case.sides if is_installed(side.library))
    if not all(map(torch.equal, result_of(ours), result_of(ours))):
        raise PcmError(f"{case.title}: two runs differ.")
    our_ms = time_of(ours)
    rate = f" ({1000 * case.clouds / our_ms:,.0f} clouds a second)" if case.clouds else ""
    leading = case.title, f"{our_ms:.4g}{rate}"
    if not peers:
        yield *leading, "none installed", "", "", ""
    for peer in peers:
        pairs = zip(result_of(ours, peer.our_result), result_of(peer))
        difference = torch.stack(
            [(a - b).float().norm() / b.float().norm() for a, b in pairs]
        ).max()
        if not difference <= case.tolerance:
            raise PcmError(f"{case.title}: we differ from {peer.name} by {difference:.1e}.")
        peer_ms = time_of(peer)
        yield *leading, peer.name, f"{peer_ms:.5g}", f"{peer_ms / our_ms:.1f}", f"{difference:.0e}"
