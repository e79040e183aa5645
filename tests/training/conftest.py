import pytest
import tiny

import pcmamba


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The path of a prepared set of balls, rods and slabs."""
    folder = tmp_path_factory.mktemp("shapes")
    return str(
        pcmamba.prepare("terracotta", tiny.write_classes(folder / "scans"), data_dir=folder).path
    )


@pytest.fixture
def finetune(pcm, shapes):
    """`pcm finetune` of a tiny model on `shapes`, with more options and settings."""

    def run(*options, settings=(), model="mlgtm-small", data=shapes, preset="terracotta"):
        chosen = tiny.as_options([*tiny.SETTINGS[model], "epochs=2", "start=scratch", *settings])
        return pcm(
            "finetune", model, "--preset", preset, "--data", data, "--json", *chosen, *options
        )

    return run
