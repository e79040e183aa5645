import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from pcmamba.ablation.analyses.features import cluster_scores, settle_norms
from pcmamba.ablation.analyses.priority import rank_correlation, regrouped_share, surface_variation
from pcmamba.models.architectures import model_settings
from pcmamba.models.manbo import Manbo


def test_surface_variation_is_zero_on_a_plane_and_a_third_on_an_octahedron():
    octahedron = torch.cat((torch.eye(3), -torch.eye(3)))
    tilted_plane = octahedron @ torch.tensor([[1.0, 0, 1], [0, 1, 2], [1, 1, 3]]) + 5
    patches = torch.stack((tilted_plane, octahedron, torch.ones(6, 3)))
    assert surface_variation(patches).tolist() == pytest.approx([0, 1 / 3, 0], abs=1e-6)


def test_only_a_change_of_group_counts_as_regrouping():
    scores = torch.arange(10.0)[None]  # groups of 2, 6 and 2
    assert regrouped_share(scores, scores[:, [1, 0, 7, 3, 4, 5, 6, 2, 9, 8]]) == 0
    assert regrouped_share(scores, scores[:, [0, 2, 1, 3, 4, 5, 6, 7, 8, 9]]) == 0.2
    assert regrouped_share(scores, -scores) == 0.4


@given(st.integers(0, 1000), st.integers(3, 40))
def test_rank_correlation_is_the_mean_of_spearmans(seed, patches):
    first, second = np.random.default_rng(seed).random((2, 3, patches))
    expected = np.mean([spearmanr(a, b).statistic for a, b in zip(first, second)])
    assert rank_correlation(torch.tensor(first), torch.tensor(second)) == pytest.approx(expected)


def test_cluster_scores_on_a_worked_example():
    scores = cluster_scores(np.array([[0.0], [2], [10], [12]]), np.array([0, 0, 1, 1]))
    assert scores == pytest.approx(
        {"silhouette": (9 / 11 + 7 / 9) / 2, "davies_bouldin": 0.2, "inter_intra_ratio": 5}
    )


def test_settling_gives_a_random_encoder_the_datas_statistics_and_keeps_its_weights():
    torch.manual_seed(0)
    settings = model_settings("manbo-small", width=16, heads=2, patches=8, patch_size=8, depth=1)
    encoder, clouds = Manbo(settings, pooling=False).eval(), torch.rand(32, 64, 3)
    before = [parameter.clone() for parameter in encoder.parameters()]
    settle_norms(encoder, clouds)

    first = encoder.encoder.first
    inputs = first.linear(encoder.tokenise(clouds).offsets).detach().flatten(0, 2)
    torch.testing.assert_close(first.norm.running_mean, inputs.mean(0))
    torch.testing.assert_close(first.norm.running_var, inputs.var(0), rtol=0.02, atol=0)
    assert all(map(torch.equal, before, encoder.parameters()))
    assert not any(module.training for module in encoder.modules())
