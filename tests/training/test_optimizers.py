import pytest
import torch
from against_float64 import assert_near
from torch import nn

import pcmamba
from pcmamba.ops.muon import muon_update, update_all_at_once
from pcmamba.training.muon import Muon
from pcmamba.training.settings import resolve_settings
from pcmamba.training.step import make_optimizer


@pytest.fixture(params=[True, False], ids=["kernel", "definition"])
def either_way(request, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("pcmamba.ops.muon.has_faster_products", lambda: request.param)


def newton_schulz_by_svd(matrix):
    """Each step maps every singular value by one polynomial, and keeps the singular vectors."""
    left, values, right = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_muon_is_nesterov_momentum_made_orthogonal(either_way, dtype, tolerance):
    shapes = (16, 16), (21, 70), (70, 21), (21, 70), (130, 101)
    weights = [nn.Parameter(torch.randn(shape) / 10) for shape in shapes]
    muon = Muon([{"params": weights, "weight_decay": 0.3}], 0.05, weights, dtype)
    momenta = [0] * len(weights)
    for _ in range(3):
        before = [weight.detach().double() for weight in weights]
        gradients = [torch.randn(shape) for shape in shapes]
        for weight, gradient in zip(weights, gradients):
            weight.grad = gradient.clone()
        muon.step()
        for n, gradient in enumerate(gradients):
            momenta[n] = 0.9 * momenta[n] + gradient.double()
            update = newton_schulz_by_svd(gradient + 0.9 * momenta[n]) * 0.2 * max(shapes[n]) ** 0.5
            expected = -0.05 * (0.3 * before[n] + update)
            assert_near(weights[n] - before[n], expected, tolerance, str(shapes[n]))


def test_muon_leaves_thin_matrices_and_vectors_to_adamw(either_way):
    ours = [nn.Parameter(torch.randn(shape)) for shape in ((40, 3), (20,), (20, 20))]
    theirs = [nn.Parameter(weight.detach().clone()) for weight in ours]
    optimizers = (
        Muon([{"params": ours, "weight_decay": 0.1}], 0.01, ours[:2]),
        torch.optim.AdamW(theirs, 0.01, weight_decay=0.1),
    )
    for weights, optimizer in zip((ours, theirs), optimizers):
        for weight in weights:
            weight.grad = weight.detach().sin()
        optimizer.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
@pytest.mark.parametrize("model", ["manbo-small", "mlgtm-small"])
def test_only_weight_matrices_decay(model, optimizer):
    changes = {"optimizer": optimizer, "lr": 0.1, "weight_decay": 0.5, "precision": "float32"}
    network = pcmamba.create_model(model, 5)
    made = make_optimizer(network, resolve_settings(model, "modelnet40", changes))
    matrices = {id(layer.weight) for layer in network.modules() if isinstance(layer, nn.Linear)}
    others = ("conv_weight", "query_weight", "key_weight", "value_weight")
    for weight in network.parameters():
        nn.init.ones_(weight)
        weight.grad = torch.zeros_like(weight) if weight.requires_grad else None
    made.step()
    for name, weight in network.named_parameters():
        decays = id(weight) in matrices or name.endswith(others)
        assert torch.allclose(weight, torch.tensor(0.95 if decays else 1.0)), name
    if optimizer == "muon":
        assert not any(matrix is network.output.weight for matrix in made.matrices)


@pytest.mark.parametrize("lr", [0.05, torch.tensor(0.05)])
def test_a_gpus_padded_update_is_the_same(lr):
    results = []
    for update, rate in (update_all_at_once, lr), (muon_update, 0.05):
        torch.manual_seed(0)
        weights = [torch.randn(shape) for shape in ((16, 35), (70, 20), (130, 140), (16, 35))]
        momenta = [torch.randn_like(weight) for weight in weights]
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        update(weights, momenta, rate, 0.3, torch.float32)
        results.append((weights, momenta))
    torch.testing.assert_close(*results)
