"""Triangles from polygons and strips, whose corners are given end to end."""

import numpy as np


def fans(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each polygon as a fan around its first corner."""
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    sizes = sizes.astype(np.int64)
    counts = np.maximum(sizes - 2, 0)
    first = np.repeat(np.cumsum(sizes) - sizes, counts)
    second = first + 1 + positions(counts)
    return corners.ravel()[np.stack([first, second, second + 1], axis=1)]


def strips(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """An index of -1 starts a new strip; so does a triangle that repeats a corner."""
    ends = np.cumsum(sizes, dtype=np.int64)
    corners = np.insert(corners.ravel().astype(np.int64), ends, -1)
    a, b, c = corners[:-2], corners[1:-1], corners[2:]
    within_strip = (a != -1) & (b != -1) & (c != -1)
    distinct = (a != b) & (b != c) & (a != c)
    steps = np.arange(len(a))
    strip_starts = np.maximum.accumulate(np.where(a == -1, steps + 1, 0))
    flipped = (steps - strip_starts) % 2 == 1  # every second triangle winds the other way
    triangles = np.stack([np.where(flipped, b, a), np.where(flipped, a, b), c], axis=1)
    return triangles[within_strip & distinct]


def positions(sizes: np.ndarray) -> np.ndarray:
    """0, 1, ... within each of several lists laid end to end."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
