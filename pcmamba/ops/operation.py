"""Puts an operation's definition and kernels behind one call, registered with `torch.library`."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from pcmamba.ops.backends import backend_for

_LIBRARY = torch.library.Library("pcmamba", "DEF")
_KERNEL_PACKAGES = {"numba": "cpu", "triton": "gpu"}
_DEFINITION_ONLY = {"numba": (torch.float64, torch.float16), "triton": (torch.float64,)}


class Operation:
    """`torch.ops.pcmamba.<name>`, its backward, and the choice between them and the definition.

    The definition in `ops/<file>.py` has its kernels in `ops/cpu/<file>.py` and
    `ops/gpu/<file>.py`. Kernels fill buffers and return nothing:

        name(*arguments, *buffers)
        name_backward(grad, *arguments, *buffers[1:], *gradients)

    `buffers(*arguments)` allocates the result, then whatever else the backward kernel needs.
    There is one contiguous gradient for each floating-point tensor among the arguments.
    A peer library's adapter, `ops.peers.name(*arguments)`, returns the result.
    """

    def __init__(
        self,
        name: str,
        schema: str,
        definition: Callable[..., Tensor],
        buffers: Callable[..., list[Tensor]],
        backends: tuple[str, ...],
        differentiable: bool = True,
    ) -> None:
        self.name, self.definition, self.buffers = name, definition, buffers
        self.backends = backends
        self.file = definition.__module__.rpartition(".")[2]
        self.forward = _register(
            name, f"{schema}, str backend", self._forward, lambda *given: buffers(*given[:-1])
        )
        if not differentiable:
            return
        self.backward = _register(
            f"{name}_backward",
            f"Tensor grad, {schema}, Tensor[] buffers, str backend",
            self._backward,
            lambda grad, *given: _gradients(given[:-2]),
        )
        torch.library.register_autograd(
            f"pcmamba::{name}", self._differentiate, setup_context=self._save, lib=_LIBRARY
        )

    def __call__(self, *arguments: Any) -> Tensor:
        backend = self.backend(arguments[0])
        if backend == "reference":
            return self.definition(*arguments)
        if backend in _KERNEL_PACKAGES:
            return self.forward(*arguments, backend)[0]
        return getattr(import_module("pcmamba.ops.peers"), self.name)(*arguments)

    def backend(self, first: Tensor) -> str:
        backend = backend_for(first.device, self.backends)
        return "reference" if first.dtype in _DEFINITION_ONLY.get(backend, ()) else backend

    def _kernel(self, backend: str, name: str) -> Callable[..., None]:
        return getattr(import_module(f"pcmamba.ops.{_KERNEL_PACKAGES[backend]}.{self.file}"), name)

    def _forward(self, *given: Any) -> list[Tensor]:
        *arguments, backend = given
        buffers = self.buffers(*arguments)
        self._kernel(backend, self.name)(*arguments, *buffers)
        return buffers

    def _backward(self, grad: Tensor, *given: Any) -> list[Tensor]:
        *arguments, buffers, backend = given
        gradients = _gradients(arguments)
        self._kernel(backend, f"{self.name}_backward")(grad, *arguments, *buffers, *gradients)
        return gradients

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
        ctx.plain = [None if isinstance(given, Tensor) else given for given in inputs]
        tensors = [given if isinstance(given, Tensor) else None for given in inputs]
        ctx.save_for_backward(*tensors, *output[1:])
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)

    def _differentiate(self, ctx: Any, grads: list[Tensor]) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        *arguments, backend = (p if t is None else t for p, t in zip(ctx.plain, saved))
        gradients = iter(self.backward(grads[0], *arguments, saved[len(ctx.plain) :], backend))
        return *(next(gradients) if _is_real(given) else None for given in arguments), None


def _register(name: str, schema: str, kernel: Callable, shapes: Callable) -> Callable:
    # Not `custom_op`: its first call imports the compiler stack, which doubles start-up.
    _LIBRARY.define(f"{name}({schema}) -> Tensor[]")
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, shapes, "Meta")
    return getattr(torch.ops.pcmamba, name).default


def _is_real(given: Any) -> bool:
    return isinstance(given, Tensor) and given.is_floating_point()


def _gradients(arguments: Any) -> list[Tensor]:
    return [given.new_empty(given.shape) for given in arguments if _is_real(given)]


def require_shape(name: str, tensor: Tensor | None, *shape: int | None) -> None:
    """Kernels do not check bounds, so entry points check shapes. None matches any size."""
    if tensor is not None and (
        tensor.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, tensor.shape))
    ):
        expected = ", ".join("any" if n is None else str(n) for n in shape)
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}; expected ({expected})")


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
