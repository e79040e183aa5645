import pytest
import torch
import torch.nn.functional as F
from against_float64 import assert_matches_float64, assert_near

from pcmamba.compat import Mamba, selective_scan_fn
from pcmamba.errors import PcmError


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def recurrence(u, delta, A, B, C, D=None, z=None, delta_bias=None, softplus=False):
    """The output and the last state, in mamba-ssm's layouts."""
    step = delta if delta_bias is None else delta + delta_bias[:, None]
    step = F.softplus(step) if softplus else step
    B, C = (each if each.ndim == 4 else each[:, None] for each in (B, C))
    B, C = (each.repeat_interleave(len(A) // each.shape[1], 1) for each in (B, C))
    h, outputs = 0, []
    for t in range(u.shape[2]):
        h = (step[..., t, None] * A).exp() * h + (step * u)[..., t, None] * B[..., t]
        outputs.append((h * C[..., t]).sum(2))
    y = torch.stack(outputs, 2) + (0 if D is None else D[:, None] * u)
    return y if z is None else y * F.silu(z), h


def scan_inputs(B_groups=(), C_groups=()):
    inputs = {"u": torch.randn(2, 18, 37), "delta": torch.rand(2, 18, 37), "A": -torch.rand(18, 5)}
    return inputs | {"B": torch.randn(2, *B_groups, 5, 37), "C": torch.randn(2, *C_groups, 5, 37)}


@pytest.mark.parametrize("last_state", [False, True])
@pytest.mark.parametrize("softplus", [False, True])
@pytest.mark.parametrize("groups", [((), ()), ((3,), (3,)), ((2,), ())])
def test_the_scan_and_its_gradients(groups, softplus, last_state):
    inputs = scan_inputs(*groups)
    if groups[0]:
        inputs |= {"D": torch.randn(18), "z": torch.randn(2, 18, 37), "delta_bias": torch.rand(18)}
    inputs["delta"][0, 0, 3] = 0

    def ours(**given):
        result = selective_scan_fn(**given, delta_softplus=softplus, return_last_state=last_state)
        return torch.cat(result, 2) if last_state else result

    def exact(**given):
        result = recurrence(**given, softplus=softplus)
        return torch.cat(result, 2) if last_state else result[0]

    assert_matches_float64(ours, inputs, "cpu", 1e-4, exact)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"A": torch.ones(18, 5, dtype=torch.complex64)}, "complex"),
        ({"B": torch.ones(18, 5)}, "constant"),
        ({"B": torch.ones(2, 4, 5, 37)}, "4 groups do not divide 18"),
        ({"delta": -torch.ones(2, 18, 37)}, "negative"),
    ],
)
def test_what_the_scan_cannot_do_is_refused(change, cause):
    with pytest.raises(PcmError, match=cause):
        selective_scan_fn(**scan_inputs() | change)


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("options", [{}, {"d_conv": 5, "conv_bias": False, "bias": True}])
def test_the_layer_is_its_modules_in_turn(options, hooked):
    layer, x = Mamba(20, d_state=5, **options), torch.randn(2, 33, 20)
    if hooked:
        layer.dt_proj.register_forward_hook(lambda _, __, output: output + 2)
    u, z = layer.in_proj(x).mT.chunk(2, 1)
    u = F.silu(layer.conv1d(u)[:, :, :33])
    dt, B, C = layer.x_proj(u.mT).split((2, 5, 5), 2)
    y = recurrence(u, layer.dt_proj(dt).mT, -layer.A_log.exp(), B.mT, C.mT, layer.D, z, None, True)
    assert_same(layer, layer(x), layer, layer.out_proj(y[0].mT))


def assert_same(ours, actual, theirs, expected):
    assert_near(actual, expected, 1e-4)
    grad, names = torch.randn_like(actual), [name for name, _ in ours.named_parameters()]
    gradients = (
        torch.autograd.grad(output, [layer.get_parameter(name) for name in names], grad)
        for layer, output in ((ours, actual), (theirs, expected))
    )
    for name, *pair in zip(names, *gradients):
        assert_near(*pair, 1e-4, name)


def test_weight_names_and_first_steps_are_those_of_mamba_ssm():
    layer = Mamba(40)
    assert {name: tuple(weight.shape) for name, weight in layer.state_dict().items()} == {
        "A_log": (80, 16),
        "D": (80,),
        "in_proj.weight": (160, 40),
        "conv1d.weight": (80, 1, 4),
        "conv1d.bias": (80,),
        "x_proj.weight": (35, 80),
        "dt_proj.weight": (80, 3),
        "dt_proj.bias": (80,),
        "out_proj.weight": (40, 80),
    }
    steps = F.softplus(layer.dt_proj.bias)
    assert 0.00099 < steps.min() < 0.01 < steps.max() < 0.101
    with pytest.raises(PcmError, match="step by step"):
        layer(torch.randn(1, 2, 40), inference_params=object())


@pytest.mark.parametrize("peer", ["mambapy", "transformers"])
def test_it_takes_a_peers_weights_and_gives_its_answers(peer):
    if peer == "mambapy":
        library = pytest.importorskip("mambapy.mamba")
        theirs = library.MambaBlock(library.MambaConfig(d_model=48, n_layers=1))
    else:
        library = pytest.importorskip("transformers.models.mamba.modeling_mamba")
        config = library.MambaConfig(hidden_size=48, num_hidden_layers=1, vocab_size=4)
        theirs = library.MambaModel(config).layers[0].mixer
    ours, x = Mamba(48), torch.randn(2, 70, 48)
    ours.load_state_dict(theirs.state_dict())
    assert_same(ours, ours(x), theirs, theirs(x))
