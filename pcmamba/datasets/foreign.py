"""Model inputs of made-up objects that belong to no class, to teach a model "none of these"."""

from functools import partial

import numpy as np

from pcmamba import ops
from pcmamba.parallel import ordered_map
from pcmamba.progress import track
from pcmamba.scans.handling import InputHandling
from pcmamba.scans.model_input import to_model_input


def foreign_clouds(count: int, handling: InputHandling) -> np.ndarray:
    """(count, handling.points, 3): the same objects every time."""
    clouds = ordered_map(partial(_cloud, handling), range(count), count)
    return np.stack(list(track(clouds, "Making foreign objects", count)))


def _cloud(handling: InputHandling, number: int) -> np.ndarray:
    from pcmamba.datasets.breaking.foreign import foreign_object  # scipy: not for `classify`

    with ops.use_backend("numba"):  # sampling is on the CPU, whatever the network runs on
        return to_model_input(foreign_object(np.random.default_rng(number)), handling)
