"""A small call of each operation that has kernels, for the tests that hold for all of them."""

import torch

from pcmamba import ops

NAMES = [
    "selective_scan",
    "causal_conv",
    "farthest_points",
    "nearest_neighbours",
    "hilbert_codes",
    "edge_sum",
    "neighbour_max",
    "neighbour_attention",
    "norm_relu",
]


def arguments_for(name, device="cpu", dtype=torch.float32, batch=2, n=4, channels=8):
    """The same at every call. Activations are slices of wider tensors, as in the models."""
    generator = torch.Generator().manual_seed(0)

    def real(*shape, dtype=dtype):
        wider = torch.randn(*shape[:-1], shape[-1] + 3, generator=generator)
        return wider.to(device, dtype)[..., 1:-2].requires_grad_()

    def parameter(*shape):
        return real(*shape, dtype=torch.float32)

    def index(*shape):
        return torch.randint(n, shape, generator=generator).to(device)

    x, y, z = (real(batch, n, channels) for _ in range(3))
    B, C, D = real(batch, n, 4), real(batch, n, 4), parameter(channels)
    A = parameter(channels, 4).detach().exp().neg().requires_grad_()
    points, neighbours = real(batch, n, 3), index(batch, n, 3)
    logits, encoding = real(batch, n, 3, channels), real(batch, n, 3, channels)
    return {
        "selective_scan": (x, y, A, B, C, D, z, parameter(channels)),
        "causal_conv": (x, parameter(channels, 4), D),
        "farthest_points": (points, 4),
        "nearest_neighbours": (points, points, 3),
        "hilbert_codes": (index(batch, n, 3),),
        "edge_sum": (x, y, neighbours),
        "neighbour_max": (x, neighbours),
        "neighbour_attention": (logits, encoding, x, neighbours),
        "norm_relu": (logits, torch.nn.BatchNorm1d(channels, device=device), True),
    }[name]


def output_and_gradients(function, arguments):
    output = function(*arguments)
    if not output.requires_grad:
        return [output]
    leaves = [given for given in arguments if getattr(given, "requires_grad", False)]
    grad = torch.arange(output.numel(), device=output.device).cos().view(output.shape)
    return [output.detach(), *torch.autograd.grad(output, leaves, grad.to(output.dtype))]


def run(name, *settings, **sizes):
    return output_and_gradients(getattr(ops, name), arguments_for(name, *settings, **sizes))
