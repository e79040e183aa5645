"""What MANBO's priority scores look like, and how much its groups depend on the measure."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from pcmamba.evaluation.predict import device_of
from pcmamba.evaluation.setup import Setup
from pcmamba.evaluation.subset import Arrays, Subset, over_batches
from pcmamba.models.manbo import Manbo, ManboSettings
from pcmamba.models.ordering import priority_groups

SHAPES_SHOWN = 8


def surface_variation(patches: Tensor) -> Tensor:
    """(..., points, 3) -> the least eigenvalue's share: 0 for a plane, 1/3 for a ball."""
    centred = (patches - patches.mean(-2, keepdim=True)).double()
    spreads = torch.linalg.eigvalsh(centred.mT @ centred).clamp(min=0)
    return spreads[..., 0] / spreads.sum(-1).clamp(min=1e-30)


def regrouped_share(first: Tensor, second: Tensor) -> float:
    """The share of patches that two (clouds, patches) scores put in different groups."""
    return (priority_groups(first) != priority_groups(second)).double().mean().item()


def rank_correlation(first: Tensor, second: Tensor) -> float:
    """Spearman's, within each cloud and averaged. Ties are broken as PAOS breaks them."""
    gaps = first.argsort(stable=True).argsort() - second.argsort(stable=True).argsort()
    patches = first.shape[1]
    return 1 - 6 * gaps.double().square().sum(1).mean().item() / (patches * (patches**2 - 1))


@torch.inference_mode()
def analyse_priority(
    setup: Setup, rivals: Mapping[str, ManboSettings]
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Findings, and arrays to draw. Each rival's measure is applied to this model's attention."""
    from scipy.stats import skew

    scorer, subset = setup.scorer, setup.subset
    backbone = scorer.predictor.network.backbone
    assert isinstance(backbone, Manbo)

    def tokenise(batch: Subset) -> Arrays:
        clouds = torch.from_numpy(batch.model_inputs(scorer.card))
        tokens = backbone.tokenise(clouds.to(device_of(backbone)))
        assert tokens.attention is not None and tokens.priority is not None
        variation = surface_variation(tokens.offsets.cpu())
        found = tokens.centres, tokens.attention, tokens.priority, variation
        return tuple(each.cpu().numpy() for each in found)

    found = over_batches(tokenise, subset, scorer.batch_size, "Scoring patches")
    centres, attention, priority, variation = map(torch.from_numpy, found)
    groups = priority_groups(priority)
    findings = {
        "mean score": priority.mean().item(),
        "skewness of the scores": skew(priority.double().flatten().numpy()),
        "surface variation, low group over high": (
            variation[groups == 0].mean() / variation[groups == 2].mean()
        ).item(),
    }
    for name, rival in rivals.items():
        other = rival.priorities(attention, centres)
        findings[f"{name}: share of patches regrouped"] = regrouped_share(priority, other)
        findings[f"{name}: rank correlation"] = rank_correlation(priority, other)

    shown = np.unique(np.linspace(0, len(subset) - 1, SHAPES_SHOWN).astype(int))
    arrays = {
        "priority": priority.numpy(),
        "groups": groups.numpy(),
        "variation": variation.numpy(),
        "clouds": subset[shown].clouds(scorer.points),
        "centres": centres[shown].numpy(),
        "shown": shown,
        "names": np.array(subset.classes)[subset.labels[shown]],
    }
    return {name: float(value) for name, value in findings.items() if np.isfinite(value)}, arrays
