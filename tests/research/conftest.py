import shutil
from pathlib import Path

import pytest
import tiny

from pcmamba import registry
from pcmamba.training import job  # noqa: F401  (registers ours, before the registry is copied)

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_idea"


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Each test starts without plug-ins, and `forget()` is a new process."""
    ours = dict(registry._entries)

    def reset():
        monkeypatch.setattr(registry, "_entries", dict(ours))
        monkeypatch.setattr(registry, "_loaded", [])

    reset()
    return reset


@pytest.fixture
def idea(tmp_path):
    """A copy of the example's plug-in and study, outside the checkout."""
    return shutil.copytree(EXAMPLE, tmp_path / "mine") / "idea.py"


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return tiny.shared_run(tmp_path_factory)


@pytest.fixture(scope="session")
def data(run):
    return run.parent / "data" / "terracotta"


@pytest.fixture
def finetune(pcm, data):
    """One short epoch into ./NAME. The settings of a shipped model are made tiny."""

    def train(model, *settings, plugin=None, out="run", options=()):
        sized = tiny.SETTINGS.get(model, tiny.QUICK)
        chosen = tiny.as_options([*sized, "epochs=1", "min_steps=1", "start=scratch", *settings])
        return pcm(
            *(("--plugin", plugin) if plugin else ()),
            *("finetune", model, "--preset", "terracotta", "--data", data, "--out", out),
            *chosen,
            *options,
        )

    return train
