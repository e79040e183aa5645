"""Results as one HTML page that needs no network and no script."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

import numpy as np

from pcmamba import __version__
from pcmamba.errors import PcmError
from pcmamba.inference.classifier import Classifier
from pcmamba.inference.result import Result
from pcmamba.models.file import ModelCard
from pcmamba.parallel import ordered_map
from pcmamba.progress import log, track
from pcmamba.report import console
from pcmamba.report.render import CLAY, as_jpeg, render_views
from pcmamba.report.results import UNCALIBRATED, VERDICTS, describe_model, size
from pcmamba.scans.frame import fit_frame
from pcmamba.scans.own_files import first_bytes
from pcmamba.scans.sampling import is_mesh, sample_triangles, triangle_areas
from pcmamba.scans.scan import Scan
from pcmamba.scans.strays import far_points
from pcmamba.storage import atomic_write

SHEET_START = b"<!DOCTYPE html>\n<!-- pcm classify -->"
PICTURE_POINTS = 5000
FRONT, BACK, ABOVE = (25.0, 20.0), (205.0, 20.0), (10.0, 80.0)
STONE = (175, 175, 172)
CLASSES_SHOWN = 5
DOUBT_ORDER = {"unfamiliar": 0, "unsure": 1, None: 1, "confident": 2}


def is_sheet(path: Path) -> bool:
    return first_bytes(path, len(SHEET_START)) == SHEET_START


def draw_piece(scan: Scan, card: ModelCard) -> bytes:
    """In the frame that the model sees it in."""
    points = scan.vertices
    if is_mesh(scan) and (areas := triangle_areas(points, scan.faces)).any():
        rng, areas = np.random.default_rng(0), np.nan_to_num(areas, posinf=0)
        points = sample_triangles(points, scan.faces, areas, PICTURE_POINTS, rng).points
    points = np.random.default_rng(0).choice(
        points, min(len(points), PICTURE_POINTS), replace=False
    )
    with np.errstate(over="ignore"):
        points = points[~far_points(points)]
    points = fit_frame(points, card.handling).apply(points)
    return as_jpeg(render_views(points, [FRONT, BACK, ABOVE], CLAY, 200))


def _draw_labelled(points: np.ndarray) -> bytes:
    return as_jpeg(render_views(points, [FRONT], STONE, 128))


def write_sheet(
    path: Path,
    results: Sequence[Result],
    classifier: Classifier,
    left_out: Mapping[str, list[Path]] | None = None,
) -> None:
    """`results` come from `classifier.classify_files(paths, draw_piece)`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    pieces = [result for result in results if not result.error]
    pieces.sort(key=lambda piece: (DOUBT_ORDER[piece.verdict], piece.confidence))
    try:
        clouds, no_matches = classifier.labelled_pieces.gallery.points, ""
        matches = [classifier.similar(piece) for piece in pieces]
    except PcmError as error:
        log.info(no_matches := str(error))
        matches = [[] for _ in pieces]
    # Each labelled piece is stored once, however many rows show it.
    shown = sorted({match.number for some in matches for match in some})
    drawn = ordered_map(_draw_labelled, (clouds[number] for number in shown), len(shown))

    pages = Environment(
        loader=PackageLoader("pcmamba.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"plain": console.plain, "percent": console.percent, "inline": _inline}
    pages.filters["size"] = size
    labels = Counter(piece.answer for piece in pieces)
    page = pages.get_template("sheet.html").stream(
        rows=list(zip(pieces, matches)),
        failures=[result for result in results if result.error],
        labelled=list(zip(shown, track(drawn, "Drawing labelled pieces", len(shown)))),
        left_out=left_out or {},
        no_matches=no_matches,
        labels={name: labels[name] for name in classifier.classes if labels[name]},
        verdicts=Counter(piece.verdict for piece in pieces),
        meanings=VERDICTS if classifier.card.calibration else {},
        uncalibrated=UNCALIBRATED,
        classes_shown=CLASSES_SHOWN,
        model=describe_model(classifier),
        made=f"{date.today()}, pcmamba {__version__}",
    )
    with atomic_write(path) as draft:
        page.dump(str(draft), encoding="utf-8")


def _inline(picture: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"
