"""A vector for each cloud, from a classifier, a segmenter or a pre-trained encoder."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcmamba.evaluation.predict import Predictor, device_of, inference
from pcmamba.evaluation.subset import Arrays, Subset, over_batches
from pcmamba.models.manbo import Manbo
from pcmamba.models.point_mae import PointMae


def encode(encoder: Any, clouds: Tensor) -> Tensor:
    """(batch, points, channels) -> the mean and max of the output tokens, or what it pools."""
    if isinstance(encoder, Manbo):
        tokens = encoder.tokenise(clouds)
        x = encoder.blocks(encoder.sequence(tokens.features, tokens.centres, tokens.orders))
    elif isinstance(encoder, PointMae):
        x = encoder.patch_features(clouds)
    else:
        return encoder(clouds)
    return torch.cat((x.mean(1), x.amax(1)), 1)


def features_of(predictor: Predictor, clouds: np.ndarray) -> np.ndarray:
    """(clouds, views, n, channels) -> (clouds, width): the mean over the views and the frames."""
    if predictor.card.task == "classes":
        return predictor.classes(clouds).features
    with inference(predictor.network):
        views = torch.tensor(clouds, dtype=torch.float32, device=device_of(predictor.network))
        passes = views[:, :, None] * views.new_tensor(predictor.turns)[:, None]
        features = encode(predictor.network.backbone, passes.flatten(0, 2))
        return features.unflatten(0, (len(views), -1)).mean(1).cpu().numpy()


def subset_features(predictor: Predictor, subset: Subset, batch_size: int) -> np.ndarray:
    def encoded(batch: Subset) -> Arrays:
        return (features_of(predictor, batch.model_inputs(predictor.card)[:, None]),)

    return over_batches(encoded, subset, batch_size, "Encoding")[0]
