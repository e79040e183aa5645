"""The narrow half of vector attention, whose two results are all that is stored for an edge:

place_ij = relu(norm(W offset_ij)),  relation_ij = own_i + other_j + M place_ij.
"""

from typing import NamedTuple

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.functions import add_to, scratch
from pcmamba.ops.cpu.kernel import Kernel, inlined
from pcmamba.ops.cpu.lanes import (
    WIDTH,
    Lanes,
    fma,
    greater,
    item,
    load,
    prefetch,
    splat,
    store,
    table_like,
    where,
)
from pcmamba.ops.cpu.linear import pack, pack_transposed, summed, zeros
from pcmamba.ops.cpu.moments import (
    FIRST,
    GAIN,
    OFFSET,
    PLAIN,
    SLOPE,
    SQUARE,
    Norm,
    constants_of,
    gradient_terms,
    moment_sums,
    norm_at,
    norm_gradients,
    normal,
)
from pcmamba.ops.cpu.tiles import add_outer, multiply, pack_table, queries_at_once, steps_for

PLACE, RELATION = range(2)
# After PASSED and WEIGHTED, the offsets' three axes times the gradient that passes the ReLU, the
# same times the centred input, and one row that begins with the sum of the offsets.
BY_PASSED, BY_CENTRED, ALONE, PLACE_SUMS = 2, 5, 8, 9


class Relation(NamedTuple):
    own: ndarray
    other: ndarray
    neighbours: ndarray
    offsets: ndarray  # (batch, edges, 3)
    axes: ndarray  # Wᵀ
    mix: ndarray  # M
    place_norm: Norm
    relation_norm: Norm
    dtype: torch.dtype


def relate(given: Relation, edges: ndarray) -> tuple[ndarray, ndarray]:
    """Fill `edges` with the places, and the relations before their norm. Returns both constants."""
    _, batch, each, narrow = edges.shape
    sums = moment_sums(batch, narrow)
    if given.place_norm[2] is None:
        _place_moments(given.offsets, given.axes, sums)
    place = constants_of(given.place_norm, sums, each, batch * each)
    sums = moment_sums(batch, narrow)
    _relate(*given[:5], place, pack_transposed(given.mix, given.dtype), edges, sums)
    return place, constants_of(given.relation_norm, sums, each, batch * each)


def relate_backward(
    given: Relation,
    edges: ndarray,
    constants: list[ndarray],
    grad_edges: ndarray,
    sums: ndarray,
    grad_ends: list[Tensor],
) -> list[Tensor | None]:
    """The gradients of W, M and both norms. Those of own and other are put into `grad_ends`.

    `grad_edges` holds the gradient of the places, and that of the relations which passes their
    ReLU; `sums` are the latter's.
    """
    (_, batch, each, narrow), (place, relation) = edges.shape, constants
    terms = gradient_terms(given.relation_norm, relation, sums, batch * each)
    mix_sums, sums = zeros(batch, narrow, narrow), np.zeros((batch, PLACE_SUMS, narrow), np.float32)
    layers = place, pack(given.mix, given.dtype), relation, terms
    _backward(*given[2:5], *layers, edges, grad_edges, *grad_ends, mix_sums, sums)
    place_terms = gradient_terms(given.place_norm, place, sums, batch * each)
    totals = sums.sum(0)
    grad_axes = totals[BY_PASSED:BY_CENTRED] * place[GAIN]
    grad_axes += totals[BY_CENTRED:ALONE] * place_terms[SLOPE]
    grad_axes += totals[ALONE, :3, None] * place_terms[OFFSET]
    return [
        torch.from_numpy(grad_axes.T.copy()),
        summed(mix_sums, narrow),
        *norm_gradients(given.place_norm, place_terms),
        *norm_gradients(given.relation_norm, terms),
    ]


@inlined
def _axes_at(axes: ndarray, c: int) -> tuple[Lanes, Lanes, Lanes]:
    return load(axes, (0, c)), load(axes, (1, c)), load(axes, (2, c))


@inlined
def _offset(offsets: ndarray, b: int, edge: int) -> tuple[float, float, float]:
    return item(offsets, (b, edge, 0)), item(offsets, (b, edge, 1)), item(offsets, (b, edge, 2))


@inlined
def _along(axes: tuple[Lanes, Lanes, Lanes], offset: tuple[float, float, float]) -> Lanes:
    return fma(axes[0], offset[0], fma(axes[1], offset[1], axes[2] * offset[2]))


@Kernel
def _place_moments(offsets: ndarray, axes: ndarray, sums: ndarray) -> None:
    for b in prange(len(offsets)):
        for c in range(0, axes.shape[1], WIDTH):
            weights = _axes_at(axes, c)
            for start in range(0, offsets.shape[1], 64):  # offsets lie around 0, as FIRST does
                plain, square = splat(0.0), splat(0.0)
                for edge in range(start, min(start + 64, offsets.shape[1])):
                    value = _along(weights, _offset(offsets, b, edge))
                    plain, square = plain + value, fma(value, value, square)
                add_to(sums, (b, PLAIN, c), plain)
                add_to(sums, (b, SQUARE, c), square)


@Kernel
def _relate(
    own: ndarray,
    other: ndarray,
    neighbours: ndarray,
    offsets: ndarray,
    axes: ndarray,
    constants: ndarray,
    mix: ndarray,
    edges: ndarray,
    sums: ndarray,
) -> None:
    batch, queries, k = neighbours.shape
    at_once, vectors = queries_at_once(k), len(mix)
    for b in prange(batch):
        places, mixed = table_like(edges, at_once * k, vectors), scratch(at_once * k, vectors)
        for start in range(0, queries, at_once):
            count, first = min(at_once, queries - start), start * k
            for v in range(vectors):
                c = v * WIDTH
                weights, norm = _axes_at(axes, c), norm_at(constants, c)
                for row in range(count * k):
                    value = _along(weights, _offset(offsets, b, first + row))
                    place = greater(0.0, normal(value, norm))
                    store(places, (row, v), place)
                    store(edges, (PLACE, b, first + row, c), place)
                    prefetch(edges, (PLACE, b, first + row + len(places), c))
                    prefetch(edges, (RELATION, b, first + row + len(places), c))
            multiply(places, mix, mixed, count * k)
            for v in range(vectors):
                c = v * WIDTH
                origin = load(own, (b, 0, c)) + load(other, (b, 0, c)) + load(mixed, (0, v))
                if start == 0:
                    store(sums, (b, FIRST, c), origin)
                origin, plain, square = load(sums, (b, FIRST, c)), splat(0.0), splat(0.0)
                for q in range(count):
                    of_query = load(own, (b, start + q, c))
                    for j in range(k):
                        value = of_query + load(other, (b, item(neighbours, (b, start + q, j)), c))
                        value += load(mixed, (q * k + j, v))
                        store(edges, (RELATION, b, first + q * k + j, c), value)
                        value -= origin
                        plain, square = plain + value, fma(value, value, square)
                add_to(sums, (b, PLAIN, c), plain)
                add_to(sums, (b, SQUARE, c), square)


@Kernel
def _backward(
    neighbours: ndarray,
    offsets: ndarray,
    axes: ndarray,
    place: ndarray,
    mix_back: ndarray,
    relation: ndarray,
    terms: ndarray,
    edges: ndarray,
    grad_edges: ndarray,
    grad_own: ndarray,
    grad_other: ndarray,
    mix_sums: ndarray,
    sums: ndarray,
) -> None:
    batch, queries, k = neighbours.shape
    at_once, vectors = queries_at_once(k), len(mix_back)
    for b in prange(batch):
        size, steps = at_once * k, steps_for(at_once * k, edges) + 1
        places, grads = table_like(edges, size, vectors), table_like(edges, size, vectors)
        left = table_like(mix_back, vectors, steps)
        right = table_like(mix_back, vectors, steps)
        grad_places, incoming = scratch(size, vectors), scratch(grad_other.shape[1], vectors)
        own_sums = mix_sums[b]
        for start in range(0, queries, at_once):
            count, first = min(at_once, queries - start), start * k
            for v in range(vectors):
                c = v * WIDTH
                mean, gain, _ = norm_at(relation, c)
                offset, slope = load(terms, (OFFSET, c)), load(terms, (SLOPE, c))
                for q in range(count):
                    outgoing = splat(0.0)
                    for j in range(k):
                        row, to = q * k + j, item(neighbours, (b, start + q, j))
                        at = RELATION, b, first + row, c
                        shared = fma(load(edges, at) - mean, slope, offset)
                        grad = fma(load(grad_edges, at), gain, shared)
                        outgoing += grad
                        store(incoming, (to, v), load(incoming, (to, v)) + grad)
                        store(grads, (row, v), grad)
                        store(places, (row, v), load(edges, (PLACE, b, first + row, c)))
                    store(grad_own, (b, start + q, c), outgoing)
            pack_table(grads, count * k, left)
            pack_table(places, count * k, right)
            add_outer(left, right, own_sums, steps_for(count * k, edges))
            multiply(grads, mix_back, grad_places, count * k)
            for v in range(vectors):
                c = v * WIDTH
                weights, mean = _axes_at(axes, c), norm_at(place, c)[0]
                plain = weighted = px = py = pz = cx = cy = cz = alone = splat(0.0)
                for row in range(count * k):
                    x, y, z = _offset(offsets, b, first + row)
                    centred = _along(weights, (x, y, z)) - mean
                    grad = load(grad_places, (row, v)) + load(
                        grad_edges, (PLACE, b, first + row, c)
                    )
                    passed = where(load(places, (row, v)) > 0.0, grad, 0.0)
                    plain, weighted = plain + passed, fma(passed, centred, weighted)
                    px, py, pz = fma(passed, x, px), fma(passed, y, py), fma(passed, z, pz)
                    cx, cy, cz = fma(centred, x, cx), fma(centred, y, cy), fma(centred, z, cz)
                    alone += load(offsets, (b, first + row, 0))
                    for half in range(2):
                        prefetch(edges, (half, b, first + row + size, c))
                        prefetch(grad_edges, (half, b, first + row + size, c))
                for index, vector in enumerate((plain, weighted, px, py, pz, cx, cy, cz, alone)):
                    store(sums, (b, index, c), load(sums, (b, index, c)) + vector)
        for point in range(len(incoming)):
            for v in range(vectors):
                store(grad_other, (b, point, v * WIDTH), load(incoming, (point, v)))
