"""All that is done with a scan before the network sees it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

import numpy as np

from pcmamba import ops
from pcmamba.datasets.clouds import content_hash
from pcmamba.datasets.fingerprint import POINTS
from pcmamba.evaluation.predict import Views, scan_views
from pcmamba.inference.result import Result
from pcmamba.models.file import ModelCard
from pcmamba.ops.process import one_thread
from pcmamba.scans.measure import measure
from pcmamba.scans.pieces import Piece, Scene, find_pieces
from pcmamba.scans.sampling import first_copies, is_mesh
from pcmamba.scans.scan import Scan

Painter = Callable[[Scan, ModelCard], bytes]
SPARSE = 1 / 4  # of the points that a model looks at; with fewer, the rest are mostly guessed


@dataclass(frozen=True)
class SampledPiece:
    known: Result  # all that needs no network
    views: Views
    scan: Scan | None  # the piece itself, where it is still needed
    too_few: int | None  # its points, if they cannot show its shape


@contextmanager
def sampling(backend: str | None) -> Iterator[None]:
    """Sampling is on the CPU, wherever the network runs."""
    with ops.use_backend(None if backend == "triton" else backend), one_thread():
        yield


def scene_of(scan: Scan, card: ModelCard) -> Scene:
    """Upright objects and benchmark shapes stay whole, as their training data did."""
    is_fragment = card.handling.clean and card.handling.frame == "principal"
    return find_pieces(scan) if is_fragment else Scene([Piece(scan)], [])


def sample_pieces(
    scan: Scan,
    file: str | None,
    card: ModelCard,
    draw: Painter | None = None,
    keep_scans: bool = False,
) -> list[SampledPiece]:
    scene = scene_of(scan, card)
    whole = Result(file, dropped=scan.dropped, removed=scene.removed, piece_count=len(scene.pieces))
    whole = replace(whole, coordinates=content_hash(scan.vertices))
    sampled = []
    for number, piece in enumerate(scene.pieces, 1):
        views = scan_views(piece.scan, card)  # first, as it refuses what has no shape
        picture = draw(piece.scan, card) if draw else None
        known = replace(whole, piece=number, picture=picture, **asdict(measure(piece.scan)))
        known = replace(known, cloud=views.clouds[0, :POINTS, :3].copy())
        kept = piece.scan if keep_scans else None
        sampled.append(SampledPiece(known, views, kept, _too_few(piece.scan, card)))
    return sampled


def _too_few(scan: Scan, card: ModelCard) -> int | None:
    needed = SPARSE * card.handling.points
    if is_mesh(scan) or not card.handling.clean or len(scan.vertices) > 100 * needed:
        return None
    if len(np.unique(scan.vertices[:, 0])) >= needed:  # quicker, and nearly always enough
        return None
    distinct = len(np.unique(first_copies(scan.vertices)))
    return distinct if distinct < needed else None
