"""How well a frozen encoder separates classes: a linear probe, cluster scores and t-SNE."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pcmamba.ablation.plan import Trial
from pcmamba.errors import PcmError, UsageError
from pcmamba.evaluation import metrics
from pcmamba.evaluation.ancestry import lineage_of
from pcmamba.evaluation.features import encode
from pcmamba.evaluation.held_out import held_out
from pcmamba.evaluation.predict import PASSES_AT_ONCE
from pcmamba.evaluation.probes import linear_probe, standardised
from pcmamba.evaluation.subset import Arrays, Subset, over_batches
from pcmamba.isolation import seed_torch
from pcmamba.models.file import load_model
from pcmamba.models.manbo import Manbo, ManboSettings

SETTLING_CLOUDS = 512
PERPLEXITY = 30


@dataclass(frozen=True)
class Probe:
    accuracies: dict[str, float]  # of a linear classifier on the features
    cluster_scores: dict[str, float]
    labels: np.ndarray  # (samples,)
    embedding: np.ndarray  # (samples, 2), by t-SNE


def require_clusters(trials: list[Trial], split: str) -> None:
    prepared = trials[0].job.prepared
    if any(trial.job.prepared is not prepared for trial in trials):
        raise UsageError("Features are compared on one set. Take `data` out of the variants.")
    labels = [sample.label for sample in prepared.index.samples if sample.split == split]
    if not 2 <= len(set(labels)) < len(labels):
        raise PcmError(
            f"{prepared.path}: cluster scores need {split} samples of two classes, and "
            "more samples than classes. Use another --split or --data."
        )


def frozen_encoder(trial: Trial, device: torch.device) -> Manbo:
    """The pre-trained encoder, or a random one for a variant that does not pre-train."""
    assert isinstance(trial.inference, ManboSettings)
    seed_torch(trial.job.settings.seed, device)
    encoder = Manbo(trial.inference, pooling=False)
    if trial.pretraining:
        pretrained = load_model(trial.pretraining.folder.path).network.get_submodule("backbone")
        encoder.load_state_dict(pretrained.state_dict())
    return encoder.to(device).eval()


@torch.no_grad()
def settle_norms(encoder: Manbo, clouds: Tensor) -> None:
    """Measure the batch norms' statistics afresh. A random encoder has none, and would lose."""
    norms = [module for module in encoder.modules() if isinstance(module, nn.BatchNorm1d)]
    for norm in norms:
        norm.train().reset_running_stats()
    for seen, batch in enumerate(clouds.split(PASSES_AT_ONCE), 1):
        for norm in norms:
            norm.momentum = 1 / seen  # the plain mean over batches
        encode(encoder, batch)
    encoder.eval()


def cluster_scores(features: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """The ratio is of the mean distances between samples of different classes and of the same."""
    from scipy.spatial.distance import pdist
    from sklearn.metrics import davies_bouldin_score, silhouette_score

    distances, same = pdist(features), pdist(labels[:, None]) == 0
    return {
        "silhouette": float(silhouette_score(features, labels)),
        "davies_bouldin": float(davies_bouldin_score(features, labels)),
        "inter_intra_ratio": float(distances[~same].mean() / max(distances[same].mean(), 1e-12)),
    }


def probe(trial: Trial, split: str, device: torch.device) -> Probe:
    from sklearn.manifold import TSNE

    job = trial.job
    points, inputs = job.settings.points, job.settings.model.inputs
    start = trial.pretraining.folder.path if trial.pretraining else "scratch"
    splits = job.splits(lineage_of(start, job.prepared))
    train = splits.train
    scored = held_out(job.prepared, split, splits.lineage, trial.variant).subset

    encoder = frozen_encoder(trial, device)
    mixed = train[np.random.default_rng(0).permutation(len(train))[:SETTLING_CLOUDS]]
    settle_norms(encoder, torch.from_numpy(mixed.clouds(points, inputs)).to(device))

    @torch.inference_mode()
    def encoded(batch: Subset) -> Arrays:
        clouds = torch.from_numpy(batch.clouds(points, inputs)).to(device)
        return (encode(encoder, clouds).double().cpu().numpy(),)

    (train_features,) = over_batches(encoded, train, PASSES_AT_ONCE, "Encoding")
    (features,) = over_batches(encoded, scored, PASSES_AT_ONCE, "Encoding")
    train_features, features = standardised(train_features, features)
    predicted = linear_probe(train_features, train.labels, features)
    tsne = TSNE(perplexity=min(PERPLEXITY, (len(scored) - 1) / 3), random_state=0)
    return Probe(
        accuracies=metrics.accuracies(scored.labels, predicted),
        cluster_scores=cluster_scores(features, scored.labels),
        labels=scored.labels,
        embedding=tsne.fit_transform(features),
    )
