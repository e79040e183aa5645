"""`pcmamba.review_scans`: a page for sorting the scans in a folder."""

import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Self

from pcmamba.datasets.sources.headings import Chosen
from pcmamba.errors import PcmError, no_such
from pcmamba.inference.classifier import load
from pcmamba.progress import log
from pcmamba.review.server import Server
from pcmamba.review.session import Session

LABELS = "labels.csv"


def review_scans(
    folder: str | Path,
    model: str | Path = "bundled",
    *,
    labels: str | Path | None = None,
    port: int = 0,
    no_browser: bool = False,
    file_column: str | None = None,
    label_column: str | None = None,
    statue_column: str | None = None,
    encoding: str = "utf-8",
    device: str | None = None,
) -> Path:
    """`pcm review`: serve the page until Ctrl-C, and return the catalogue of decisions."""
    columns = {"file": file_column, "label": label_column, "statue": statue_column}
    with Review(folder, model, labels, port, columns, encoding, device) as running:
        path = running.session.labels.path
        # A warning, so that a program that has not set up logging shows the address too.
        log.warning(f"Review at {running.url}")
        log.info(f"Each decision is saved in {path} at once. Press Ctrl-C here to stop.")
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=[running.url], daemon=True).start()
        with suppress(KeyboardInterrupt):
            while not running.session.stopping.wait(1):
                pass
    return path


class Review:
    """Inside a `with` block, the page is served at `url` and the scans are classified."""

    def __init__(
        self,
        folder: str | Path,
        model: str | Path = "bundled",
        labels: str | Path | None = None,
        port: int = 0,
        columns: Chosen | None = None,
        encoding: str = "utf-8",
        device: str | None = None,
    ) -> None:
        folder = Path(folder).expanduser()
        if not folder.is_dir():
            raise PcmError(f"{folder}: {no_such('folder', folder)}.")
        path = Path(labels).expanduser() if labels else folder / LABELS
        self.session = Session(folder, load(model, device), path, columns or {}, encoding)
        self.server = Server(self.session, port)
        self.url = self.server.url

    def __enter__(self) -> Self:
        for work in self.server.serve_forever, self.session.classify:
            threading.Thread(target=work, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.session.stopping.set()
        self.server.shutdown()
        self.server.server_close()
        self.session.finished.wait()
        with self.session.learning, self.session.lock:  # a write that has begun ends first
            pass
