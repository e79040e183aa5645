"""Vector attention, whose wide logits and encodings exist for only a few queries at a time."""

from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from pcmamba.ops.cpu.edges import checked
from pcmamba.ops.cpu.functions import LOG2_E, add_to, exp2, scratch
from pcmamba.ops.cpu.kernel import Kernel, as_array, inlined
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
from pcmamba.ops.cpu.moments import PASSED, WEIGHTED, gradient_sums, norm_at, normal
from pcmamba.ops.cpu.relation import PLACE, RELATION, Relation, relate, relate_backward
from pcmamba.ops.cpu.tiles import add_outer, multiply, pack_table, queries_at_once, steps_for


def vector_attention(*given: Any) -> tuple[Tensor, ...]:
    values, weights, relation = _unpacked(given)
    (batch, queries, k), dtype = relation.neighbours.shape, relation.dtype
    checked(relation.neighbours, values)
    edges = torch.empty(2, batch, queries * k, len(relation.mix), dtype=dtype)
    constants = relate(relation, as_array(edges))
    mixed = torch.empty(batch, queries, values.shape[2], dtype=given[0].dtype)
    packed = [pack_transposed(weight, dtype) for weight in weights]
    _forward(values, relation.neighbours, edges, constants[1], *packed, mixed)
    return mixed, *map(torch.from_numpy, constants), edges


def vector_attention_backward(grad: Tensor, *given: Any) -> list[Tensor | None]:
    values, weights, relation = _unpacked(given[:-3])
    *constants, edges = map(as_array, given[-3:])
    batch, (width, narrow), dtype = len(values), weights[0].shape, relation.dtype
    grad_values, *grad_ends = (torch.empty(x.shape, dtype=x.dtype) for x in given[:3])
    packed = [packing(weight, dtype) for packing in (pack_transposed, pack) for weight in weights]
    grad_edges, sums = np.empty_like(edges), gradient_sums(batch, narrow)
    weight_sums = zeros(batch, 2 * narrow, width)
    gradients = grad, grad_values, grad_edges, weight_sums, sums
    _backward(values, relation.neighbours, edges, constants[1], *packed, *gradients)
    others = relate_backward(relation, edges, constants, grad_edges, sums, grad_ends)
    return [grad_values, *grad_ends, None, *summed(weight_sums, width).T.chunk(2, 1), *others]


def _unpacked(given: tuple) -> tuple[ndarray, list[ndarray], Relation]:
    """The values, the weights of the logits and of the encoding, and the narrow half."""
    values, own, other, neighbours, offsets, *weights, place, mix = map(as_array, given[:9])
    offsets, axes = offsets.reshape(len(offsets), -1, 3), place.T.copy()
    norms = given[9:13], given[13:17]
    return values, weights, Relation(own, other, neighbours, offsets, axes, mix, *norms, given[17])


@inlined
def _narrow_rows(
    edges: ndarray,
    constants: ndarray,
    block: tuple[int, int, int],
    related: ndarray,
    places: ndarray,
) -> None:
    b, first, count = block
    for v in range(related.shape[1]):
        c = v * WIDTH
        norm = norm_at(constants, c)
        for row in range(count):
            relation = load(edges, (RELATION, b, first + row, c))
            store(related, (row, v), greater(0.0, normal(relation, norm)))
            store(places, (row, v), load(edges, (PLACE, b, first + row, c)))
            prefetch(edges, (RELATION, b, first + row + count, c))
            prefetch(edges, (PLACE, b, first + row + count, c))


@inlined
def _top(logits: ndarray, first: int, k: int, v: int) -> Lanes:
    top = load(logits, (first, v))
    for row in range(first + 1, first + k):
        top = greater(load(logits, (row, v)), top)
    return top


@Kernel
def _forward(
    values: ndarray,
    neighbours: ndarray,
    edges: ndarray,
    constants: ndarray,
    to_logits: ndarray,
    to_encoding: ndarray,
    mixed: ndarray,
) -> None:
    batch, queries, k = neighbours.shape
    at_once, narrow, wide = queries_at_once(k), -(-edges.shape[3] // WIDTH), len(to_logits)
    for b in prange(batch):
        size = at_once * k
        related, places = table_like(edges, size, narrow), table_like(edges, size, narrow)
        logits, encoding = scratch(size, wide), scratch(size, wide)
        for start in range(0, queries, at_once):
            count = min(at_once, queries - start)
            _narrow_rows(edges, constants, (np.int64(b), start * k, count * k), related, places)
            multiply(related, to_logits, logits, count * k)
            multiply(places, to_encoding, encoding, count * k)
            for q in range(count):
                for v in range(wide):
                    top, weights, total = _top(logits, q * k, k, v), splat(0.0), splat(0.0)
                    for j in range(k):
                        weight = exp2((load(logits, (q * k + j, v)) - top) * LOG2_E)
                        value = load(values, (b, item(neighbours, (b, start + q, j)), v * WIDTH))
                        value += load(encoding, (q * k + j, v))
                        weights, total = weights + weight, fma(weight, value, total)
                    store(mixed, (b, start + q, v * WIDTH), total / weights)


@Kernel
def _backward(
    values: ndarray,
    neighbours: ndarray,
    edges: ndarray,
    constants: ndarray,
    to_logits: ndarray,
    to_encoding: ndarray,
    from_logits: ndarray,
    from_encoding: ndarray,
    grad: ndarray,
    grad_values: ndarray,
    grad_edges: ndarray,
    weight_sums: ndarray,
    sums: ndarray,
) -> None:
    batch, queries, k = neighbours.shape
    at_once, narrow, wide = queries_at_once(k), len(from_logits), len(to_logits)
    for b in prange(batch):
        size, steps = at_once * k, steps_for(at_once * k, edges) + 1
        related, places = table_like(edges, size, narrow), table_like(edges, size, narrow)
        logits, encoding = scratch(size, wide), scratch(size, wide)
        grad_logits = table_like(edges, size, wide)
        grad_encoding = table_like(edges, size, wide)
        grad_related, grad_places = scratch(size, narrow), scratch(size, narrow)
        left, right = table_like(to_logits, narrow, steps), table_like(to_logits, wide, steps)
        incoming = scratch(values.shape[1], wide)
        logit_sums = weight_sums[b, : edges.shape[3]]
        encoding_sums = weight_sums[b, edges.shape[3] :]
        for start in range(0, queries, at_once):
            count = min(at_once, queries - start)
            first, rows = start * k, count * k
            _narrow_rows(edges, constants, (np.int64(b), first, rows), related, places)
            multiply(related, to_logits, logits, rows)
            multiply(places, to_encoding, encoding, rows)
            for q in range(count):
                for v in range(wide):
                    top, weights, total = _top(logits, q * k, k, v), splat(0.0), splat(0.0)
                    for j in range(k):
                        at = q * k + j, v
                        weight = exp2((load(logits, at) - top) * LOG2_E)
                        value = load(values, (b, item(neighbours, (b, start + q, j)), v * WIDTH))
                        value += load(encoding, at)
                        weights, total = weights + weight, fma(weight, value, total)
                        store(logits, at, weight)
                        store(encoding, at, value)
                    inverse = 1.0 / weights
                    mixed, scale = total * inverse, load(grad, (b, start + q, v * WIDTH)) * inverse
                    for j in range(k):
                        at, to = (q * k + j, v), item(neighbours, (b, start + q, j))
                        share = load(logits, at) * scale
                        store(grad_logits, at, share * (load(encoding, at) - mixed))
                        store(grad_encoding, at, share)
                        store(incoming, (to, v), load(incoming, (to, v)) + share)
            pack_table(related, rows, left)
            pack_table(grad_logits, rows, right)
            add_outer(left, right, logit_sums, steps_for(rows, edges))
            pack_table(places, rows, left)
            pack_table(grad_encoding, rows, right)
            add_outer(left, right, encoding_sums, steps_for(rows, edges))
            multiply(grad_logits, from_logits, grad_related, rows)
            multiply(grad_encoding, from_encoding, grad_places, rows)
            for v in range(narrow):
                c = v * WIDTH
                mean, plain, weighted = norm_at(constants, c)[0], splat(0.0), splat(0.0)
                for row in range(rows):
                    passed = where(load(related, (row, v)) > 0.0, load(grad_related, (row, v)), 0.0)
                    centred = load(edges, (RELATION, b, first + row, c)) - mean
                    plain, weighted = plain + passed, fma(passed, centred, weighted)
                    store(grad_edges, (RELATION, b, first + row, c), passed)
                    store(grad_edges, (PLACE, b, first + row, c), load(grad_places, (row, v)))
                    prefetch(grad_edges, (RELATION, b, first + row + size, c))
                    prefetch(grad_edges, (PLACE, b, first + row + size, c))
                add_to(sums, (b, PASSED, c), plain)
                add_to(sums, (b, WEIGHTED, c), weighted)
        for point in range(len(incoming)):
            for v in range(wide):
                store(grad_values, (b, point, v * WIDTH), load(incoming, (point, v)))
