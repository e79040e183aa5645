"""One optimisation step, which never waits for the device."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pcmamba import distributed
from pcmamba.evaluation.predict import device_of
from pcmamba.ops.backends import REQUIREMENTS, backend_for
from pcmamba.ops.devices import has_bfloat16
from pcmamba.ops.replay import Replayed
from pcmamba.progress import log
from pcmamba.training.batches import Batch
from pcmamba.training.muon import Muon
from pcmamba.training.settings import Settings
from pcmamba.training.tasks import Task

NORM_MOMENTUM = 0.1
SLOW_REPLAYED_STEPS = 30  # by then, each size of batch has usually been recorded


def learning_rate(settings: Settings, step: int, steps: int) -> float:
    """A linear warm-up, then half a cosine down to `final_lr`."""
    warm = settings.warmup * steps
    if step < warm:
        share = min((step + 1) / warm, 1)
    else:
        share = (1 + math.cos(math.pi * (step - warm) / (steps - warm))) / 2
    floor = min(settings.final_lr, settings.lr)
    return floor + share * (settings.lr - floor)


def trains_in_bfloat16(settings: Settings, device: torch.device) -> bool:
    if settings.precision == "auto":
        return has_bfloat16(device)
    return settings.precision == "bfloat16"


def replay_obstacle(settings: Settings, device: torch.device) -> str | None:
    """Why the steps cannot be replayed as a CUDA graph, if they cannot."""
    if device.type != "cuda" or backend_for(device, tuple(REQUIREMENTS)) != "triton":
        return "it needs a GPU and the triton back end"
    if distributed.world_size() > 1 or settings.compile:
        return "it needs a single device, and compile=false"
    if settings.plugins_in_step:
        return "a plug-in's Python may do something else at each step"
    if getattr(settings.model, "order", None) == "spectral":
        return "the spectral order waits for the device"
    return None


def make_optimizer(network: nn.Module, settings: Settings) -> torch.optim.Optimizer:
    """Only weight matrices decay: not biases, norms, tokens, OrderScale or the scan's A."""
    learning = {name: p for name, p in network.named_parameters() if p.requires_grad}
    decayed = {name: p for name, p in learning.items() if name.endswith("weight") and p.ndim > 1}
    groups = [
        {"params": list(decayed.values()), "weight_decay": settings.weight_decay},
        {"params": [p for name, p in learning.items() if name not in decayed], "weight_decay": 0.0},
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.lr, momentum=0.9, fused=True)
    if settings.optimizer == "muon":
        hidden: list[Tensor] = [weight for name, weight in decayed.items() if "output" not in name]
        lowered = trains_in_bfloat16(settings, device_of(network))
        return Muon(groups, settings.lr, hidden, torch.bfloat16 if lowered else torch.float32)
    return torch.optim.AdamW(groups, settings.lr, fused=True)


class Stepper:
    def __init__(self, task: Task) -> None:
        self.task, settings = task, task.settings
        self.optimizer = make_optimizer(task.network, settings)
        self.device = device_of(task.network)
        self.bfloat16 = trains_in_bfloat16(settings, self.device)
        self.norms = [m for m in task.network.modules() if isinstance(m, nn.BatchNorm1d)]
        self.weights = [weight for weight in task.network.parameters() if weight.requires_grad]
        self.forward = task.network
        if distributed.world_size() > 1:
            self.forward = DistributedDataParallel(self.forward)
        if settings.compile:
            self.forward = torch.compile(self.forward, mode="reduce-overhead")
        self.replayed, self.slow_steps = None, 1  # the first step compiles kernels
        # No refusal: a run that began on a card may be resumed on another machine.
        if settings.replay and (obstacle := replay_obstacle(settings, self.device)):
            log.warning(f"Steps are not replayed here: {obstacle}.")
        elif settings.replay:
            self.replayed = Replayed(self._step_on_tensors, self.device)
            self.slow_steps = SLOW_REPLAYED_STEPS

    def __call__(self, batch: Batch, lr: float) -> dict[str, Tensor]:
        """The figures to log, which hold until the next step."""
        if self.replayed is None:
            return self._step(batch, lr)
        numbers = (torch.full((), float(n), device=self.device) for n in (lr, batch.progress))
        return self.replayed(*numbers, batch.points, batch.labels, batch.parts, batch.mixed_labels)

    def _step_on_tensors(self, lr: Tensor, progress: Tensor, *batch: Any) -> dict[str, Tensor]:
        for group in self.optimizer.param_groups:  # fused ones always are, but torch checks this
            group["capturable"] = torch.cuda.is_current_stream_capturing()
        return self._step(replace(Batch(*batch), progress=progress), lr)

    def _step(self, batch: Batch, lr: float | Tensor) -> dict[str, Tensor]:
        # The first batch replaces the running statistics, or a short run would keep their start.
        for norm in self.norms:
            norm.momentum = NORM_MOMENTUM if self.optimizer.state else 1.0
        self.optimizer.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            losses = self.task.losses(self.forward, batch)
        (losses["loss"] * batch.share).backward()
        gradient_norm = self._clip(self.task.settings.clip)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()
        logged = {name: loss.detach() * batch.share for name, loss in losses.items()}
        return logged | {"gradient_norm": gradient_norm}

    def _clip(self, most: float | None) -> Tensor:
        """Gives the norm before clipping."""
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        # A GPU is not asked: that would wait.
        if most and (self.device.type != "cpu" or not norm <= most):
            nn.utils.clip_grads_with_norm_(self.weights, most, norm, foreach=True)
        return norm
