from dataclasses import replace

import pytest
import torch

from pcmamba.models.architectures import model_settings
from pcmamba.models.reconstruction import Reconstructor, branch_weights, chamfer, masked_count


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Reconstructor(model_settings("manbo-small", patches=64))


def test_weights_and_masked_counts(network):
    assert branch_weights([0.6, 0.4, 0.2]) == pytest.approx([1 / 2, 1 / 3, 1 / 6])
    assert masked_count(0.7, 90) == 63
    branches = network(torch.randn(2, 256, 3), [0.6, 0.4, 0.2])[1]
    assert [branch.masked.shape[1] for branch in branches] == [38, 25, 12]
    for branch in branches:
        assert sorted([*branch.masked[0], *branch.visible[0]]) == list(range(64))


def test_chamfer_sums_both_directions():
    predicted = torch.tensor([[[[0.0, 0, 0], [1, 0, 0]]]])
    true = torch.tensor([[[[0.0, 0, 0], [0, 3, 0]]]])
    assert chamfer(predicted, true).item() == pytest.approx(1 / 2 + 9 / 2)


def test_masked_patches_leak_nothing_to_the_encoder(network):
    tokens = network.eval().backbone.tokenise(torch.randn(1, 256, 3))
    slots = torch.randperm(64)[None]

    def predicted(changed):
        features, offsets = tokens.features.clone(), tokens.offsets.clone()
        features[0, changed], offsets[0, changed] = 100.0, 100.0
        spoilt = replace(tokens, features=features, offsets=offsets)
        return network.branch(spoilt, torch.tensor([1]), slots[:, :38], slots[:, 38:]).predicted

    branch = network.branch(tokens, torch.tensor([1]), slots[:, :38], slots[:, 38:])
    assert torch.equal(predicted(branch.masked[0]), branch.predicted)
    assert not torch.equal(predicted(branch.visible[0, :1]), branch.predicted)


def test_visible_patches_keep_their_order(network):
    tokens = network.backbone.tokenise(torch.randn(1, 256, 3))
    slots = torch.randperm(64)[None]
    visible = (
        network.branch(tokens, torch.tensor([0]), slots[:, :38], slots[:, 38:]).visible[0].tolist()
    )
    assert visible == [patch for patch in tokens.orders[0, 0].tolist() if patch in visible]
