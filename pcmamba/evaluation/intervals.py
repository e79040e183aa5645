"""95 % intervals for an overall mean and for a mean over classes."""

import math
from collections.abc import Sequence

import numpy as np

Interval = tuple[float, float]
Z = 1.959964
RESAMPLES = 2000


def wilson(share: float, samples: float, z: float = Z) -> Interval:
    middle = share + z**2 / (2 * samples)
    reach = z * math.sqrt(share * (1 - share) / samples + z**2 / (4 * samples**2))
    scale = 1 + z**2 / samples
    # Rounding must not put a share of 0 or 1 outside its own interval.
    low, high = min((middle - reach) / scale, share), max((middle + reach) / scale, share)
    return max(float(low), 0.0), min(float(high), 1.0)


def bootstrap(values: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> list[Interval]:
    """For the overall and the class mean. A group is drawn whole; "" is a group of one."""
    numbers: dict[str | int, int] = {}
    units = [numbers.setdefault(group or row, len(numbers)) for row, group in enumerate(groups)]
    tables = np.zeros((2, len(numbers), labels.max() + 1))  # sums, and counts
    for unit, label, value in zip(units, labels, values):
        tables[:, unit, label] += value, 1
    rng, means = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        drawn = np.bincount(rng.integers(len(numbers), size=len(numbers)), minlength=len(numbers))
        total, count = drawn.astype(float) @ tables
        means.append((total.sum() / count.sum(), np.mean(total[count > 0] / count[count > 0])))
    return [(low, high) for low, high in np.quantile(means, (0.025, 0.975), axis=0).T.tolist()]


def accuracy_intervals(
    right: np.ndarray, labels: np.ndarray, groups: Sequence[str]
) -> list[Interval]:
    """Wilson's, widened by resampling statues where they are known: their pieces err together.

    The bootstrap alone would claim certainty from a few right answers.
    """
    counts = np.bincount(labels)
    recalls = np.bincount(labels, right)[counts > 0] / counts[counts > 0]
    effective = len(recalls) ** 2 / (1 / counts[counts > 0]).sum()  # Kish's sample size
    plain = [wilson(right.mean(), len(right)), wilson(recalls.mean(), effective)]
    if not any(groups):
        return plain
    resampled = bootstrap(right, labels, groups)
    return [(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(plain, resampled)]
