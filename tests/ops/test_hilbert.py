import pytest
import torch

from pcmamba import ops

CELLS = [[1, 0, 0], [0, 1, 0], [1, 2, 3], [10, 20, 30], [63, 5, 40], [100, 37, 64]]


def test_codes_match_pointmamba(device):
    cells = torch.tensor([CELLS], device=device)
    assert ops.hilbert_codes(cells)[0].tolist() == [7, 3, 36, 18720, 144682, 1582135]
    assert ops.hilbert_codes(cells[:, :5], depth=6)[0].tolist() == [1, 7, 48, 24834, 225434]
    points = (torch.tensor([[[0, 0, 0], *CELLS]], device=device) + 0.5) * 0.02
    transposed = ops.hilbert_keys(points, transposed=True)
    assert transposed[0].tolist() == [0, 3, 7, 20, 10528, 220302, 655617]


def test_the_curve_visits_every_cell_in_unit_steps(device):
    cells = torch.cartesian_prod(*[torch.arange(8, device=device)] * 3)
    codes = ops.hilbert_codes(cells[None])[0]
    assert codes.sort().values.tolist() == list(range(512))
    assert (cells[codes.argsort()].diff(dim=0).abs().sum(1) == 1).all()


def test_order_ignores_batch_mates_and_keeps_copies_in_place(device):
    cloud = torch.randn(1, 32, 3, device=device).repeat(1, 2, 1)
    order = ops.hilbert_order(cloud)[0]
    assert torch.equal(order, ops.hilbert_order(torch.cat((cloud, cloud * 500)))[0])
    assert torch.equal(order[0::2] + 32, order[1::2])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("size", [0.0, 1.0, 300.0])
def test_the_kernel_puts_points_into_the_cells_of_the_definition(size, transposed):
    points = (torch.randn(3, 999, 3) * size * 50).round() / 50  # many lie on a cell's border
    with ops.use_backend("reference"):
        expected = ops.hilbert_keys(points, transposed)
    assert torch.equal(ops.hilbert_keys(points, transposed), expected)
