"""Puts an operation's definition and kernels behind one call."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from pcmamba.errors import PcmError
from pcmamba.ops.backends import backend_for, cpu_uses_numba

_LIBRARY = torch.library.Library("pcmamba", "DEF")
_KERNEL_PACKAGES = {"numba": "cpu", "triton": "gpu"}
_KERNEL_TYPES = torch.float32, torch.bfloat16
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

    Compilers and tracers see the registered operator. Eager calls pass it by, as its dispatch
    takes longer than many a kernel.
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
        self.backends, self.differentiable = backends, differentiable
        self.file = definition.__module__.rpartition(".")[2]
        self.registered = _register(
            name, f"{schema}, str backend", self._forward, lambda *given: buffers(*given[:-1])
        )
        if not differentiable:
            return
        self.registered_backward = _register(
            f"{name}_backward",
            f"Tensor grad, {schema}, Tensor[] buffers, str backend",
            self._backward,
            lambda grad, *given: _gradients(given[:-2]),
        )
        torch.library.register_autograd(
            f"pcmamba::{name}",
            lambda ctx, grads: _differentiate(ctx, grads[0], self.registered_backward),
            setup_context=_save,
            lib=_LIBRARY,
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
        is_search_on_cpu = backend == "triton" and first.is_cpu and not self.differentiable
        if is_search_on_cpu and not import_module("pcmamba.ops.gpu.tiles").INTERPRETED:
            return "numba"  # scans are sampled on the CPU, wherever the network runs
        return "reference" if first.dtype in _DEFINITION_ONLY.get(backend, ()) else backend

    def forward(self, *given: Any) -> Sequence[Tensor]:
        """The arguments, then the back end -> the buffers, of which the result is the first."""
        if is_traced(given[0]):
            return self.registered(*given)
        if self.differentiable and torch.is_grad_enabled():
            return _Eager.apply(self._forward, self._backward, *given)
        return self._forward(*given)

    def _forward(self, *given: Any) -> list[Tensor]:
        *arguments, backend = given
        buffers = self.buffers(*arguments)
        _kernel(backend, self.file, self.name)(*arguments, *buffers)
        return buffers

    def _backward(self, grad: Tensor, *given: Any) -> list[Tensor]:
        *arguments, buffers, backend = given
        gradients = _gradients(arguments)
        _kernel(backend, self.file, f"{self.name}_backward")(grad, *arguments, *buffers, *gradients)
        return gradients


class Fused:
    """Several operations that the CPU does in one pass. Elsewhere the definition runs them in turn.

    So does anything that traces or counts the model. In `ops/cpu/<file>.py`:

        name(*arguments) -> the result, and whatever else the backward pass needs
        name_backward(grad, *arguments, *those) -> a gradient or None for each floating-point tensor
    """

    def __init__(self, name: str, file: str) -> None:
        self.name, self.file = name, file

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        forward = _kernel("numba", self.file, self.name)
        if not torch.is_grad_enabled():
            return forward(*arguments)
        return _Eager.apply(self._forward, self._backward, *arguments, "numba")

    def _forward(self, *given: Any) -> Sequence[Tensor]:
        return _kernel("numba", self.file, self.name)(*given[:-1])

    def _backward(self, grad: Tensor, *given: Any) -> Sequence[Tensor | None]:
        *arguments, kept, _ = given
        return _kernel("numba", self.file, f"{self.name}_backward")(grad, *arguments, *kept)


def fuses(first: Tensor) -> bool:
    """Whether `Fused` operations run on this input, and not their definitions."""
    return (
        not is_traced(first)
        and first.is_cpu
        and first.dtype in _KERNEL_TYPES
        and cpu_uses_numba()
        and product_dtype(first) in _KERNEL_TYPES
    )


def is_traced(tensor: Tensor) -> bool:
    """Whether a compiler, a tracer or a tensor subclass is watching the operations."""
    return (
        torch.compiler.is_compiling()
        or type(tensor) not in (Tensor, nn.Parameter)
        or tensor.is_meta
        or torch.jit.is_tracing()
    )


def product_dtype(x: Tensor) -> torch.dtype:
    """What `F.linear` would compute in."""
    device = "cpu" if x.is_cpu else x.device.type
    is_lowered = not x.is_meta and x.dtype != torch.float64 and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_lowered else x.dtype


def full_precision(x: Tensor) -> AbstractContextManager[Any]:
    """Switches autocast off on the device of `x`."""
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)


@cache
def _kernel(backend: str, file: str, name: str) -> Callable:
    return getattr(import_module(f"pcmamba.ops.{_KERNEL_PACKAGES[backend]}.{file}"), name)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Callable, backward: Callable, *given: Any) -> tuple[Tensor, ...]:
        outputs = forward(*given)
        ctx.run_backward = backward
        _save(ctx, given, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: None) -> tuple[Tensor | None, ...]:
        return None, None, *_differentiate(ctx, grad, ctx.run_backward)


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.plain, ctx.places, tensors = list(inputs), [], []
    for place, given in enumerate(inputs):
        if isinstance(given, Tensor):
            ctx.plain[place] = None
            ctx.places.append(place)
            tensors.append(given)
    ctx.save_for_backward(*tensors, *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, backward: Callable) -> tuple[Tensor | None, ...]:
    results: list[Tensor | None] = [None] * len(ctx.plain)
    if grad is None:
        return tuple(results)
    *arguments, backend = ctx.plain
    saved, real = ctx.saved_tensors, []
    for place, tensor in zip(ctx.places, saved):
        arguments[place] = tensor
        if tensor.is_floating_point():
            real.append(place)
    kept = saved[len(ctx.places) :]
    if torch.is_grad_enabled():  # create_graph=True
        gradients = _FirstDerivative.apply(
            lambda: backward(grad, *arguments, kept, backend), grad, *arguments
        )
    else:
        gradients = backward(grad, *arguments, kept, backend)
    for place, gradient in zip(real, gradients):
        results[place] = gradient
    return tuple(results)


class _FirstDerivative(torch.autograd.Function):
    """Kernels' gradients would pass for constants, and a second derivative be silently wrong."""

    @staticmethod
    def forward(ctx: Any, compute: Callable, *_: Any) -> tuple[Tensor | None, ...]:
        return tuple(compute())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> None:
        raise PcmError(
            "The kernels have no second derivative. Run the model inside "
            '`with pcmamba.ops.use_backend("reference"):`, which has.'
        )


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
    if tensor is None:
        return
    actual = tensor.shape
    fits = len(actual) == len(shape)
    for wanted, size in zip(shape, actual):
        if wanted is not None and wanted != size:
            fits = False
    if not fits:
        expected = ", ".join("any" if n is None else str(n) for n in shape)
        raise ValueError(f"{name} has shape {tuple(actual)}; expected ({expected})")


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
