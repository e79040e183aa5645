"""Reads a checkpoint that PointMamba's authors published, as weights for our layers."""

import re
import warnings
from pathlib import Path

import torch
from torch import Tensor

from pcmamba.errors import PcmError

# Their names, after any `module.` and `MAE_encoder.` prefix, and ours.
_RENAMED = {
    r"encoder\.first_conv\.0": "backbone.encoder.first.linear",
    r"encoder\.first_conv\.1": "backbone.encoder.first.norm",
    r"encoder\.first_conv\.3": "backbone.encoder.middle",
    r"encoder\.second_conv\.0": "backbone.encoder.second.linear",
    r"encoder\.second_conv\.1": "backbone.encoder.second.norm",
    r"encoder\.second_conv\.3": "backbone.encoder.last",
    r"pos_embed": "backbone.position",
    r"blocks": "backbone.blocks",
    r"cls_head_finetune\.0": "head.0.0.linear",
    r"cls_head_finetune\.1": "head.0.0.norm",
    r"cls_head_finetune\.4": "head.1.0.linear",
    r"cls_head_finetune\.5": "head.1.0.norm",
    r"cls_head_finetune\.8": "output",
    r"decoder_pos_embed": "decoder_position",
    r"MAE_decoder\.blocks": "decoder",
    r"increase_dim\.0": "to_points",
    r"mask_token": "mask_token",
}
_IN_BLOCKS = {
    "norm_f.": "norm.",
    "mixer.conv1d.": "ssm.conv_",
    "mixer.dt_proj.bias": "ssm.dt_bias",
    "mixer.in_proj": "in_proj",
    "mixer.out_proj": "out_proj",
    "mixer.": "ssm.",
}
_ORDER_SCALE = {"gamma": "backbone.order_gain", "beta": "backbone.order_shift"}


def is_published_checkpoint(path: Path) -> bool:
    return path.suffix.lower() in (".pth", ".pt", ".ckpt")


def published_weights(path: Path) -> dict[str, Tensor]:
    """Every tensor of the file under our name for it. One that has none is an error."""
    theirs = {re.sub(r"^(module\.)?(MAE_encoder\.)?", "", k): t for k, t in _read(path).items()}
    ours = {}
    for kind, name in _ORDER_SCALE.items():
        pair = [theirs.pop(f"OrderScale_{kind}_{order}", None) for order in (1, 2)]
        if pair[0] is None or pair[1] is None:
            raise PcmError(
                f"{path}: has no OrderScale, so it is not from PointMamba's main branch. "
                "Files of the `old` branch hold another model."
            )
        ours[name] = torch.stack((pair[0], pair[1]))[:, None]
    for key, tensor in theirs.items():
        pattern = next((p for p in _RENAMED if re.match(rf"{p}(\.|$)", key)), None)
        if pattern is None:
            raise PcmError(f"{path}: holds '{key}', which is not a weight of PointMamba.")
        name = re.sub(pattern, _RENAMED[pattern], key, count=1)
        for old, new in _IN_BLOCKS.items():
            name = name.replace(old, new)
        ours[name] = tensor.squeeze()  # their pointwise layers are convolutions of width 1
    return ours


def _read(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
            weights = stored.get("base_model") or stored["model_state_dict"]
            return {str(key): tensor.detach() for key, tensor in weights.items()}
        except Exception:  # torch raises many kinds for a damaged or unsafe file
            raise PcmError(
                f"{path}: cut short, not a PointMamba checkpoint, or holds more than weights, "
                "which could run code. Download it again."
            ) from None
