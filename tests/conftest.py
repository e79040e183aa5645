import json
import os
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # test files run side by side, one to a core

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    """No test meets the answers that another kept, or writes to the user's cache."""
    folder = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    monkeypatch.setenv("PCM_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def blank_plots(request, monkeypatch):
    """Rendering a plot takes longer than a tiny training, so only tests marked `draws` do it."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans and benchmark packs; tests that need it skip without it."""
    if not os.environ.get("PCM_TEST_DATA"):
        pytest.skip("PCM_TEST_DATA is not set")
    return Path(os.environ["PCM_TEST_DATA"]).resolve()


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def pcm(tmp_path, monkeypatch, capsys):
    """Run `pcm ARGS` in this process, in an empty folder. A traceback fails the test."""
    from pcmamba.cli.main import main

    monkeypatch.chdir(tmp_path)
    for name in ("PCM_DATA", "DISPLAY", "WAYLAND_DISPLAY"):  # every picture is drawn without one
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pcm", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
