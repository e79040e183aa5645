"""Model inputs of made-up objects that belong to no class, to teach a model "none of these"."""

from functools import partial

import numpy as np

from pcmamba import ops
from pcmamba.parallel import ordered_map
from pcmamba.progress import track
from pcmamba.scans.handling import InputHandling
from pcmamba.scans.model_input import model_input


def foreign_clouds(numbers: range, handling: InputHandling) -> tuple[np.ndarray, np.ndarray]:
    """(objects, handling.points, 3), and each point's label. A number always gives the same."""
    clouds = ordered_map(partial(_cloud, handling), numbers, len(numbers))
    points, labels = zip(*track(clouds, "Making foreign objects", len(numbers)))
    return np.stack(points), np.stack(labels)


def _cloud(handling: InputHandling, number: int) -> tuple[np.ndarray, np.ndarray]:
    from pcmamba.datasets.breaking.foreign import foreign_object  # scipy: not for `classify`

    scan = foreign_object(np.random.default_rng(number))
    with ops.use_backend("numba"):  # sampling is on the CPU, whatever the network runs on
        drawn = model_input(scan, handling.for_made_up(len(scan.vertices)))
    assert scan.labels is not None
    return drawn.points, scan.labels[drawn.sources]
