"""The three-state affine recurrence for one pair, over float vectors that stripe the query.

Cell (i, j) has used i query residues and j target residues. Its states end in a MATCH, a DELETION
(a target residue against a gap) or an INSERTION (a query residue against a gap). Every kernel takes

  table   (rows, size)       striped scores; element i belongs to query residue i - 1, and the rest score -inf
  gaps    (2, size)          striped open and extend scores of a gap before query residue i
  skips   (3, size) or None  striped open and extend terms of query residue i against a gap, then a flag
                             that is 0 at the query's two ends, where the target's skip terms do not apply
  rows    (n, k) or None     the table rows that add up to the scores of target residue j
  weights (n, rows - 1) or None  or else the weight of each row but the last, which is added as it is
  target_gaps  (n + 1, 4)    the same four gap and skip terms, or (3, 4) for the left end, inside and right end

A gap's first residue scores open + skip open, and each later one extend + skip extend.
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.elementary import log2_of_sum
from bio_ctxscore.kernels.host import VECTOR_BYTES, aligned, inline, kernel
from bio_ctxscore.kernels.vector import lanes, largest, load, maximum, multiply_add, shift, splat, store

MATCH, DELETION, INSERTION = range(3)
NEVER = -np.inf
_WORKSPACE_CELLS = 1 << 19  # Larger pairs keep checkpoints and fill each block twice.


def stripe(values: Any, length: int, first: int, fill: float, dtype: Any) -> Any:
    """Lay out values (positions, rows) for a query of `length` residues, starting at element `first`."""
    width = VECTOR_BYTES // np.dtype(dtype).itemsize
    segments = max(2, length // width + 1)
    padded = np.full((segments * width, values.shape[1]), fill, dtype)
    padded[first : first + len(values)] = values
    return aligned(padded.reshape(width, segments, -1).transpose(2, 1, 0)).reshape(values.shape[1], -1)


@inline
def place(table: Any, i: int) -> int:
    """Where element i of a striped row lies."""
    segments = table.shape[1] // lanes(table)
    return i % segments * lanes(table) + i // segments


@inline
def _join(a: Any, b: Any, summed: Any) -> Any:
    if summed is None:
        return maximum(a, b)
    return log2_of_sum(a, b)


@inline
def _boundary(target_gaps: Any, j: int, n: int) -> int:
    return len(target_gaps) - 1 if j == n else min(j, len(target_gaps) - 2)


@inline
def _sum_rows(table: Any, rows: Any, j: int, scores: Any) -> None:
    size, step = table.shape[1], lanes(scores)
    first = rows[j, 0] * size
    for at in range(0, size, step):
        store(scores, at, load(table, first + at))
    for k in range(1, rows.shape[1]):
        for at in range(0, size, step):
            store(scores, at, load(scores, at) + load(table, rows[j, k] * size + at))


@inline
def _weigh_rows(table: Any, weights: Any, j: int, scores: Any) -> None:
    """Score four target residues from j on, which share the table's loads. Past either end, the last is repeated."""
    size, step, last = table.shape[1], lanes(scores), len(weights) - 1
    w0, w1, w2, w3 = weights[j], weights[min(j + 1, last)], weights[min(j + 2, last)], weights[min(j + 3, last)]
    for left in range(0, size, 2 * step):
        right, edge = min(left + step, size - step), len(w0) * size
        a0 = a1 = a2 = a3 = load(table, edge + left)
        b0 = b1 = b2 = b3 = load(table, edge + right)
        for k in range(len(w0)):
            a, b = load(table, k * size + left), load(table, k * size + right)
            s0, s1, s2, s3 = splat(scores, w0[k]), splat(scores, w1[k]), splat(scores, w2[k]), splat(scores, w3[k])
            a0, b0 = multiply_add(a, s0, a0), multiply_add(b, s0, b0)
            a1, b1 = multiply_add(a, s1, a1), multiply_add(b, s1, b1)
            a2, b2 = multiply_add(a, s2, a2), multiply_add(b, s2, b2)
            a3, b3 = multiply_add(a, s3, a3), multiply_add(b, s3, b3)
        for k, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
            store(scores, k * size + left, a)
            store(scores, k * size + right, b)


@inline
def _carry_across_lanes(leaving: Any, span: Any, summed: Any) -> Any:
    """The insertion that enters each lane, from those that leave each lane and the score of crossing one."""
    leaving = _join(leaving, shift(leaving, 1, NEVER) + span, summed)
    span = span + shift(span, 1, 0)
    leaving = _join(leaving, shift(leaving, 2, NEVER) + span, summed)
    span = span + shift(span, 2, 0)
    leaving = _join(leaving, shift(leaving, 4, NEVER) + span, summed)
    if VECTOR_BYTES > 32:
        leaving = _join(leaving, shift(leaving, 8, NEVER) + span + shift(span, 4, 0), summed)
    return shift(leaving, 1, NEVER)


@kernel
def fill(
    table: Any, gaps: Any, skips: Any, rows: Any, weights: Any, target_gaps: Any, n: int,
    local: bool, summed: Any, first: int, stop: int, cells: Any,
) -> tuple[float, int]:  # fmt: skip
    """Fill columns first..stop-1 of the ring `cells` (slots, 3, size), in which column j has slot j % slots.

    Paths are maximised if `summed` is None, and otherwise summed as powers of two.
    If `local`, returns the best match state and the first column that has it.
    """
    size, step = table.shape[1], lanes(table)
    last = size - step
    never, zero = splat(table, NEVER), splat(table, 0)
    scores, own = np.empty(size if weights is None else 4 * size, table.dtype), 0
    lane_skips = zero
    if skips is not None:
        for at in range(0, last, step):
            lane_skips = lane_skips + load(skips, size + at)
    slot = (first + len(cells) - 1) % len(cells)
    if first == 0:
        for at in range(0, 3 * size, step):
            store(cells, slot * 3 * size + at, never)
    best, best_column = NEVER, 0
    # A column's insertions first ignore the lanes above. The next pass adds that carry as it reads them.
    carry = last_carry = never
    carry_extend = carry_inner = zero
    for j in range(first, stop):
        old = slot * 3 * size
        slot = slot + 1 if slot + 1 < len(cells) else 0
        new = slot * 3 * size
        if j == 0:
            for at in range(0, size, step):
                store(scores, at, never)
            scores[0] = NEVER if local else 0
        elif rows is not None:
            _sum_rows(table, rows, j - 1, scores)
        if weights is not None and j > 0:
            own = (j - max(first, 1)) % 4 * size
            if not own:
                _weigh_rows(table, weights, j - 1, scores)
        boundary, residue = _boundary(target_gaps, j, n), _boundary(target_gaps, max(j - 1, 0), n)
        gap_open, gap_extend = splat(table, target_gaps[boundary, 0]), splat(table, target_gaps[boundary, 1])
        skip_open, skip_extend = splat(table, target_gaps[residue, 2]), splat(table, target_gaps[residue, 3])
        inner = splat(table, 0 < j < n)

        diagonal = _join(load(cells, old + 2 * size + last), last_carry, summed)
        diagonal = _join(_join(load(cells, old + last), load(cells, old + size + last), summed), diagonal, summed)
        diagonal = shift(diagonal, 1, 0.0 if j == 0 else NEVER)
        insertion = peaks = never
        for at in range(0, size, step):
            query_open, query_extend = load(gaps, at), load(gaps, size + at)
            target_open, target_extend, carried = gap_open, gap_extend, carry_extend
            if skips is not None:
                query_open = multiply_add(load(skips, 2 * size + at), skip_open, query_open)
                query_extend = multiply_add(load(skips, 2 * size + at), skip_extend, query_extend)
                target_open = multiply_add(load(skips, at), inner, gap_open)
                target_extend = multiply_add(load(skips, size + at), inner, gap_extend)
                carried = multiply_add(load(skips, size + at), carry_inner, carry_extend)
            old_insertion = _join(load(cells, old + 2 * size + at), carry, summed)
            store(cells, old + 2 * size + at, old_insertion)
            carry = carry + carried
            old_deletion, old_other = load(cells, old + size + at), _join(load(cells, old + at), old_insertion, summed)
            deletion = _join(old_other + query_open, old_deletion + query_extend, summed)
            if local:
                match = _join(diagonal, zero, summed) + load(scores, own + at)
                peaks = maximum(peaks, match)
            else:
                match = diagonal + load(scores, own + at)
            diagonal = _join(old_other, old_deletion, summed)
            store(cells, new + at, match)
            store(cells, new + size + at, deletion)
            store(cells, new + 2 * size + at, insertion)
            insertion = _join(_join(match, deletion, summed) + target_open, insertion + target_extend, summed)

        to_last = multiply_add(lane_skips, inner, gap_extend * (last // step))
        span = to_last + gap_extend
        if skips is not None:
            span = multiply_add(load(skips, size + last), inner, span)
        carry, carry_extend, carry_inner = _carry_across_lanes(insertion, span, summed), gap_extend, inner
        last_carry = carry + to_last
        peak = largest(peaks)
        if peak > best:
            best, best_column = peak, j

    for at in range(0, size, step):
        where = (slot * 3 + 2) * size + at
        store(cells, where, _join(load(cells, where), carry, summed))
        carry = carry + carry_extend
        if skips is not None:
            carry = multiply_add(load(skips, size + at), carry_inner, carry)
    return best, best_column


@inline
def _best_state(match: float, deletion: float, insertion: float) -> tuple[int, float]:
    """Ties go as in Biopython's first alignment."""
    if match >= deletion and match >= insertion:
        return MATCH, match
    return (DELETION, deletion) if deletion >= insertion else (INSERTION, insertion)


@kernel
def best_score(
    table: Any, gaps: Any, skips: Any, m: int, rows: Any, weights: Any, target_gaps: Any, n: int, local: bool
) -> float:
    cells = np.empty((2, 3, table.shape[1]), table.dtype)
    best, _ = fill(table, gaps, skips, rows, weights, target_gaps, n, local, None, np.int64(0), n + 1, cells)
    at, end = place(table, m), n % 2
    return max(best, 0.0) if local else max(cells[end, 0, at], cells[end, 1, at], cells[end, 2, at])


@inline
def _copy(source: Any, source_slot: int, destination: Any, destination_slot: int) -> None:
    count = 3 * source.shape[2]
    for at in range(0, count, lanes(source)):
        store(destination, destination_slot * count + at, load(source, source_slot * count + at))


@kernel
def best_path(
    table: Any, gaps: Any, skips: Any, m: int, rows: Any, weights: Any, target_gaps: Any, n: int, local: bool
) -> tuple[float, Any]:
    """Return the best score and its path's corners (k, 2) as (target, query); no corners if there is no path."""
    size = table.shape[1]
    block = min(n + 1, max(_WORKSPACE_CELLS // size, int(np.sqrt(n)) + 1))
    slots = block + 1
    cells = np.empty((slots, 3, size), table.dtype)
    checkpoints = np.empty((n // block + 1, 3, size), table.dtype)  # The column before each block.
    score, i, j = NEVER, m, n
    for first in range(0, n + 1, block):
        if first:
            _copy(cells, (first - 1) % slots, checkpoints, first // block)
        stop = min(first + block, n + 1)
        peak, column = fill(table, gaps, skips, rows, weights, target_gaps, n, local, None, first, stop, cells)
        if local and peak > score:
            score, i, j = peak, 0, column
            while cells[j % slots, MATCH, place(table, i)] < peak:
                i += 1
    state = MATCH
    if not local:
        at, slot = place(table, m), n % slots
        state, score = _best_state(cells[slot, 0, at], cells[slot, 1, at], cells[slot, 2, at])
    corners = np.empty((m + n + 2, 2), np.int64)
    if score == NEVER or (local and score <= 0):
        return (0.0 if local else score), corners[:0]

    loaded, count, previous = n // block, len(corners), -1
    while i or j:
        if j // block != loaded:
            loaded = j // block
            first = loaded * block
            if first:
                _copy(checkpoints, loaded, cells, (first - 1) % slots)
            fill(table, gaps, skips, rows, weights, target_gaps, n, local, None, first, j + 1, cells)
        if state != previous:
            count -= 1
            corners[count, 0], corners[count, 1] = j, i
        previous = state
        i, j = i - (state != DELETION), j - (state != INSERTION)
        at, slot, boundary = place(table, i), j % slots, _boundary(target_gaps, j, n)
        match, deletion, insertion = cells[slot, 0, at], cells[slot, 1, at], cells[slot, 2, at]
        if state == DELETION:
            gap_open, gap_extend = gaps[0, at], gaps[1, at]
            if skips is not None:
                gap_open += skips[2, at] * target_gaps[boundary, 2]
                gap_extend += skips[2, at] * target_gaps[boundary, 3]
            match, deletion, insertion = match + gap_open, deletion + gap_extend, insertion + gap_open
        elif state == INSERTION:
            gap_open, gap_extend = target_gaps[boundary, 0], target_gaps[boundary, 1]
            if skips is not None:  # noqa: SIM102  Numba prunes only a plain test for None.
                if 0 < j < n:
                    gap_open, gap_extend = gap_open + skips[0, at], gap_extend + skips[1, at]
            match, deletion, insertion = match + gap_open, deletion + gap_open, insertion + gap_extend
        state, before = _best_state(match, deletion, insertion)
        if local and previous == MATCH and before <= 0:
            break
    corners[count - 1, 0], corners[count - 1, 1] = j, i
    return score, corners[count - 1 :].copy()


@kernel
def match_sums(
    table: Any, gaps: Any, skips: Any, m: int, rows: Any, weights: Any, target_gaps: Any, n: int, local: bool
) -> tuple[Any, float]:
    """Sum 2 ** score over paths. Returns log2 of the sums (n, m) that end in each pair, and in the last cell."""
    block = min(n + 1, _WORKSPACE_CELLS // 8 // table.shape[1] + 1)
    cells = np.empty((block + 1, 3, table.shape[1]), table.dtype)
    places = np.empty(m, np.int64)
    for i in range(m):
        places[i] = place(table, i + 1)
    sums = np.empty((n, m))
    for first in range(0, n + 1, block):
        stop = min(first + block, n + 1)
        fill(table, gaps, skips, rows, weights, target_gaps, n, local, True, first, stop, cells)
        for j in range(max(first, 1), stop):
            slot = j % len(cells)
            for i in range(m):
                sums[j - 1, i] = cells[slot, MATCH, places[i]]
    end = cells[n % len(cells), :, places[m - 1]]
    return sums, np.logaddexp2(np.logaddexp2(end[0], end[1]), end[2])
