"""Labels every point of a scan with a part model."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

import numpy as np
import torch

from pcmamba.errors import UsageError, unknown
from pcmamba.evaluation.predict import part_scores
from pcmamba.inference.files import LABELLED_COPY
from pcmamba.models.file import ModelCard
from pcmamba.scans.model_input import model_input
from pcmamba.scans.scan import Scan


def category_number(card: ModelCard, name: str | None) -> int:
    if name is None and len(card.classes) > 1:
        raise UsageError(
            "This model labels the parts of an object whose kind is known. Add --category with "
            f"one of: {', '.join(card.classes)}."
        )
    numbers = {category.casefold(): n for n, category in enumerate(card.classes)}
    if name is not None and name.casefold() not in numbers:
        raise unknown("--category", name, card.classes)
    return 0 if name is None else numbers[name.casefold()]


def label_points(
    network: torch.nn.Module, card: ModelCard, scan: Scan, category: int
) -> np.ndarray:
    """(vertices,): the part of the sampled point nearest to each vertex."""
    from scipy.spatial import KDTree

    sample = model_input(scan, card.handling)
    cloud = torch.from_numpy(sample.points)[None]
    parts = part_scores(network, cloud, np.array([category]), card.part_offsets)[0].argmax(1)
    with np.errstate(over="ignore"):  # a stray point may lie at 1e300
        vertices = np.nan_to_num(sample.frame.apply(scan.vertices))
    nearest = KDTree(sample.points).query(vertices, workers=torch.get_num_threads())[1]
    return parts.cpu().numpy()[nearest]


def free_names(files: Iterable[Path], folder: Path) -> Iterator[Path]:
    """A new file in `folder` for each of `files`: `a.parts.ply`, then `a-2.parts.ply`."""
    taken = {path.name.casefold() for path in folder.glob("*")}
    tried: Counter[str] = Counter()
    for file in files:
        stem = file.stem[:200]  # leaves room for the ending
        for number in count(tried[stem] + 1):
            name = (f"{stem}-{number}" if number > 1 else stem) + LABELLED_COPY
            if name.casefold() not in taken:
                break
        tried[stem] = number
        taken.add(name.casefold())
        yield folder / name
