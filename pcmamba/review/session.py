"""A folder under review: its pieces as they are classified, the decisions, and the model in use."""

import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from os.path import realpath
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.datasets.sources.catalogue import UNKNOWN
from pcmamba.datasets.sources.headings import Chosen
from pcmamba.datasets.sources.names import class_named, folded
from pcmamba.errors import PcmError, UsageError
from pcmamba.inference.classifier import Classifier
from pcmamba.inference.files import Listing, list_files, read_listed
from pcmamba.inference.result import Result
from pcmamba.inference.sampled import scene_of
from pcmamba.inference.similar import most_similar
from pcmamba.models.point_labels import COLOURS
from pcmamba.progress import log
from pcmamba.report import outputs
from pcmamba.report.console import UNPRINTABLE, plain
from pcmamba.review import learning
from pcmamba.review.labels_file import Change, LabelsFile
from pcmamba.scans.folders import HIDDEN
from pcmamba.scans.scan import Scan

SIMILAR = 12
FIRST = 20  # scans without a label, to begin on while the labelled ones are read
LONGEST_TEXT = 2000


class Session:
    """A piece's id is its row in `results`, which only grows. Requests come on several threads."""

    def __init__(
        self, folder: Path, classifier: Classifier, labels: Path, chosen: Chosen, encoding: str
    ) -> None:
        if classifier.card.task != "classes":
            raise UsageError(f"{classifier.path}: labels parts, and `review` is for classes.")
        self.folder, self.classifier, self.cache = folder, classifier, classifier.open_cache()
        outputs.check_folder("--labels", labels.parent)
        self.model_file = labels.with_name(f"{labels.stem}-model.safetensors")
        self.files = self._scans(labels)
        self.labels = LabelsFile(labels, self.files, chosen, encoding)
        if labels.exists():
            log.info(self.labels.catalogue.describe())
        self.head = learning.saved_head(self.model_file, classifier)
        self.lessons = 0  # how often the answers have changed, for open pages to notice
        self.results: list[Result] = []
        self.failures: list[str] = []
        self.done = 0  # files
        self.needed = len(self.files)  # of them, until all that have labels are done
        self.lock, self.learning = threading.RLock(), threading.Lock()
        self.stopping, self.finished = threading.Event(), threading.Event()

    def classify(self) -> None:
        """The long job, for a thread of its own."""
        try:
            files = self._in_order()
            with closing(self.classifier.classify_files(Listing(files), cache=self.cache)) as rows:
                for row in rows:
                    if self.stopping.is_set():
                        return
                    with self.lock:
                        if row.error:
                            self.failures.append(plain(f"{self._name(row)}: {row.cause}"))
                        else:
                            self.results.append(row)
                        self.done += (row.piece or 1) == 1
            with suppress(PcmError, OSError):  # the next decision tries again, and says why not
                self.decide([])
        except Exception as error:
            log.warning(message := f"Classifying stopped: {error}")
            self.failures.append(message)
        finally:
            self.finished.set()

    def state(self, have: int = 0, lessons: int = 0) -> dict[str, Any]:
        """For a page that has the first `have` pieces, as they were after so many `lessons`."""
        with self.lock:
            is_busy = not self.finished.is_set()
            start = have if lessons == self.lessons else 0
            answers = self.head.applied(self.results[start:]) if self.head else self.results[start:]
            decisions = self.labels.decisions(self.results)
            spelt = self._spellings()
            return {
                "folder": plain(self.folder.resolve().name),
                "labels": plain(self.labels.path.name),
                "model": plain(self.model_file.name) if self.head else None,
                "lessons": self.lessons,
                "classes": list(dict.fromkeys([*self.classifier.classes, *spelt.values()])),
                "spelt": spelt,
                "legend": dict(zip(self.classifier.card.point_labels, COLOURS.values())),
                "start": start,
                "pieces": [self._described(answer) for answer in answers],
                "decisions": decisions,
                "progress": {"done": self.done, "files": len(self.files), "busy": is_busy},
                "failures": list(self.failures),
            }

    def decide(self, changes: Sequence[Change]) -> None:
        """When this returns, the changes are on disk."""
        if len({change.id for change in changes}) < len(changes):
            raise PcmError("A piece is named twice.")
        for change in changes:
            self.result(change.id)
            for field, text in change.to.items():
                if len(text) > LONGEST_TEXT or UNPRINTABLE.search(text):
                    raise PcmError(f"A {field} is one line of up to {LONGEST_TEXT:,} characters.")
                if field != "note" and text and folded(text) in UNKNOWN:
                    raise PcmError(f"In a catalogue, '{text}' means no {field}. Use another name.")
        with self.lock:
            if changes or self.labels.path.exists():
                self.labels.save(changes, self.results)

    def learn(self) -> dict[str, Any]:
        if self.done < self.needed and not self.finished.is_set():
            raise PcmError("Some of the labelled scans are still being read. Try again shortly.")
        with self.learning:
            with self.lock:
                decisions = self.labels.decisions(self.results)
                spelt = self._spellings()
                examples = [
                    learning.Example(self.results[row], spelt[each["label"]], each["statue"])
                    for row, each in sorted(decisions.items())
                    if each["label"]
                ]
            lesson = learning.learn(self.classifier, examples)
            learning.save(lesson, self.classifier, self.model_file, self.folder)
            with self.lock:
                self.head, self.lessons = lesson.head, self.lessons + 1
            return lesson.report() | {"file": plain(str(self.model_file))}

    def similar(self, row: int) -> list[dict[str, Any]]:
        query, results = self.result(row), self.results[:]
        features = np.stack([np.asarray(each.features) for each in results])
        ranked = most_similar(np.asarray(query.features), features)
        return [{"id": n, "similarity": cosine} for n, cosine in ranked if n != row][:SIMILAR]

    def result(self, row: int) -> Result:
        if not 0 <= row < len(self.results):
            raise PcmError("There is no such piece.")
        return self.results[row]

    def scan(self, row: int) -> Scan:
        """The piece itself, read again."""
        result = self.result(row)
        file = Path(result.file or "")
        if not (self._is_inside(file) and file.is_file()) or (
            self.cache.content(file) != result.content
        ):
            raise PcmError(f"{self._name(result)} has moved or changed. Start `pcm review` again.")
        pieces = scene_of(read_listed(file, textures=True), self.classifier.card).pieces
        return pieces[(result.piece or 1) - 1].scan

    def _scans(self, labels: Path) -> list[Path]:
        listing = list_files(self.folder, [labels, self.model_file])
        for reason in "an earlier result", HIDDEN:  # our own files are among these
            listing.left_out.pop(reason, None)
        if outside := [file for file in listing.files if not self._is_inside(file)]:
            listing.left_out["a link that leads out of the folder"] = outside
        listing.announce()
        files = [file for file in listing.files if file != self.folder and self._is_inside(file)]
        if not files:
            raise PcmError(f"{self.folder}: holds no scans.")
        return files

    def _in_order(self) -> list[Path]:
        """What was classified before, a few to work on, what learning needs, and the rest."""
        with self.lock:
            has_label = self.labels.matcher.labelled(self.labels.catalogue)
        known, labelled, new = [], [], []
        for file in self.files:
            if self.cache.recall(file):
                known.append(file)
            elif str(file) in has_label:
                labelled.append(file)
            else:
                new.append(file)
        self.needed = len(known) + (len(new[:FIRST]) + len(labelled) if labelled else 0)
        return [*known, *new[:FIRST], *labelled, *new[FIRST:]]

    def _is_inside(self, file: Path) -> bool:
        return Path(realpath(file)).is_relative_to(realpath(self.folder))

    def _spellings(self) -> dict[str, str]:
        """For each label as it is written, its class. Classes keep the order of the file."""
        classes, spelt = list(self.classifier.classes), {}
        written = (listing.label for listing in self.labels.catalogue.listings)
        for label in filter(None, dict.fromkeys(written)):
            spelt[label] = class_named(label, classes)
            classes.append(spelt[label])
        return spelt

    def _name(self, result: Result) -> str:
        name = Path(result.file or "").relative_to(self.folder).as_posix()
        return plain(f"{name}, piece {result.piece}" if result.piece_count > 1 else name)

    def _described(self, result: Result) -> dict[str, Any]:
        shown = "verdict", "reason", "removed", "length", "width", "depth", "area", "thickness"
        return {key: result[key] for key in shown} | {
            "name": self._name(result),
            "answer": result.answer,
            "chances": [(name, round(chance, 4)) for name, chance in result.ranking],
            "surface": result.surface,
        }
