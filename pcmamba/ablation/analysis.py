"""What the `priority` and `features` studies find beyond their scores."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from pcmamba.ablation.priority import analyse_priority
from pcmamba.ablation.schedule import Attempt
from pcmamba.ablation.scoring import Scores, trial_of
from pcmamba.models.manbo import ManboSettings
from pcmamba.storage import atomic_write


def analyse(
    kind: str, firsts: list[tuple[Attempt, Scores]], split: str, device: torch.device, folder: Path
) -> dict[str, float]:
    """Study each variant's first seed, and store what there is to draw in `folder`."""
    (attempt, _), *others = firsts
    findings: dict[str, float] = {}
    arrays: dict[str, Any]
    if kind == "priority":
        rivals = {
            each.variant: each.inference
            for each, _ in others
            if isinstance(each.inference, ManboSettings)
        }
        findings, arrays = analyse_priority(trial_of(attempt, split, device), rivals)
        arrays["variant"] = np.array(attempt.variant)
    else:
        prepared = attempt.prepared
        arrays = {
            "variants": [each.variant for each, _ in firsts],
            "embeddings": [scores.embedding for _, scores in firsts],
            "labels": prepared.labels[prepared.rows(split)],
            "classes": prepared.index.classes,
        }
    with atomic_write(folder / f"{kind}.npz") as draft:
        np.savez_compressed(draft, **arrays)
    return findings
