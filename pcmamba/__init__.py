"""Point-cloud Mamba models, and a classifier for statue fragments."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0.dev0"

# Resolved on first use, so that `import pcmamba` does not import torch. __init__.pyi
# gives their types.
_MODULES = {
    "Ablation": "ablation.results",
    "Classifier": "inference.classifier",
    "Comparison": "ablation.results",
    "Dataset": "datasets.torch_dataset",
    "Embedding": "api.embed",
    "Evaluation": "evaluation.classes",
    "Overview": "overview",
    "PartEvaluation": "evaluation.parts",
    "PcmError": "errors",
    "Preparation": "datasets.summary",
    "ProbeEvaluation": "evaluation.probes",
    "Result": "inference.result",
    "Scan": "scans.scan",
    "Trained": "training.trainer",
    "ablate": "api.ablation",
    "classify": "api.classify",
    "create_model": "api.weights",
    "duplicates": "api.similar",
    "embed": "api.embed",
    "evaluate": "api.evaluation",
    "finetune": "api.training",
    "list_runs": "overview",
    "load": "inference.classifier",
    "prepare": "datasets.prepare",
    "pretrain": "api.training",
    "profile": "api.profiling",
    "read_scan": "scans.read",
    "register": "registry",
    "review_scans": "api.review",
    "robustness": "api.evaluation",
    "save": "api.weights",
    "similar": "api.similar",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pcmamba' has no attribute {name!r}")
    return getattr(import_module(f"pcmamba.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
