"""Runs a study's analysis on each variant's first seed, and stores what there is to draw."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from pcmamba.ablation.analyses.priority import analyse_priority
from pcmamba.ablation.plan import Trial
from pcmamba.ablation.scores import Scores, setup_of
from pcmamba.models.manbo import ManboSettings
from pcmamba.storage import atomic_write


def analyse(
    kind: str, firsts: list[tuple[Trial, Scores]], split: str, device: torch.device, folder: Path
) -> dict[str, float]:
    """The findings, by name."""
    (trial, _), *others = firsts
    findings: dict[str, float] = {}
    arrays: dict[str, Any]
    if kind == "priority":
        rivals = {
            each.variant: each.inference
            for each, _ in others
            if isinstance(each.inference, ManboSettings)
        }
        findings, arrays = analyse_priority(setup_of(trial, split, device), rivals)
        arrays["variant"] = np.array(trial.variant)
    else:
        arrays = {
            "variants": [each.variant for each, _ in firsts],
            "classes": trial.job.prepared.index.classes,
        }
        for n, (_, scores) in enumerate(firsts):
            arrays |= {f"embedding_{n}": scores.embedding, f"labels_{n}": scores.labels}
    with atomic_write(folder / f"{kind}.npz") as draft:
        np.savez_compressed(draft, **arrays)
    return findings
