import pytest
import tiny

import pcmamba


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return tiny.shared_run(tmp_path_factory)


@pytest.fixture(scope="session")
def classifier(run):
    return pcmamba.load(run)
