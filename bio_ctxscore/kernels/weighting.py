"""Position-specific sequence weights. Each vector lane works on a subalignment of its own."""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.elementary import log2
from bio_ctxscore.kernels.host import inline, kernel
from bio_ctxscore.kernels.vector import load8, maximum, minimum, splat, store

_LANES = 8
_LETTERS = 21  # Code 20 stands for everything that is not a residue.
_MOST_END_GAPS = 0.1
_FEWEST_COLUMNS = 10


@inline
def _tally(columns: Any, j: int, weights: Any, totals: Any) -> None:
    for at in range(0, totals.size, _LANES):
        store(totals, at, splat(load8(totals, 0), 0))
    for k in range(columns.shape[1]):
        at = columns[j, k] * _LANES
        store(totals, at, load8(totals, at) + load8(weights, k * _LANES))


@inline
def _core(member: Any, spans: Any, ends: Any) -> tuple[int, int]:
    """The columns left after trimming the flanks where too many members have end gaps."""
    ends[:] = 0
    count = 0
    for k in range(len(member)):
        if member[k]:
            ends[spans[k, 0]] += 1
            ends[spans[k, 1]] -= 1
            count += 1
    start, stop, covering = len(ends), 0, 0
    for j in range(len(ends) - 1):
        covering += ends[j]
        if count - covering <= _MOST_END_GAPS * count:
            start, stop = min(start, j), j + 1
    return start, stop


@kernel
def subalignment_weights(columns: Any, spans: Any, members: Any, fallback: Any) -> tuple[Any, Any]:
    """Return weights (subalignments, rows) and Neff (subalignments,).

    `columns` is (length, rows), and `members` (subalignments, rows) marks the rows of each.
    A subalignment with too few shared columns takes the weights `fallback`.
    """
    length, count = columns.shape
    result, neff = np.zeros(members.shape, np.float32), np.ones(len(members))
    inside, present = np.empty((length, _LANES), np.float32), np.empty((count, _LANES), np.float32)
    weights, totals = np.empty((count, _LANES), np.float32), np.empty((_LETTERS, _LANES), np.float32)
    widths, ends = np.zeros(_LANES, np.int64), np.empty(length + 1, np.int64)
    zero = splat(load8(totals, 0), 0)
    for first in range(0, len(members), _LANES):
        used = min(_LANES, len(members) - first)
        inside[:], present[:], weights[:] = 0, 0, 1e-8
        low, high = length, 0
        for lane in range(used):
            start, stop = _core(members[first + lane], spans, ends)
            inside[start:stop, lane], widths[lane] = 1, stop - start
            low, high = min(low, start), max(high, stop)
            for k in range(count):
                present[k, lane] = members[first + lane, k]
        for j in range(low, high):
            _tally(columns, j, present, totals)
            distinct = zero
            for at in range(0, 20 * _LANES, _LANES):
                distinct = distinct + minimum(load8(totals, at), 1)
            for at in range(0, 20 * _LANES, _LANES):
                store(totals, at, load8(inside, j * _LANES) / maximum(distinct * load8(totals, at), 1))
            store(totals, 20 * _LANES, zero)
            for k in range(count):
                store(weights, k * _LANES, load8(weights, k * _LANES) + load8(totals, columns[j, k] * _LANES))
        for lane in range(used):
            for k in range(count):
                weight = weights[k, lane] if widths[lane] >= _FEWEST_COLUMNS else fallback[k]
                result[first + lane, k] = weights[k, lane] = weight * present[k, lane]
        entropy = zero
        for j in range(low, high):
            _tally(columns, j, weights, totals)
            total = information = zero
            for at in range(0, 20 * _LANES, _LANES):
                mass = maximum(load8(totals, at), 1e-30)
                total, information = total + mass, information + mass * log2(mass)
            filled = minimum(maximum(total - 1e-20, 0) * 1e20, 1)
            entropy = entropy + (log2(total) - information / total) * load8(inside, j * _LANES) * filled
        store(totals, 0, entropy)
        for lane in range(used):
            if widths[lane] > 0:
                neff[first + lane] = 2.0 ** max(totals[0, lane] / widths[lane], 0.0)
    return result, neff
