from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pcmamba import ops
from pcmamba.ops.cpu import search


def lattice(batch, n, side, seed=0):
    """Small integers: distances are exact in any precision, and ties and copies abound."""
    return torch.from_numpy(np.random.default_rng(seed).integers(0, side, (batch, n, 3))).float()


def farthest_in_float64(cloud, count):
    chosen, gaps = [0], np.inf
    while len(chosen) < count:
        gaps = np.minimum(gaps, ((cloud - cloud[chosen[-1]]) ** 2).sum(1))
        chosen.append(int(gaps.argmax()))
    return chosen


def nearest_in_float64(queries, cloud, k):
    return ((queries[:, None] - cloud) ** 2).sum(2).argsort(1, kind="stable")[:, :k].tolist()


def assert_searches_are_right(points, count, k, device="cpu"):
    queries = points[:, :count] + 0.5
    chosen = ops.farthest_points(points.to(device), count).tolist()
    found = ops.nearest_neighbours(queries.to(device), points.to(device), k).tolist()
    for row, cloud in enumerate(points.double().numpy()):
        assert chosen[row] == farthest_in_float64(cloud, count)
        assert found[row] == nearest_in_float64(queries[row].double().numpy(), cloud, k)


@pytest.mark.parametrize(
    ("n", "side", "count", "k"),
    [
        (1, 9, 1, 1),
        (31, 50, 31, 31),
        (300, 2, 20, 24),
        (129, 1, 5, 9),
        (2500, 900, 40, 150),
        (40, 3, 21, 3),
        (40, 3, 21, 1),
    ],
)
def test_searches(device, n, side, count, k):
    assert_searches_are_right(lattice(2, n, side), count, k, device)


@given(st.integers(1, 700), st.sampled_from([2, 6, 1000]), st.data())
def test_searches_at_any_size(n, side, data):
    count, k = data.draw(st.integers(1, n)), data.draw(st.integers(1, n))
    assert_searches_are_right(lattice(1, n, side, seed=n), count, k)


def test_kernels_round_like_the_definition_on_a_large_cloud_with_a_stray_point():
    points = torch.nn.functional.normalize(torch.randn(1, 20_000, 3), dim=2)
    points[0, 7] = 1e6
    results = []
    for backend in ("numba", "reference"):
        with ops.use_backend(backend):
            chosen = ops.farthest_points(points, 200)
            results.append((chosen, ops.nearest_neighbours(ops.gather(points, chosen), points, 32)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("spoilt", [3, 200])
def test_indices_stay_in_range_whatever_the_coordinates(device, bad, spoilt):
    points = torch.randn(1, 200, 3, device=device)
    points[0, :spoilt] = bad
    for index in ops.farthest_points(points, 9), ops.nearest_neighbours(points[:, :9], points, 8):
        assert index.min() >= 0 and index.max() < 200


def test_asking_for_more_points_than_there_are():
    with pytest.raises(ValueError, match="from 1 to the 5 points"):
        ops.farthest_points(torch.randn(1, 5, 3), 6)


@given(st.integers(1, 700), st.sampled_from([2, 6, 1000]), st.integers(1, 70))
def test_the_search_by_blocks_also_serves_small_clouds(n, side, k):
    """As it does on a processor without AVX-512."""
    for avx512 in {False, search.AVX512}:
        with mock.patch.object(search, "AVX512", avx512):
            assert_searches_are_right(lattice(1, n, side, seed=n), min(n, 20), min(n, k))
