"""Every model and task on a GPU, and as far as its path can be followed without one.

`meta` tensors take that path and compute nothing, so they show mixed devices, waits for a value
and unused weights. Autocast does not reach them, so types are checked on the CPU, unfused.
"""

import numpy as np
import pytest
import tiny
import torch
from torch.overrides import TorchFunctionMode

import pcmamba
from pcmamba.datasets.prepared import open_set
from pcmamba.models.architectures import named_model
from pcmamba.ops import operation, replay
from pcmamba.presets import preset_names
from pcmamba.training import batches, tasks
from pcmamba.training.job import new_job
from pcmamba.training.step import Stepper

PRESETS = {"classes": "modelnet40", "parts": "shapenetpart", "reconstruction": "shapenet"}
SMALL = {
    "manbo": ["model.depth=1", "model.decoder_depth=1", "model.patches=16"],
    "point-mae": ["model.depth=1", "model.decoder_depth=1", "model.patches=16"],
    "mlgtm": ["model.points=[64,16]", "model.widths=[32,64]", "model.part_widths=[32]"],
    "dela": ["model.points=[64,16]", "model.widths=[32,64]", "model.depth=2"],
}
SMALL["pointmamba"] = SMALL["manbo"]
EXTRAS = ["model.inputs=[normals]", "graft=0.5", "thin=0.5", "augment.warp=0.1", "augment.turn=0.5"]
CASES = [
    (model, PRESETS[task], [])
    for model in preset_names("models")
    for task in named_model(model).tasks
    if task in PRESETS
]
CASES += [("manbo-small", "modelnet40", EXTRAS), ("mlgtm-small", "statues", [])]
CASES += [("manbo-small", "modelnet40", [f"model.order={o}"]) for o in ("spectral", "random")]
MOVES = "to", "copy_", "new_tensor", "_has_compatible_shallow_copy_type", "__set__", "__getitem__"


class OneDevice(TorchFunctionMode):
    """torch lets `meta` tensors meet those of the CPU in some calls that CUDA would refuse."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        given = [*args, *(kwargs or {}).values()]
        given += [each for value in given if isinstance(value, list | tuple) for each in value]
        devices = {t.device.type for t in given if isinstance(t, torch.Tensor) and t.ndim}
        assert len(devices) < 2 or function.__name__ in MOVES, f"{function} mixes devices"
        return function(*args, **(kwargs or {}))


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    with np.load(tiny.write_parts(folder / "parts.npz", 4)) as arrays:
        np.savez(folder / "normals.npz", **arrays, normals=arrays["points"])
    pcmamba.prepare("arrays", folder / "normals.npz", data_dir=folder)
    pcmamba.prepare("synthetic", figures=2, pieces=4, points=128, data_dir=folder)
    return folder


def new_task(sets, device, model, preset, settings):
    prepared = open_set("synthetic" if preset == "statues" else "arrays", sets)
    foreign = ["foreign=0.75"] if preset == "statues" else []
    job = new_job(
        model, preset, prepared, [*SMALL.get(model, []), "batch_size=2", *foreign], settings
    )
    return tasks.make_task(job, job.splits([]), torch.device(device))


@pytest.fixture(autouse=True)
def few_foreign_objects(monkeypatch):
    monkeypatch.setattr(batches, "FEWEST_FOREIGN", 2)


def train_one_step(sets, device, model, preset, settings, monkeypatch):
    for module in batches, tasks:
        monkeypatch.setattr(module, "seed_torch", lambda seed, _: torch.manual_seed(seed))
    task = new_task(sets, device, model, preset, settings)
    stepper, batch = Stepper(task), task.batches()
    with OneDevice(), torch.autocast("cpu", torch.bfloat16, enabled=device == "cpu"):
        losses = task.losses(task.network, batch[0])
    losses["loss"].backward()
    weights = task.network.named_parameters()
    assert not [name for name, w in weights if w.requires_grad and w.grad is None]
    return stepper, losses


def name_of(case):
    return "-".join([*case[:2], *case[2][:1]])


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_step_keeps_to_its_device_waits_for_nothing_and_reaches_every_weight(
    case, sets, monkeypatch
):
    _, losses = train_one_step(sets, "meta", *case, monkeypatch)
    assert all(loss.is_meta and loss.ndim == 0 for loss in losses.values())


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_the_unfused_layers_take_bfloat16(case, sets, monkeypatch):
    monkeypatch.setattr(operation, "cpu_uses_numba", lambda: False)
    stepper, losses = train_one_step(sets, "cpu", *case, monkeypatch)
    assert losses["loss"].dtype == torch.float32 and losses["loss"].isfinite()
    assert all(w.grad.dtype == w.dtype and w.grad.isfinite().all() for w in stepper.weights)
    stepper.optimizer.step()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_replayed_steps_give_the_bytes_of_plain_ones(case, sets, monkeypatch):
    """A resumed run records at other steps, so this is also why it ends on the same bytes."""

    def trained(rehearsals):
        monkeypatch.setattr(replay, "REHEARSALS", rehearsals)
        task = new_task(sets, "cuda", *case[:2], [*case[2], "replay=true"])
        stepper, batch = Stepper(task), task.batches()
        losses = [stepper(batch[step], 1e-3 / (1 + step))["loss"].item() for step in range(10)]
        if "model.order=spectral" not in case[2]:
            assert bool(stepper.replayed.recordings) == (rehearsals < 10)
        return losses, task.network.state_dict()

    torch.testing.assert_close(trained(2), trained(10), rtol=0, atol=0)


def test_replay_says_why_it_is_left_out(sets, caplog):
    stepper = Stepper(new_task(sets, "cpu", "manbo-small", "modelnet40", ["replay=true"]))
    assert stepper.replayed is None and "needs a GPU" in caplog.text


def test_the_check_sees_mixed_devices():
    with OneDevice(), pytest.raises(AssertionError, match="mixes devices"):
        torch.ones(2, 2, device="meta").gather(0, torch.zeros(2, 2, dtype=torch.int64))
