"""Smith-Waterman scores of one query against many targets at once, where a match is a dot product of bytes.

Components run from -LARGEST to LARGEST, and no dot product may leave the 16-bit range. Cells are saturating
16-bit numbers that start at their lowest value, which supplies the floor of zero.
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import VECTOR_BYTES, inline, kernel
from bio_ctxscore.kernels.products import add_byte_products, load_repeated
from bio_ctxscore.kernels.scan import cell
from bio_ctxscore.kernels.vector import load, maximum, splat, store

LANES = VECTOR_BYTES // 2
LARGEST = 63
ZERO = 64  # Added to the targets' components, because the instruction takes one side without a sign.
SATURATED = 65535  # The true score is this or more.


@kernel
def interleave(vectors: Any, offsets: Any, order: Any, starts: Any, packed: Any) -> None:
    """Write target order[k] down lane k % LANES of `packed` (columns, pairs of components, LANES, 2)."""
    for k in range(len(order)):
        first, column, lane = offsets[order[k]], starts[k // LANES], np.uint64(k % LANES)
        for j in range(offsets[order[k] + 1] - first):
            source, destination = vectors[first + j], packed[column + j]
            for pair in range(packed.shape[1]):
                destination[pair, lane, 0] = source[2 * pair] + ZERO
                destination[pair, lane, 1] = source[2 * pair + 1] + ZERO


@inline
def _matches(query: Any, corrections: Any, i: int, packed: Any, j: int, pairs: int) -> tuple[Any, Any, Any, Any]:
    """Score rows i and i + 1 against columns j and j + 1, so that each load serves twice."""
    a = b = splat(corrections, corrections[np.uint64(i)])
    c = d = splat(corrections, corrections[np.uint64(i + 1)])
    for k in range(pairs):
        left, right = load(packed, (j * pairs + k) * VECTOR_BYTES), load(packed, ((j + 1) * pairs + k) * VECTOR_BYTES)
        upper, lower = load_repeated(query, i * pairs + k), load_repeated(query, (i + 1) * pairs + k)
        a, b = add_byte_products(a, left, upper), add_byte_products(b, right, upper)
        c, d = add_byte_products(c, left, lower), add_byte_products(d, right, lower)
    return a, b, c, d


@kernel
def scan(query: Any, corrections: Any, packed: Any, starts: Any, open_cost: int, extend_cost: int, size: Any) -> Any:
    """Return the best local score of each lane of each batch.

    `query` (rows, pairs) holds each pair of components twice in an int32, and `corrections` (rows,) take ZERO's
    share back out. Rows and each batch's columns are even in number, padded with zero vectors.
    `size` is any tuple of length `pairs`, which the compiler thereby knows.
    """
    state = np.empty((len(query), 2, LANES), np.int16)
    bests = np.empty((len(starts) - 1) * LANES, np.int16)
    gap_open, gap_extend, zero = splat(state, open_cost), splat(state, extend_cost), splat(state, -32768)
    for batch in range(len(starts) - 1):
        for at in range(0, state.size, LANES):
            store(state, at, zero)
        best = zero
        for j in range(starts[batch], starts[batch + 1], 2):
            d0 = d1 = up0 = up1 = zero
            for i in range(0, len(query), 2):
                a, b, c, d = _matches(query, corrections, i, packed, j, len(size))
                at = 2 * LANES * i
                h0, left, up0 = cell(d0, a, load(state, at + LANES), up0, gap_open, gap_extend)
                h1, left, up1 = cell(d1, b, left, up1, gap_open, gap_extend)
                d0, best = load(state, at), maximum(best, maximum(h0, h1))
                store(state, at, h1)
                store(state, at + LANES, left)
                d1, left, up0 = cell(d0, c, load(state, at + 3 * LANES), up0, gap_open, gap_extend)
                h1, left, up1 = cell(h0, d, left, up1, gap_open, gap_extend)
                d0, best = load(state, at + 2 * LANES), maximum(best, maximum(d1, h1))
                store(state, at + 2 * LANES, h1)
                store(state, at + 3 * LANES, left)
        store(bests, batch * LANES, best)
    scores = np.empty(len(bests), np.float32)
    for k in range(len(bests)):
        scores[k] = bests[k] + 32768
    return scores
