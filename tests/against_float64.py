import torch

from pcmamba import ops


def assert_near(actual, expected, tolerance, what=""):
    """Within `tolerance` of the largest expected value."""
    error = (actual.detach().cpu().double() - expected.detach().double()).abs().max()
    assert error <= tolerance * expected.abs().max() + 1e-7, f"{what}: off by {error:.3g}"


def assert_matches_float64(function, inputs, device, tolerance=2e-5, exact=None):
    """Compare the output and every gradient with `exact`, or the definition, in float64."""
    ours = {name: value.detach().to(device) for name, value in inputs.items()}
    wide = {n: v.double() if v.is_floating_point() else v for n, v in inputs.items()}
    real = [name for name, value in inputs.items() if value.is_floating_point()]
    for name in real:
        ours[name].requires_grad_()
        wide[name].requires_grad_()
    actual = function(**ours)
    with ops.use_backend("reference"):
        expected = (exact or function)(**wide)
    assert actual.shape == expected.shape
    assert_near(actual, expected, tolerance, "output")
    grad = torch.randn(actual.shape).to(actual.dtype)
    actual.backward(grad.to(device))
    expected.backward(grad.double())
    for name in real:
        assert_near(ours[name].grad, wide[name].grad, tolerance, f"gradient of {name}")


def with_sharp_attention(network):
    """Untrained, LMGA is so even that rounding decides the patches' priority, and their order."""
    with torch.no_grad():
        for name, weight in network.named_parameters():
            if name.endswith(("query_weight", "key_weight")):
                weight *= 20
    return network
