"""The rows of a few-shot episode: an official fold where the set has them, else a seeded one."""

import numpy as np

from pcmamba.datasets.episodes import EPISODE_TAG, TEST_SHAPES, episode_name
from pcmamba.datasets.kinds import how_to_prepare
from pcmamba.datasets.prepared import PreparedSet
from pcmamba.errors import PcmError


def episode_rows(
    prepared: PreparedSet, ways: int, shots: int, fold: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The support rows, the query rows, and whether the fold is an official one."""
    episodes = np.array([sample.tags.get(EPISODE_TAG, "") for sample in prepared.index.samples])
    train, test = prepared.rows("train"), prepared.rows("test")
    if (episodes != "").any():
        inside = episodes == (name := episode_name(ways, shots, fold))
        if not inside.any():
            advice = how_to_prepare("modelnet-fewshot")
            raise PcmError(f"{prepared.path}: has no fold {name}.\n{advice}")
        return train[inside[train]], test[inside[test]], True

    labels = prepared.labels
    pools = [
        (train[labels[train] == label], test[labels[test] == label])
        for label in range(len(prepared.index.classes))
    ]
    pools = [(support, query) for support, query in pools if len(support) >= shots and len(query)]
    if len(pools) < ways:
        raise PcmError(
            f"{prepared.path}: {len(pools)} classes have {shots} training samples and one to test "
            f"on, but {ways} are needed. Use fewer ways or shots."
        )
    rng = np.random.default_rng([ways, shots, fold])
    chosen = [pools[place] for place in sorted(rng.choice(len(pools), ways, replace=False))]
    train = np.concatenate([rng.permutation(support)[:shots] for support, _ in chosen])
    test = np.concatenate([rng.permutation(query)[:TEST_SHAPES] for _, query in chosen])
    return np.sort(train), np.sort(test), False
