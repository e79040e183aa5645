import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from pcmamba import ops
from pcmamba.api.profiling import profile
from pcmamba.errors import UsageError
from pcmamba.models.architectures import create_model
from pcmamba.profiling import costs as profiling
from pcmamba.profiling.costs import token_counts
from pcmamba.profiling.meters import SCAN_STEPS, count_macs, measure_peaks


@pytest.fixture(autouse=True)
def one_pass(monkeypatch):
    monkeypatch.setattr(profiling, "REPEAT_SECONDS", 1e-9)


def frozen(name, **changes):
    return create_model(name, 15, **changes).eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("manbo-small", {"patches": 8}),
        ("mlgtm-small", {"points": [16, 8], "widths": [16, 32], "part_widths": [8]}),
        ("point-mae", {"patches": 8, "depth": 2, "width": 24}),
        ("dgcnn", {}),
        ("pointnet", {}),
    ],
)
def test_counts_equal_those_of_torch_on_the_plain_definitions(name, changes):
    network, counter = frozen(name, **changes), FlopCounterMode(display=False)
    with ops.use_backend("reference"), sdpa_kernel(SDPBackend.MATH), counter:
        network(torch.randn(1, 64, 3))
    macs, scan = count_macs(network, 64)["total"]
    # Of the scan's steps, its definition does one, the read-out, as a matrix product.
    assert 2 * (macs + scan // SCAN_STEPS) == counter.get_total_flops()


def test_counts_equal_those_made_by_hand():
    counts = count_macs(frozen("manbo"), 2048)
    in_proj, conv, x_proj, dt_proj, out_proj = 384 * 1536, 768 * 4, 768 * 56, 24 * 768, 768 * 384
    block = in_proj + conv + x_proj + dt_proj + out_proj
    assert counts["backbone"] == (256 * 12 * block, 256 * 12 * 3 * 768 * 16)
    # The patch's max is multiplied once, not once for each of its 32 points.
    per_point = 3 * 128 + 128 * 256 + 256 * 512 + 512 * 384
    assert counts["encoder"] == (128 * (32 * per_point + 256 * 512), 0)
    assert counts["grouping"] == (0, 0)
    assert round(counts["total"][0] / 1e9, 3) == 4.430

    attention = count_macs(frozen("point-mae", depth=1), 2048)["backbone"]
    assert attention == (129 * 12 * 384**2 + 2 * 129**2 * 384, 0)


def test_counts_are_for_one_cloud_on_every_back_end():
    counts = [
        [
            (row.part, row.parameters, row.macs, row.scan_macs)
            for row in profile("manbo-small", tokens=[8], device="cpu", **options)
        ]
        for options in ({"backend": "numba"}, {"backend": "reference", "batch_size": 8})
    ]
    assert counts[0] == counts[1]
    assert [part for part, *_ in counts[0]] == ["total", "grouping", "encoder", "lmga", "backbone"]
    assert counts[0][0][1] == sum(p.numel() for p in frozen("manbo-small").parameters())


def test_peak_memory_is_what_each_part_really_holds():
    class Holds(nn.Module):
        def __init__(self, size):
            super().__init__()
            self.size = size

        def forward(self, x):
            for _ in range(3):
                torch.empty(self.size, dtype=torch.uint8)
            return torch.empty(100, dtype=torch.uint8)

    network = nn.Sequential()
    network.backbone = nn.Sequential()
    network.backbone.encoder, network.backbone.blocks = Holds(3000), Holds(5000)
    peaks = measure_peaks(network, torch.zeros(1))
    assert peaks == {"total": 5100, "grouping": 0, "encoder": 3000, "backbone": 5000}


@pytest.mark.draws
def test_the_command_shows_linear_growth(pcm, tmp_path):
    rows = pcm("profile", "manbo-small", "mlgtm-small", "--tokens", "32,256", "--json").json
    by = {(row["model"], row["part"], row["tokens"]): row for row in rows}
    for key in ("manbo-small", "backbone"), ("mlgtm-small", "total"):
        small, large = by[*key, 32], by[*key, 256]
        for cost in "macs", "peak_bytes":
            assert large[cost] / small[cost] == pytest.approx(8, rel=0.1)
        assert large["clouds_per_second"] == pytest.approx(1 / large["seconds"])
    assert (tmp_path / "runs/profile/profile.png").is_file()
    table = pcm("profile", "pointnet", "--tokens", "2")
    assert "3,473,624 parameters" in table.out and "profile-2" in table.err


@given(st.integers(2, 8192), st.integers(1, 100))
def test_a_range_is_the_powers_of_two_within_it(low, factor):
    high = min(2 * low * factor, 16_384)
    assert token_counts(f"{low}..{high}") == [2**n for n in range(15) if low <= 2**n <= high]


@pytest.mark.parametrize("text", ["", "4096..128", "130..140", "0", "a..b", "128..99999", "1,,2"])
def test_other_token_counts_are_refused(text):
    with pytest.raises(UsageError, match=r"such as 128\.\.4096"):
        token_counts(text)


def test_an_unknown_model_is_refused_before_any_work(pcm):
    outcome = pcm("profile", "manbo", "pointnett")
    assert outcome.status == 2 and "Did you mean 'pointnet'" in outcome.err


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
