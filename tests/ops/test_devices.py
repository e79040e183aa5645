"""Simulations: no test here has met an Apple machine, Windows or a real card."""

import pytest
import torch

from pcmamba.errors import UsageError
from pcmamba.ops import devices
from pcmamba.ops.devices import choose_device


@pytest.fixture
def card(monkeypatch):
    """A CUDA card whose first launch raises `card.error`, if that is set."""

    def ones(*_, device):
        if ones.error:
            raise RuntimeError(ones.error)
        return torch.tensor(1.0)

    ones.error, ones.notices = None, []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(devices.log, "warning", ones.notices.append)
    devices._card_serves.cache_clear()
    yield ones
    devices._card_serves.cache_clear()


def test_a_working_card_is_the_default(card):
    assert choose_device().type == choose_device("cuda").type == "cuda"
    assert card.notices == []


def test_a_card_older_than_this_torch_gives_the_cpu_with_one_notice(card):
    card.error = "CUDA error: no kernel image is available for execution on the device\nMore."
    assert [choose_device().type for _ in range(2)] == ["cpu", "cpu"]
    assert len(card.notices) == 1 and "no kernel image" in card.notices[0]
    with pytest.raises(UsageError, match=r"--device cuda: .*no kernel image.*--device cpu"):
        choose_device("cuda")


def test_apple_silicon_runs_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    assert choose_device().type == "cpu"
    for name in "mps", "mps:0":
        with pytest.raises(UsageError, match=f"--device {name}: not supported"):
            choose_device(name)
