"""Cost against the number of tokens (MANBO's Figures 10 to 12)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import nn

from pcmamba.errors import UsageError
from pcmamba.models.base import Architecture
from pcmamba.models.dela import DelaSettings
from pcmamba.models.mlgtm import MlgtmSettings
from pcmamba.profiling.meters import (
    count_macs,
    count_written_macs,
    forward,
    layers_of,
    measure_peaks,
    measure_seconds,
)
from pcmamba.progress import log, track
from pcmamba.records import Record

CLASSES = 15  # ScanObjectNN's, as in MANBO's Table 1
PART_CATEGORIES, PARTS = 16, 50  # ShapeNetPart's
POINTS_PER_TOKEN = 16
USUAL_POINTS = 1024  # the cloud that MLGTM's scales are set for
FEWEST_TOKENS, MOST_TOKENS = 2, 16_384
REPEAT_SECONDS = 1.0  # passes repeat until they have taken this long


@dataclass(frozen=True)
class Subject:
    settings: Architecture
    classes: int
    parts: int = 0  # for a segmenter


class Cost(Record):
    model: str
    part: str  # total, grouping, encoder, lmga or backbone
    tokens: int
    points: int
    batch_size: int
    parameters: int
    macs: int  # for one cloud: every matrix product and convolution
    written_macs: int  # the same with every layer as its paper writes it, without our shortcuts
    scan_macs: int  # for one cloud, beside `macs`
    seconds: float  # for one batch, in float32: the fastest of the passes
    clouds_per_second: float
    peak_bytes: int  # for one batch, beyond the weights and the part's input


def measure_costs(
    models: dict[str, Subject], sizes: list[int], batch_size: int, device: torch.device
) -> list[Cost]:
    threads = f" (threads: {torch.get_num_threads()})" if device.type == "cpu" else ""
    log.info(f"Profiling on {device}{threads}, in float32, at batch size {batch_size}.")
    rows: list[Cost] = []
    for name, size in track(product(models, sizes), "Profiling", len(models) * len(sizes)):
        try:
            rows += _costs(name, models[name], size, batch_size, device)
        except torch.OutOfMemoryError:
            log.warning(f"{name} at {size} tokens does not fit. Try a smaller --batch-size.")
    if not rows:
        raise UsageError(f"Nothing fits on {device}. Lower --tokens or --batch-size.")
    return rows


def token_counts(tokens: str | Sequence[int]) -> list[int]:
    """`128..512` is 128, 256 and 512; `64,100` is those two."""
    counts: list[int] = []
    if not isinstance(tokens, str):
        counts = list(tokens)
    elif ends := re.fullmatch(r"(\d{1,9})\.\.(\d{1,9})", tokens):
        low, high = map(int, ends.groups())
        counts = [2**power for power in range(high.bit_length()) if 2**power >= low]
    elif re.fullmatch(r"\d{1,9}(,\d{1,9})*", tokens):
        counts = [int(count) for count in tokens.split(",")]
    if not counts or not FEWEST_TOKENS <= min(counts) <= max(counts) <= MOST_TOKENS:
        raise UsageError(
            f"--tokens {tokens}: expected a range of powers of two such as 128..4096, or a list "
            f"such as 64,100, from {FEWEST_TOKENS} to {MOST_TOKENS}."
        )
    return sorted(set(counts))


def sized(settings: Architecture, tokens: int) -> Architecture:
    """For a cloud of 16 points a token. Where a model has no patches, its scales grow instead."""
    if isinstance(settings, MlgtmSettings | DelaSettings):
        growth = tokens * POINTS_PER_TOKEN / USUAL_POINTS
        counts = [max(1, round(count * growth)) for count in settings.points]
        return settings.model_copy(update={"points": counts})
    return settings.model_copy(update={"patches": tokens} if hasattr(settings, "patches") else {})


def _costs(
    name: str, subject: Subject, tokens: int, batch_size: int, device: torch.device
) -> list[Cost]:
    settings, classes = sized(subject.settings, tokens), subject.classes
    network = (
        settings.segmenter(classes, subject.parts)
        if subject.parts
        else settings.classifier(classes)
    )
    if network is None:
        raise UsageError(f"{name} cannot label parts. Leave out --task.")
    network.eval().requires_grad_(False)
    points = tokens * POINTS_PER_TOKEN
    counts = count_macs(network, points, settings.channels)
    written = count_written_macs(network, points, settings.channels)
    sphere = torch.randn(batch_size, points, 3, generator=torch.Generator().manual_seed(0))
    clouds = F.normalize(sphere, dim=2).repeat(1, 1, settings.channels // 3).to(device)
    network = network.to(device)
    forward(network, clouds[:1])  # libraries take their lasting workspaces at first use
    peaks = measure_peaks(network, clouds)  # also the warm-up at this size
    passes: list[dict[str, float]] = []
    while sum(each["total"] for each in passes) < REPEAT_SECONDS:
        passes.append(measure_seconds(network, clouds))
    layers = {"total": network, "grouping": nn.Identity(), **layers_of(network)}
    seconds = {part: min(each[part] for each in passes) for part in counts}
    return [
        Cost(
            model=name,
            part=part,
            tokens=tokens,
            points=points,
            batch_size=batch_size,
            parameters=sum(parameter.numel() for parameter in layers[part].parameters()),
            macs=macs,
            written_macs=written[part],
            scan_macs=scan_macs,
            seconds=seconds[part],
            clouds_per_second=batch_size / seconds[part],
            peak_bytes=peaks[part],
        )
        for part, (macs, scan_macs) in counts.items()
    ]
