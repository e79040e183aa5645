"""How well a frozen encoder separates classes: a linear probe, cluster scores and t-SNE."""

import numpy as np
import torch
from torch import Tensor, nn

from pcmamba.ablation.schedule import Attempt
from pcmamba.errors import PcmError, UsageError
from pcmamba.evaluation import metrics
from pcmamba.evaluation.predict import Arrays, over_batches
from pcmamba.models.file import load_model
from pcmamba.models.manbo import Manbo, ManboSettings
from pcmamba.training.data import select
from pcmamba.training.tasks import EVALUATION_BATCH

SETTLING_CLOUDS = 512
PENALTIES = np.logspace(-2, 5, 15)
PERPLEXITY = 30


def require_clusters(attempts: list[Attempt], split: str) -> None:
    attempt = attempts[0]
    if any(other.prepared.path != attempt.prepared.path for other in attempts):
        raise UsageError("Features are compared on one set. Take `data` out of the variants.")
    labels = attempt.prepared.labels[attempt.prepared.rows(split)]
    if not 2 <= len(set(labels)) < len(labels):
        raise PcmError(
            f"{attempt.prepared.path}: cluster scores need {split} samples of two classes, and "
            "more samples than classes. Use another --split or --data."
        )


def frozen_encoder(attempt: Attempt) -> Manbo:
    """The pre-trained encoder, or a random one for a variant that does not pre-train."""
    assert isinstance(attempt.inference, ManboSettings)
    torch.manual_seed(attempt.settings.seed)
    encoder = Manbo(attempt.inference, pooling=False)
    if attempt.pretraining:
        pretrained = load_model(attempt.pretraining.run.path).network.get_submodule("backbone")
        encoder.load_state_dict(pretrained.state_dict())
    return encoder.eval()


def encode(encoder: Manbo, clouds: Tensor) -> Tensor:
    """(batch, points, 3) -> the mean and the max of the output tokens."""
    tokens = encoder.tokenise(clouds)
    x = encoder.blocks(encoder.sequence(tokens.features, tokens.centres, tokens.orders))
    return torch.cat((x.mean(1), x.amax(1)), 1)


@torch.no_grad()
def settle_norms(encoder: Manbo, clouds: Tensor) -> None:
    """Measure the batch norms' statistics afresh. A random encoder has none, and would lose."""
    for norm in encoder.modules():
        if isinstance(norm, nn.BatchNorm1d):
            norm.reset_running_stats()
    norms = [module.train() for module in encoder.modules() if isinstance(module, nn.BatchNorm1d)]
    for seen, batch in enumerate(clouds.split(EVALUATION_BATCH), 1):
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


def probe(
    attempt: Attempt, split: str, device: torch.device
) -> tuple[dict[str, float], dict[str, float], np.ndarray]:
    """The probe's accuracies, the cluster scores and the (samples, 2) t-SNE map of `split`."""
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import StandardScaler

    settings, encoder = attempt.settings, frozen_encoder(attempt).to(device)
    selection, scored = select(attempt.prepared, settings), attempt.prepared.rows(split)
    mixed = np.random.default_rng(0).permutation(selection.train)[:SETTLING_CLOUDS]
    settle_norms(encoder, selection.clouds(mixed, settings.points).to(device))

    @torch.inference_mode()
    def encoded(rows: np.ndarray) -> Arrays:
        return (encode(encoder, selection.clouds(rows, settings.points).to(device)).cpu().numpy(),)

    taught, tested = (
        over_batches(encoded, rows, EVALUATION_BATCH, "Encoding")[0].astype(np.float64)
        for rows in (selection.train, scored)
    )
    scaler = StandardScaler().fit(taught)
    taught, tested = scaler.transform(taught), scaler.transform(tested)
    # The penalty is chosen by leaving one training sample out.
    classifier = RidgeClassifierCV(PENALTIES).fit(taught, selection.labels[selection.train])
    truth = selection.labels[scored]
    tsne = TSNE(perplexity=min(PERPLEXITY, (len(scored) - 1) / 3), random_state=0)
    return (
        metrics.accuracies(truth, classifier.predict(tested)),
        cluster_scores(tested, truth),
        tsne.fit_transform(tested),
    )
