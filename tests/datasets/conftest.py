import numpy as np
import pytest

from pcmamba.datasets.prepared import open_set


@pytest.fixture
def cloud():
    """A small cloud with a shape of its own for each seed: a bent ellipsoid, longest along z."""

    def make(seed, points=120):
        rng = np.random.default_rng(seed)
        waves, phases = rng.normal(size=(3, 2)) * 2, rng.uniform(0, 6, 2)
        directions = rng.normal(size=(points, 3))
        ball = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        ball[:, :2] += 0.3 * np.sin(ball @ waves + phases)
        return ball * [1, 2, 5]

    return make


@pytest.fixture
def write_scans(cloud, tmp_path):
    """Write a cloud that differs from all earlier ones to each path under scans/."""
    written = []

    def write(*names):
        for name in names:
            path = tmp_path / "scans" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(path, cloud(len(written)))
            written.append(path)
        return tmp_path / "scans"

    return write


@pytest.fixture
def samples():
    """The samples of a set in ./data by their ids, with the class names as labels."""

    def read(name):
        index = open_set(name).index
        return {
            sample.id: sample.model_copy(update={"label": index.classes[sample.label]})
            for sample in index.samples
        }

    return read
