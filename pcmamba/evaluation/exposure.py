"""Which samples of a set a lineage has met: by content, by shape, or through their statue."""

from dataclasses import dataclass

import numpy as np

from pcmamba.datasets.identity import FINGERPRINT_SIZE, has_twin, twin_groups
from pcmamba.datasets.prepared import UNLABELLED, PreparedSet
from pcmamba.errors import PcmError
from pcmamba.evaluation.subset import Subset
from pcmamba.models.lineage import Lineage, Seen, Use, digests

COLLECTIONS = ("terracotta", "folder")  # the kinds of set that hold a user's own scans


def seen_in(subset: Subset, use: Use) -> Seen:
    """The entry for a lineage whose weights put `subset` to this use."""
    prepared, samples = subset.prepared, subset.samples
    learnt = set(subset.labels) - {UNLABELLED} if use == "training" else set()
    statues = {sample.group for sample in samples} - {""}
    return Seen(
        use=use,
        source=[source_of(prepared)] if statues else [],
        given_split=prepared.split_is_given,
        handling=prepared.index.handling,
        classes=[subset.classes[label] for label in sorted(learnt)],
        hashes=[sample.hash for sample in samples],
        statues=statues,
        shapes=prepared.shapes_of(subset.rows),
        shape_size=FINGERPRINT_SIZE,
    )


def source_of(prepared: PreparedSet) -> str:
    return f"{prepared.index.kind} {prepared.index.source}".strip()


@dataclass(frozen=True)
class Exposure:
    """Each array has a flag for every row of the set."""

    seen: np.ndarray
    tolerated: np.ndarray  # a twin was seen, but the set's given split allows that
    named_later: np.ndarray  # seen only through a statue that had no name at the time
    namesakes: set[str]  # statues named like seen ones of another source


def exposure(prepared: PreparedSet, lineage: Lineage) -> Exposure:
    try:
        return _exposure(prepared, lineage)
    except np.linalg.LinAlgError:  # a set of format 1 gets its fingerprints only now
        raise PcmError(
            f"{prepared.path}: damaged (its shapes are not finite). Run `pcm prepare` again."
        ) from None


def _exposure(prepared: PreparedSet, lineage: Lineage) -> Exposure:
    samples = prepared.index.samples
    hashes = digests(sample.hash for sample in samples)
    statues = digests(sample.group for sample in samples)
    has_statue = np.array([bool(sample.group) for sample in samples], bool)
    # A made-up figure is named by its seed, and is the same body with or without a plinth.
    is_made_up = prepared.index.kind == "synthetic"
    certain, tolerated, by_unnamed, namesakes = np.zeros((4, len(samples)), bool)
    for seen in lineage:
        copies = seen.has_hashes(hashes)
        twins = _twins(prepared, seen, copies)
        allowed = _allowed_by_given_split(prepared, seen, twins, copies)
        pieces = copies | (twins & ~allowed)
        tolerated |= allowed

        # A statue with a known piece is known, whatever this set calls it.
        mates = has_statue & np.isin(statues, statues[pieces])
        named = has_statue & seen.has_statues(statues)
        # Names hold within one source, or where a known piece shows that they are the same.
        if is_made_up or seen.has_source(source_of(prepared)) or (named & mates).any():
            certain |= named
        else:
            namesakes |= named
        certain |= pieces
        if seen.statues:
            certain |= mates
        else:
            by_unnamed |= mates
    return Exposure(
        seen=certain | by_unnamed,
        tolerated=tolerated,
        named_later=by_unnamed & ~certain,
        namesakes={samples[row].group for row in np.flatnonzero(namesakes)},
    )


def _twins(prepared: PreparedSet, seen: Seen, copies: np.ndarray) -> np.ndarray:
    """The samples, besides the exact `copies`, that have the shape of a seen one."""
    if seen.shapes and seen.shape_size == FINGERPRINT_SIZE:
        shapes = seen.fingerprints.astype(np.float32)
    elif copies.any() and prepared.index.kind in COLLECTIONS:
        shapes = prepared.shapes_of(np.flatnonzero(copies))  # format 1 kept none, but these tell
    else:
        return np.zeros_like(copies)
    twins = prepared.among(shapes) & ~copies
    if twins.any() and copies.any():
        twins &= ~_lookalikes(prepared, twins, copies)
    return twins


def _lookalikes(prepared: PreparedSet, twins: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Where the seen piece is in this set, its cloud can tell two close shapes apart."""
    if prepared.stored_fingerprints is not None:
        return prepared.lookalikes(np.flatnonzero(copies))
    # In a set of format 1, `prepare` has not aligned them yet.
    shapes, found = prepared.fingerprints, np.zeros_like(twins)
    rows = np.flatnonzero(twins | (copies & has_twin(shapes, shapes[twins])))
    pieces = twin_groups(shapes[rows], prepared.points[rows])
    found[rows] = has_twin(shapes[rows], shapes[copies]) & ~np.isin(pieces, pieces[copies[rows]])
    return found


def _allowed_by_given_split(
    prepared: PreparedSet, seen: Seen, twins: np.ndarray, copies: np.ndarray
) -> np.ndarray:
    """A benchmark's test split stays whole, so that its scores compare with published ones.

    Its own training split may hold twins of test shapes, as ModelNet40's does, and so may another
    benchmark that served for pre-training. Anything else that was seen is left out here too.
    """
    allowed = np.zeros(len(twins), bool)
    if not prepared.split_is_given or not twins.any():
        return allowed
    if seen.use == "pre-training" and seen.given_split:
        return twins
    # Rounded as in a lineage, so that a pair at the very threshold is judged alike here and there.
    shapes = prepared.fingerprints
    stored = shapes.astype(np.float16).astype(np.float32)
    for split, earlier_splits in (("val", ["train"]), ("test", ["train", "val"])):
        rows, earlier = prepared.rows(split), prepared.rows(*earlier_splits)
        rows = rows[twins[rows]]
        allowed[rows] = has_twin(shapes[rows], stored[earlier[copies[earlier]]])
        allowed[rows] |= has_twin(shapes[rows], stored[earlier])
    return allowed


def require_same_handling(prepared: PreparedSet, lineage: Lineage, model: str) -> None:
    """The scans that a model was trained on, prepared again with another up axis, say."""
    hashes = digests(sample.hash for sample in prepared.index.samples)
    earlier = [seen.handling for seen in lineage if seen.has_hashes(hashes).any()]
    if not earlier or (then := earlier[-1]) is None:
        return
    now = prepared.index.handling
    if now.frame == then.frame != "principal" and now.up != then.up:
        raise PcmError(
            f"{prepared.path}: was prepared with --up {now.up}, and {model} was trained on these "
            f"scans with --up {then.up}. Prepare them with --up {then.up}, or train again."
        )
