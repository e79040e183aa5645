import pytest
import tiny


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return tiny.shared_run(tmp_path_factory)
