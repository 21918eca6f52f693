"""Smith-Waterman scores of one query against many targets at once, a target a lane.

Cells are saturating bytes that start at -128, so saturation supplies the floor of zero.
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import HAS_32_REGISTERS, VECTOR_BYTES, inline, kernel
from bio_ctxscore.kernels.vector import TABLE_SIZE, load, lookup, maximum, splat, store

LANES = VECTOR_BYTES
SATURATED = 255  # The true score is this or more.
PADDING = TABLE_SIZE - 1  # The letter past a target's end. The profile must score it below zero.
COLUMN_BLOCK = 4
_COLUMNS_A_PASS = 4 if HAS_32_REGISTERS else 2


@inline
def _cell(diagonal: Any, match: Any, left: Any, up: Any, costs: Any) -> tuple[Any, Any, Any]:
    score, (gap_open, gap_extend) = maximum(maximum(diagonal + match, up), left), costs
    opened = score - gap_open
    return score, maximum(left - gap_extend, opened), maximum(up - gap_extend, opened)


@inline
def _match(query: Any, i: int, packed: Any, j: int, letters: Any) -> Any:
    if query.ndim == 1:
        return load(packed, (j * TABLE_SIZE + query[np.uint64(i)]) * LANES)
    return lookup(query, i, letters)


@kernel
def interleave(rows: Any, offsets: Any, order: Any, starts: Any, packed: Any) -> None:
    """Write target order[k] down lane k % LANES of batch k // LANES, whose columns begin at starts[batch]."""
    for k in range(len(order)):
        first, column = offsets[order[k]], starts[k // LANES]
        for j in range(offsets[order[k] + 1] - first):
            if rows.ndim == 1:
                packed[column + j, k % LANES] = rows[first + j]
            else:
                for letter in range(rows.shape[1]):
                    packed[column + j, letter, k % LANES] = rows[first + j, letter]


@kernel
def scan(query: Any, packed: Any, starts: Any, open_cost: int, extend_cost: int) -> Any:
    """Return the best local score of each lane of each batch.

    Either the query is scores (length, TABLE_SIZE) and `packed` is codes (columns, LANES), or the query is codes and
    `packed` is scores (columns, TABLE_SIZE, LANES).
    The costs are positive, and opening costs at least as much as extending.
    """
    state = np.empty((len(query), 2, LANES), np.int8)
    bests = np.empty((len(starts) - 1) * LANES, np.int8)
    costs, zero = (splat(state, open_cost), splat(state, extend_cost)), splat(state, -128)
    for batch in range(len(starts) - 1):
        for at in range(0, state.size, LANES):
            store(state, at, zero)
        best = zero
        for j in range(starts[batch], starts[batch + 1], _COLUMNS_A_PASS):
            t0 = t2 = load(packed, j * LANES)
            t1 = t3 = load(packed, (j + 1) * LANES)
            if HAS_32_REGISTERS:
                t2, t3 = load(packed, (j + 2) * LANES), load(packed, (j + 3) * LANES)
            d0 = d1 = d2 = d3 = up0 = up1 = up2 = up3 = zero
            for i in range(len(query)):
                at = 2 * LANES * i
                h0, left, up0 = _cell(d0, _match(query, i, packed, j, t0), load(state, at + LANES), up0, costs)
                h1, left, up1 = _cell(d1, _match(query, i, packed, j + 1, t1), left, up1, costs)
                best, last = maximum(best, maximum(h0, h1)), h1
                if HAS_32_REGISTERS:
                    h2, left, up2 = _cell(d2, _match(query, i, packed, j + 2, t2), left, up2, costs)
                    last, left, up3 = _cell(d3, _match(query, i, packed, j + 3, t3), left, up3, costs)
                    best, d2, d3 = maximum(best, maximum(h2, last)), h1, h2
                d0, d1 = load(state, at), h0
                store(state, at, last)
                store(state, at + LANES, left)
        store(bests, batch * LANES, best)
    scores = np.empty(len(bests), np.float32)
    for k in range(len(bests)):
        scores[k] = bests[k] + 128
    return scores
