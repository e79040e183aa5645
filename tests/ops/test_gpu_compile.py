"""Compiles each kernel for real cards, with no card. Run as a script, it prints what each uses."""

import json
import os
import re
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import pcmamba.ops.surface  # noqa: F401
from pcmamba import ops


def run_every_operation(dtype):
    """At the papers' sizes, on tensors that have shapes and no memory."""

    def real(*shape, dtype=dtype):
        return torch.empty(shape, dtype=dtype, device="meta", requires_grad=True)

    def parameter(*shape):
        return real(*shape, dtype=torch.float32)

    def both_ways(output):
        output.backward(torch.empty_like(output))

    for batch, length in (32, 256), (2, 4096):
        x, gate = real(batch, length, 1536).chunk(2, 2)
        _, B, C = real(batch, length, 56).split((24, 16, 16), 2)
        dt, A, D = real(batch, length, 768), parameter(768, 16), parameter(768)
        both_ways(ops.selective_scan(x.contiguous(), dt, A, B, C, D, gate, D))
        both_ways(ops.causal_conv(x, parameter(768, 4), D))
    for n, count in (1024, 512), (2048, 128), (100_000, 1024):
        ops.farthest_points(real(32, n, 3), count)
        ops.nearest_neighbours(real(32, count, 3), real(32, n, 3), 32)
    ops.hilbert_order(real(32, 128, 3))
    neighbours = torch.empty(32, 512, 24, dtype=torch.int64, device="meta")
    values, edges = real(32, 1024, 128), real(32, 512, 24, 128)
    both_ways(ops.edge_sum(real(32, 512, 128), values, neighbours))
    both_ways(ops.neighbour_max(values, neighbours))
    both_ways(ops.neighbour_attention(edges, edges, values, neighbours))
    both_ways(ops.pair_max(values, real(32, 512, 24, 7), parameter(7, 128), neighbours))
    planes = ops.surface.fit_planes(real(32, 1024, 14, 3), real(32, 1024, 3))
    ops.surface.pair_features(real(32, 1024, 3), planes, neighbours)
    for pool in False, True:
        both_ways(ops.norm_relu(edges, torch.nn.BatchNorm1d(128, device="meta"), pool))


def compile_launches(capability, work):
    """The kernels that `work()` launches, each compiled as Triton would for that very call."""
    import triton
    from triton.backends.compiler import GPUTarget

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    compiled = {}

    def compile_instead(kernel, programs, *arguments, **settings):
        binary = kernel.warmup(*arguments, grid=(programs,), **settings)
        compiled[binary.hash] = f"{kernel.fn.__module__}.{kernel.fn.__name__}", binary

    # The package's own import would look for a card, and meta tensors would skip the launchers.
    sys.modules["pcmamba.ops.gpu"] = module_from_spec(find_spec("pcmamba.ops.gpu"))
    import_module("pcmamba.ops.gpu.tiles").launch = compile_instead
    library = torch.library.Library("pcmamba", "IMPL")
    files = ops.conv, ops.edges, ops.hilbert, ops.norm, ops.pairs, ops.search, ops.selective
    for file in *files, ops.surface:
        for operation in vars(file).values():
            if isinstance(operation, ops.operation.Operation):
                library.impl(operation.name, operation._forward, "Meta", allow_override=True)
                if hasattr(torch.ops.pcmamba, name := f"{operation.name}_backward"):
                    library.impl(name, operation._backward, "Meta", allow_override=True)
    with ops.use_backend("triton"):
        work()
    return list(compiled.values())


def resources(binary):
    import triton

    with tempfile.TemporaryDirectory() as folder:
        (cubin := Path(folder, "kernel.cubin")).write_bytes(binary.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    return {
        "registers": int(usage["REG"]),
        "spilled": int(usage["STACK"]) + int(usage["LOCAL"]),
        "shared": binary.metadata.shared,
        "atomics": bool(re.search(r"\b(atom|red)\.", binary.asm["ptx"])),
        "fused": "fma." in binary.asm["ptx"],
    }


@pytest.mark.parametrize(("capability", "dtype"), [(80, "float32"), (90, "bfloat16")])
def test_every_kernel_compiles_without_spills_or_atomics(capability, dtype):
    pytest.importorskip("triton")
    command = [sys.executable, __file__, str(capability), dtype]
    printed = subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"})
    kernels = [json.loads(line) for line in printed.splitlines()]
    assert len({kernel["name"] for kernel in kernels}) == 21
    for kernel in kernels:
        assert not kernel["spilled"] and not kernel["atomics"], kernel
        assert kernel["shared"] <= 48 * 1024, kernel
        assert not (kernel["fused"] and "search" in kernel["name"]), "distances would round apart"


if __name__ == "__main__":
    precision = getattr(torch, sys.argv[2])
    for name, binary in compile_launches(int(sys.argv[1]), lambda: run_every_operation(precision)):
        sys.stdout.write(json.dumps({"name": name} | resources(binary)) + "\n")
