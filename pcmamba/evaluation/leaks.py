"""Which samples of a set a run has already seen, itself or through their statue."""

from pathlib import Path

import numpy as np

from pcmamba.datasets.prepared import PreparedSet, SetIndex, open_set
from pcmamba.progress import log
from pcmamba.runs import Run


def seen_samples(run: Run, prepared: PreparedSet, split: str) -> np.ndarray:
    """For each row of the set, whether it must stay out of a score of `split`."""
    seen, samples = run.seen, prepared.index.samples
    if split == "train":
        log.warning("These are training samples: their score says little about new ones.")
        return np.zeros(len(samples), bool)
    hashes = {*seen.train, *seen.val}
    # A statue with a known piece is known, whatever this set calls it.
    statues = {sample.group for sample in samples if sample.hash in hashes} - {""}
    own = _own_index(run)
    validated = {s.group for s in own.samples if s.hash in hashes} if own else set()
    names = {*seen.groups, *validated} - {""}
    same_source = own and (own.kind, own.source) == (prepared.index.kind, prepared.index.source)
    if same_source or statues & names:  # this set names its statues as the run's did
        statues |= names
    elif namesakes := names & {sample.group for sample in samples}:
        log.warning(
            f"{len(namesakes)} of these statues, such as '{min(namesakes)}', are named like ones "
            f"that {run.path} has seen. They come from another source, so they count as new."
        )
    asked_for = set(seen.val) if split == "val" else set()
    return np.array(
        [(s.hash in hashes or s.group in statues) and s.hash not in asked_for for s in samples]
    )


def _own_index(run: Run) -> SetIndex | None:
    plan = run.plan
    if plan is None or not (Path(plan.data_path) / "set.json").is_file():
        return None
    return open_set(plan.data_path).index
