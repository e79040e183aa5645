"""The set that `prepare` is about to replace: whether it may, and what of it lasts."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.datasets.clouds import Converted, written_points
from pcmamba.datasets.identity import twin_groups
from pcmamba.datasets.kinds import KINDS, flag
from pcmamba.datasets.prepared import SET_FILES, SPLITS, SetIndex, Split, open_set
from pcmamba.errors import PcmError
from pcmamba.progress import log
from pcmamba.storage import surviving_folder
from pcmamba.versioning import read_record

REMEDY = "Choose another --name, or add --replace."


def earlier_index(folder: Path, kind: str, origin: str, replace: bool) -> SetIndex | None:
    """Check that `folder` may be replaced, and return its index if it is a set of this kind."""
    present = surviving_folder(folder)
    if not present.exists():
        return None
    names = {path.name for path in present.glob("[!.]*")}  # hidden entries are carried over
    if present.is_dir() and not names:
        return None
    if "set.json" not in names or names - SET_FILES:
        raise PcmError(f"{folder}: holds more than a prepared set. Choose another --name.")
    try:
        index = read_record(SetIndex, present / "set.json")
    except PcmError as error:
        if replace:
            return None
        raise PcmError(f"{error} {REMEDY}") from None
    if (index.kind, index.source) != (kind, origin) and not replace:
        was = f"pcm prepare {index.kind} {index.source}".strip()
        raise PcmError(f"{folder}: already holds the set from `{was}`. {REMEDY}")
    log.info(f"Preparing {folder} again.")
    return index if index.kind == kind else None


def with_earlier_options(folder: Path, index: SetIndex, given: dict[str, Any]) -> dict[str, Any]:
    """An option that is not given again stays. One that would lose samples is refused."""
    before = _options_of(index)
    for option in before.keys() & given.keys():
        old, new = before[option], given[option]
        smaller = option in ("figures", "pieces") and new < old
        other = option == "variant" or (option, index.kind) == ("seed", "synthetic")
        if smaller or (other and new != old):
            raise PcmError(f"{folder}: was made with {flag(option)} {old}, not {new}. {REMEDY}")
    kept = {option: value for option, value in before.items() if option not in given}
    if kept:
        words = " ".join(_as_typed(option, value) for option, value in kept.items())
        log.info(f"Keeping {words}, as before.")
    return kept | given


def _as_typed(option: str, value: Any) -> str:
    return flag(option) if value is True else f"{flag(option)} {value}"


def _options_of(index: SetIndex) -> dict[str, Any]:
    """Format 1 stores no options, but those that matter show in the set itself."""
    taken = KINDS[index.kind].options
    options: dict[str, Any] = {}
    if "up" in taken and index.handling.up != "y":
        options["up"] = index.handling.up
    if "pieces" in taken and index.samples:
        pieces = Counter(sample.source for sample in index.samples)
        if not index.point_labels:  # since those, a figure may give fewer than were asked for
            options["pieces"] = max(pieces.values())
        if index.kind == "synthetic":
            options["figures"] = len(pieces)
            seed = index.samples[0].source.removeprefix("figure-").partition("-")[0]
            options["seed"] = int(seed) if seed.isdecimal() else 0
    return options | index.options.model_dump(include=set(taken), exclude_none=True)


def earlier_splits(
    folder: Path, index: SetIndex, draft: Path, rows: Sequence[Converted]
) -> list[Split | None]:
    """For each row, the split of the same piece, else of the same name, else of its statue."""
    samples = index.samples
    by_hash = {sample.hash: sample.split for sample in samples}
    by_id = {sample.id: sample.split for sample in samples}  # scanned again under the same name
    by_group = {sample.group: sample.split for sample in samples if sample.group}
    return [
        by_hash.get(row.hash) or of_twin or by_id.get(row.id) or by_group.get(row.group)
        for row, of_twin in zip(rows, _splits_of_twins(folder, draft, rows))
    ]


def _splits_of_twins(folder: Path, draft: Path, rows: Sequence[Converted]) -> list[Split | None]:
    unknown: list[Split | None] = [None] * len(rows)
    if rows[0].figure is not None:  # such pieces go with their figure
        return unknown
    try:
        earlier = open_set(folder.absolute())
    except PcmError:  # its arrays are damaged, which is why it is prepared again
        return unknown
    prints = np.r_[earlier.fingerprints, [row.fingerprint for row in rows]]
    groups = twin_groups(prints, [*earlier.points, *written_points(draft)]).tolist()
    by_twin: dict[int, Split] = {}
    for group, sample in zip(groups, earlier.index.samples):
        by_twin[group] = min(by_twin.get(group, "test"), sample.split, key=SPLITS.index)
    return [by_twin.get(group) for group in groups[-len(rows) :]]
