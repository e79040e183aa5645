"""Labels every point of a scan with a part model."""

import numpy as np
import torch

from pcmamba.errors import UsageError, unknown
from pcmamba.evaluation.predict import Predictor, scan_views
from pcmamba.inference.result import PartResult
from pcmamba.models.file import ModelCard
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


def label_parts(predictor: Predictor, scan: Scan, file: str | None, category: int) -> PartResult:
    """Each vertex gets the part of the sampled point nearest to it."""
    from scipy.spatial import KDTree

    card = predictor.card
    views = scan_views(scan, card)
    sampled_parts = predictor.parts(views.clouds[:1], np.array([category]))[0]
    tree = KDTree(views.clouds[0, :, :3])
    nearest = tree.query(views.in_frame(scan.vertices), workers=torch.get_num_threads())[1]
    labels = sampled_parts.astype(np.int64)[nearest]

    first, end = card.part_offsets[category : category + 2]
    counts = np.bincount(labels, minlength=end).tolist()
    parts = {str(part): counts[part] for part in range(first, end)}
    name = card.classes[category]
    return PartResult(file, name, dropped=scan.dropped, piece=1, parts=parts, labels=labels)
