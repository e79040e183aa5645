"""Point-cloud Mamba models, and a classifier for statue fragments."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Resolved on first use, so that `import pcmamba` does not import torch.
_PUBLIC = {
    "PcmError": "errors",
    "ablate": "ablation.ablate",
    "create_model": "models.architectures",
    "evaluate": "evaluation.evaluate",
    "finetune": "training.commands",
    "load": "inference.classifier",
    "prepare": "datasets.prepare",
    "pretrain": "training.commands",
    "profile": "profiling.profile",
    "read_scan": "scans.read",
    "robustness": "evaluation.robustness",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'pcmamba' has no attribute {name!r}")
    return getattr(import_module(f"pcmamba.{_PUBLIC[name]}"), name)
