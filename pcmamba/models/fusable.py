"""Modules that a layer may fuse with their neighbours, reading their weights and not calling them.

That is right only while a module is as we made it. One that the user has replaced, hooked or set
up otherwise is called, and the layer around it runs as its paper writes it.
"""

from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from pcmamba import ops
from pcmamba.ops.norm import require_rows


class Fusable(nn.Module):
    """Keeps the handles of its hooks, as torch has no public way to ask for them."""

    handles: tuple[RemovableHandle, ...] = ()

    def register_forward_hook(self, *arguments: Any, **options: Any) -> RemovableHandle:
        return self._kept(super().register_forward_hook(*arguments, **options))

    def register_forward_pre_hook(self, *arguments: Any, **options: Any) -> RemovableHandle:
        return self._kept(super().register_forward_pre_hook(*arguments, **options))

    def register_full_backward_hook(self, *arguments: Any, **options: Any) -> RemovableHandle:
        return self._kept(super().register_full_backward_hook(*arguments, **options))

    def register_full_backward_pre_hook(self, *arguments: Any, **options: Any) -> RemovableHandle:
        return self._kept(super().register_full_backward_pre_hook(*arguments, **options))

    def register_backward_hook(self, *arguments: Any, **options: Any) -> RemovableHandle:
        return self._kept(super().register_backward_hook(*arguments, **options))

    def _kept(self, handle: RemovableHandle) -> RemovableHandle:
        self.handles = (*filter(_is_live, self.handles), handle)
        return handle

    def is_standard(self) -> bool:
        """Whether its settings are those that fused operations assume."""
        return True


class Linear(Fusable, nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return ops.linear(input, self.weight, self.bias)


class BatchNorm(Fusable, nn.BatchNorm1d):
    def forward(self, input: Tensor) -> Tensor:
        require_rows(self, input.numel() // self.num_features)
        return super().forward(input)

    def is_standard(self) -> bool:
        # `update_bn` asks for a plain average; adapting at test time drops the running moments.
        return self.momentum is not None and self.track_running_stats and self.affine


class RMSNorm(Fusable, nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        assert self.eps is not None
        return ops.rms_norm(x, self.weight, self.eps)


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return ops.layer_norm(input, self.weight, self.bias, self.eps)


class Sequential(Fusable, nn.Sequential):
    pass


class GELU(nn.GELU):
    def forward(self, input: Tensor) -> Tensor:
        return ops.gelu(input) if self.approximate == "none" else super().forward(input)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return ops.dropout(input, self.p) if self.training else input


_LEAVES = Linear, BatchNorm, RMSNorm
_PACKAGE = __name__.rpartition(".")[0]


def untouched(*modules: nn.Module, inner: bool = True) -> bool:
    """Whether these modules are ours, as we made them, and without hooks; `inner` ones too."""
    for module in modules:
        if not isinstance(module, Fusable) or "forward" in vars(module):
            return False
        if not (type(module).__module__.startswith(_PACKAGE) and module.is_standard()):
            return False
        if any(map(_is_live, module.handles)):
            return False
        if inner and not isinstance(module, _LEAVES) and not untouched(*module.children()):
            return False
    return True


def _is_live(handle: RemovableHandle) -> bool:
    return handle.id in (handle.hooks_dict_ref() or ())
