"""What one forward pass costs, as a whole and in each of its parts."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import profiler
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from pcmamba import ops

# The backbone's attribute for each part. The papers call the blocks alone the backbone.
LAYERS = {"encoder": "encoder", "lmga": "lmga", "backbone": "blocks"}
SCAN_STEPS = 3  # for each element of the state: decay it, add the input, read it out


def layers_of(network: nn.Module) -> dict[str, nn.Module]:
    """The parts that this network has, besides `grouping`, which is all before the encoder."""
    backbone = getattr(network, "backbone", None)
    found = {part: getattr(backbone, name, None) for part, name in LAYERS.items()}
    return {part: layer for part, layer in found.items() if layer is not None}


def _spans(
    network: nn.Module, points: Tensor, read: Callable[[], Any]
) -> dict[str, tuple[Any, Any]]:
    """Run the network once; for each part, what `read` gave as it began and as it ended."""
    layers = layers_of(network)
    readings: dict[nn.Module, list[Any]] = {layer: [] for layer in (network, *layers.values())}

    def note(layer: nn.Module, *_: Any) -> None:
        readings[layer].append(read())

    with ExitStack() as hooks, torch.no_grad():
        for layer in readings:
            hooks.enter_context(layer.register_forward_pre_hook(note))
            hooks.enter_context(layer.register_forward_hook(note))
        forward(network, points)
    spans = {"total": readings[network]}
    if "encoder" in layers and readings[layers["encoder"]]:
        spans["grouping"] = [readings[network][0], readings[layers["encoder"]][0]]
    spans |= {part: readings[layer] for part, layer in layers.items()}
    return {part: (marks[0], marks[-1]) for part, marks in spans.items() if marks}


def count_macs(
    network: nn.Module, points: int, channels: int = 3, as_written: bool = False
) -> dict[str, tuple[int, int]]:
    """For one cloud: the multiply-accumulates of all products and convolutions, and of the scans.

    The pass runs on `meta` tensors, and each of our operations is one step of it. So the count
    cannot depend on how a back end carries them out.
    """
    scan, conv = torch.ops.pcmamba.selective_scan, torch.ops.pcmamba.causal_conv
    flops = {
        scan: lambda x, dt, A, *_, **__: 2 * SCAN_STEPS * prod(x) * A[1],
        conv: lambda x, weight, *_, **__: 2 * prod(x) * weight[1],
    }

    def count(backend: str, device: str) -> dict[str, tuple[int, int]]:
        counter = FlopCounterMode(display=False, custom_mapping=flops)
        copy = deepcopy(network).to(device)
        # A layer with a hook is never fused with another, nor moved from the edges to the points.
        for layer in copy.modules() if as_written else ():
            layer.register_forward_hook(lambda *_: None)

        def read() -> tuple[int, int]:
            scanned = counter.flop_counts["Global"][scan]
            return (counter.get_total_flops() - scanned) // 2, scanned // 2

        # The counter misses the CPU's fused attention.
        with ops.use_backend(backend), sdpa_kernel(SDPBackend.MATH), counter:
            spans = _spans(copy, torch.rand(1, points, channels, device=device), read)
        return {part: (b[0] - a[0], b[1] - a[1]) for part, (a, b) in spans.items()}

    try:
        return count("numba", "meta")
    except RuntimeError, TypeError:  # a user's code that looks at the values needs some
        return count("reference", "cpu")


def count_written_macs(network: nn.Module, points: int, channels: int = 3) -> dict[str, int]:
    """With every layer applied as its paper writes it, which is how papers count."""
    counts = count_macs(network, points, channels, as_written=True)
    return {part: macs for part, (macs, _) in counts.items()}


def forward(network: nn.Module, points: Tensor) -> Tensor:
    """A segmenter is told that every cloud is of its first category."""
    if hasattr(network, "part_output"):
        return network(points, points.new_zeros(len(points), dtype=torch.int64))
    return network(points)


def measure_seconds(network: nn.Module, points: Tensor) -> dict[str, float]:
    def read() -> float:
        if points.device.type != "cpu":
            torch.accelerator.synchronize(points.device)
        return time.perf_counter()

    return {part: end - start for part, (start, end) in _spans(network, points, read).items()}


def measure_peaks(network: nn.Module, points: Tensor) -> dict[str, int]:
    """The most bytes that each part holds beyond its weights and input."""
    return peaks_within(lambda read: _spans(network, points, read), points.device)


def peaks_within(
    run: Callable[[Callable[[], str]], dict[str, tuple[str, str]]], device: torch.device
) -> dict[str, int]:
    """By the allocator's log. `run(read)` calls `read` as each span begins and as it ends."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces every start
    marks: list[str] = []

    def read() -> str:
        marks.append(f"pcmamba mark {len(marks)}")
        with profiler.record_function(marks[-1]):
            return marks[-1]

    with profiler.profile(profile_memory=True, use_kineto=True) as log:
        spans = run(read)
    assert log.kineto_results is not None
    held, places = [0], {}
    for event in sorted(log.kineto_results.events(), key=lambda event: event.start_ns()):
        if event.name() in marks:
            places[event.name()] = len(held) - 1
        elif event.name() == "[memory]" and event.device_type().name.lower() == device.type:
            held.append(held[-1] + event.nbytes())
    return {
        part: max(held[places[start] : places[end] + 1]) - held[places[start]]
        for part, (start, end) in spans.items()
    }
