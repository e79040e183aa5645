import pytest
import torch

from pcmamba.errors import PcmError
from pcmamba.models.architectures import model_settings
from pcmamba.models.file import ModelCard, load_model, write_tensors
from pcmamba.scans.handling import InputHandling


def card(**changes):
    settings = model_settings("manbo-small", **changes)
    return ModelCard(
        name="manbo-small",
        task="classes",
        model=settings,
        classes=["头", "leg"],
        handling=InputHandling(),
    )


def test_a_model_comes_back_whole(tmp_path):
    network, cloud = card().build().eval(), torch.randn(1, 99, 3)
    write_tensors(file := tmp_path / "mine.safetensors", network.state_dict(), card())
    stored = load_model(file)
    assert stored.card == card() and torch.equal(stored.network(cloud), network(cloud))


@pytest.mark.parametrize(
    "changes", [{"width": 48}, {"depth": 1}, {"width": 16_384, "expand": 64, "depth": 64}]
)
def test_a_card_that_does_not_match_its_weights_is_refused(tmp_path, changes):
    write_tensors(
        file := tmp_path / "sent.safetensors", card().build().state_dict(), card(**changes)
    )
    with pytest.raises(PcmError, match=r"sent\.safetensors: damaged"):
        load_model(file)


def test_weights_that_are_not_finite_are_refused(tmp_path):
    weights = card().build().state_dict() | {"output.bias": torch.full((2,), torch.nan)}
    write_tensors(file := tmp_path / "nan.safetensors", weights, card())
    with pytest.raises(PcmError, match="not finite"):
        load_model(file)


def test_loading_leaves_the_callers_random_numbers_alone(tmp_path):
    write_tensors(file := tmp_path / "mine.safetensors", card().build().state_dict(), card())
    before = torch.get_rng_state()
    load_model(file)
    assert torch.equal(torch.get_rng_state(), before)
