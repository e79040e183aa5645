import os

import numpy as np
import pytest
import tiny
import torch

from pcmamba.errors import PcmError
from pcmamba.models.architectures import model_settings
from pcmamba.models.file import ModelCard
from pcmamba.scans.handling import InputHandling
from pcmamba.training.start import load_start

MIXER = {
    "A_log": [768, 16],
    "D": [768],
    "in_proj.weight": [1536, 384],
    "conv1d.weight": [768, 1, 4],
    "conv1d.bias": [768],
    "x_proj.weight": [56, 768],
    "dt_proj.weight": [768, 24],
    "dt_proj.bias": [768],
    "out_proj.weight": [384, 768],
}


def layers(prefix, weights, norms=()):
    shapes = {}
    for name, shape in weights.items():
        shapes |= {f"{prefix}{name}.weight": shape, f"{prefix}{name}.bias": shape[:1]}
    for name in norms:
        statistics = {"running_mean": weights[name], "running_var": weights[name]}
        shapes |= {f"{prefix}{name}.{key}": shape for key, shape in statistics.items()}
        shapes[f"{prefix}{name}.num_batches_tracked"] = []
    return shapes


def blocks(depth):
    shapes = layers(
        "blocks.", {"norm_f": [384]} | {f"layers.{i}.norm": [384] for i in range(depth)}
    )
    return shapes | {
        f"blocks.layers.{i}.mixer.{n}": s for i in range(depth) for n, s in MIXER.items()
    }


BACKBONE = (
    {f"OrderScale_{kind}_{order}": [384] for kind in ("gamma", "beta") for order in (1, 2)}
    | layers("encoder.first_conv.", {0: [128, 3, 1], 1: [128], 3: [256, 128, 1]}, [1])
    | layers("encoder.second_conv.", {0: [512, 512, 1], 1: [512], 3: [384, 512, 1]}, [1])
    | layers("pos_embed.", {0: [128, 3], 2: [384, 128]})
    | blocks(12)
)
CLASSIFIER = BACKBONE | layers(
    "cls_head_finetune.", {0: [256, 384], 1: [256], 4: [256, 256], 5: [256], 8: [15, 256]}, [1, 5]
)
PRETRAINED = (
    {f"MAE_encoder.{name}": shape for name, shape in BACKBONE.items()}
    | {f"MAE_decoder.{name}": shape for name, shape in blocks(4).items()}
    | layers("decoder_pos_embed.", {0: [128, 3], 2: [384, 128]})
    | layers("increase_dim.", {0: [96, 384, 1]})
    | {"mask_token": [1, 1, 384]}
)


def load(tmp_path, shapes, model="pointmamba", **extra):
    """Each tensor is filled with its place in `shapes`."""
    weights = {
        f"module.{n}": torch.tensor(float(i)).expand(s) for i, (n, s) in enumerate(shapes.items())
    }
    torch.save({"base_model": weights, **extra}, tmp_path / "published.pth")
    card = ModelCard(
        name=model,
        task="classes",
        model=model_settings(model),
        classes=list("abcdefghijklmno"),
        handling=InputHandling(),
    )
    network = card.build()
    return network, load_start(network, card, str(tmp_path / "published.pth"))


def test_every_key_of_a_classifier_finds_its_place(tmp_path):
    assert len(CLASSIFIER) == 176
    network, message = load(tmp_path, CLASSIFIER)
    assert message.endswith("published.pth.")
    values = torch.cat([tensor.flatten()[[0, -1]] for tensor in network.state_dict().values()])
    assert values.unique().tolist() == list(range(176))
    place = list(CLASSIFIER).index
    assert network.backbone.order_gain[1, 0, 0] == place("OrderScale_gamma_2")
    assert network.backbone.blocks.layers[7].ssm.dt_bias[0] == place(
        "blocks.layers.7.mixer.dt_proj.bias"
    )


def test_manbo_starts_from_pointmambas_pre_training(tmp_path):
    message = load(tmp_path, PRETRAINED, "manbo")[1]
    assert "Reset: head, lmga, output." in message
    assert "Not used: decoder, decoder_position, mask_token, to_points." in message


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        (CLASSIFIER | {"cls_token": [1, 1, 384]}, "cls_token"),
        ({"norm.weight": [384]}, "old"),
        ({n: s for n, s in CLASSIFIER.items() if "layers.11" not in n}, "do not fit"),
    ],
)
def test_another_model_is_refused(tmp_path, shapes, cause):
    with pytest.raises(PcmError, match=cause):
        load(tmp_path, shapes)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(PcmError, match="could run code"):
        load(tmp_path, {}, extra=MakesAFolder())
    assert not (tmp_path / "made").exists()


def test_eval_scores_a_checkpoint_on_a_set_with_as_many_classes(pcm):
    weights = {name: torch.full(shape, 0.01) for name, shape in CLASSIFIER.items()}
    weights["cls_head_finetune.8.bias"][4] = 100
    torch.save({"base_model": weights}, "published.pth")
    for classes in 15, 3:
        for split, first in ("train", 0), ("test", 100):
            clouds = [tiny.piece("box", first + n, 64) for n in range(classes)]
            np.savez(split, points=clouds, labels=np.arange(classes))
        pcm("prepare", "arrays", ".", "--name", f"of-{classes}")
    scored = pcm("eval", "published.pth", "--data", "of-15", "--json")
    assert [row[4] for row in scored.json["confusion"]] == [1] * 15
    assert "1024 points, 64 patches" in scored.err
    assert "has 15 classes" in pcm("eval", "published.pth", "--data", "of-3").err
