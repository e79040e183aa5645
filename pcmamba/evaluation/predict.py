"""Runs a trained network over clouds, in float32, the same way for every command."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pcmamba import distributed
from pcmamba.datasets.augment import TURNS
from pcmamba.models.base import PointClassifier
from pcmamba.progress import track

Arrays = tuple[np.ndarray, ...]


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


def over_batches(
    work: Callable[[np.ndarray], Arrays], rows: np.ndarray, batch_size: int, description: str
) -> Arrays:
    """Join `work(batch of rows)` in order. Processes share the batches, so none is padded."""
    batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    own = batches[distributed.rank() :: distributed.world_size()]
    shares = distributed.all_gather([work(batch) for batch in track(own, description, len(own))])
    done = [shares[n % len(shares)][n // len(shares)] for n in range(len(batches))]
    return tuple(np.concatenate(column) for column in zip(*done))


@torch.inference_mode()
def class_scores(network: PointClassifier, clouds: Tensor, principal: bool) -> Arrays:
    """(batch, n, 3) -> logits (batch, passes, classes) and mean features (batch, width).

    A cloud along its principal axes gets a pass in each of its four frames.
    """
    clouds = clouds.to(device_of(network))
    turns = clouds.new_tensor(TURNS if principal else TURNS[:1])
    features = network.features((clouds[:, None] * turns[:, None]).flatten(0, 1))
    features = features.unflatten(0, (len(clouds), -1))
    return network.output(features).cpu().numpy(), features.mean(1).cpu().numpy()


@torch.inference_mode()
def part_scores(
    network: nn.Module, clouds: Tensor, categories: np.ndarray, part_offsets: Sequence[int]
) -> Tensor:
    """(batch, n, parts) logits, minus infinity for the parts of other categories."""
    device = device_of(network)
    category = torch.as_tensor(categories, device=device)
    logits = network(clouds.to(device), category)
    offsets, part = category.new_tensor(part_offsets), torch.arange(logits.shape[2], device=device)
    outside = (part < offsets[category, None]) | (part >= offsets[category + 1, None])
    return logits.masked_fill(outside[:, None], -torch.inf)
