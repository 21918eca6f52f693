"""The five-state recurrence of HMM-HMM comparison (Soeding 2005), a target a lane.

A model is (length + 1, WIDTH) float32, with row 0 for its begin state. A row holds 20 emissions, STRUCTURE
features whose dot product is in bits, and log2 of the transitions out of it. A pair of columns scores
log2(sum of query * target / null) + structure + shift. Pair states name the query's state first.
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.elementary import rough_log2
from bio_ctxscore.kernels.host import VECTOR_BYTES, inline, kernel
from bio_ctxscore.kernels.vector import as_bytes, if_greater, largest, load, maximum, multiply_add, splat, store

STRUCTURE = 4
FEATURES = 20 + STRUCTURE
M_M, M_I, M_D, I_M, I_I, D_M, D_D = range(FEATURES, FEATURES + 7)
WIDTH = FEATURES + 8
_SHIFT = WIDTH - 1  # In interleaved targets: the shift, or NEVER past the end.
LANES = VECTOR_BYTES // 4
NEVER = -1e20
START, MM, GD, IM, DG, MI = range(6)
_CORRELATION_REACH = 4


@inline
def _better(best: Any, code: Any, candidate: Any, candidate_code: Any) -> tuple[Any, Any]:
    return maximum(best, candidate), if_greater(candidate, best, candidate_code, code)


@inline
def _gap(opened: Any, extended: Any, code: Any, flag: int) -> tuple[Any, Any]:
    return maximum(opened, extended), code + if_greater(opened, extended, flag, 0)


@inline
def _products(query: Any, row: int, targets: Any, here: int, first: int, stop: int, left: Any, right: Any) -> Any:
    """Sum the products of features first..stop-1 for four query rows and two target columns, which share loads."""
    a0 = a1 = a2 = a3 = left
    b0 = b1 = b2 = b3 = right
    for a in range(first, stop):
        s, t, at = load(targets, here + a * LANES), load(targets, here + (WIDTH + a) * LANES), row * WIDTH + a
        q0, q1 = query[np.uint64(at)], query[np.uint64(at + WIDTH)]
        q2, q3 = query[np.uint64(at + 2 * WIDTH)], query[np.uint64(at + 3 * WIDTH)]
        a0, a1, b0, b1 = (
            multiply_add(s, q0, a0),
            multiply_add(s, q1, a1),
            multiply_add(t, q0, b0),
            multiply_add(t, q1, b1),
        )
        a2, a3, b2, b3 = (
            multiply_add(s, q2, a2),
            multiply_add(s, q3, a3),
            multiply_add(t, q2, b2),
            multiply_add(t, q3, b3),
        )
    return a0, b0, a1, b1, a2, b2, a3, b3


@inline
def _score_columns(query: Any, m: int, targets: Any, here: int, scores: Any) -> None:
    """Score the targets' two columns at offset `here` against every column of the flat, padded query."""
    tiny = splat(query, 1e-30)
    shifts = load(targets, here + _SHIFT * LANES), load(targets, here + (WIDTH + _SHIFT) * LANES)
    for row in range(1, m + 1, 4):
        for k, total in enumerate(_products(query, row, targets, here, 0, 20, tiny, tiny)):
            store(scores, (2 * row + k) * LANES, total)
    for at in range(2 * LANES, (2 * m + 2) * LANES, LANES):
        store(scores, at, rough_log2(load(scores, at)))
    for row in range(1, m + 1, 4):
        for k, total in enumerate(_products(query, row, targets, here, 20, FEATURES, *shifts)):
            store(scores, (2 * row + k) * LANES, load(scores, (2 * row + k) * LANES) + total)


@kernel
def _fill(query: Any, m: int, targets: Any, last: Any, is_global: Any, blocked: Any, trace: Any) -> Any:
    """Return each lane's best score and its i and j. A trace byte holds MM's source, and a bit for each gap opened.

    `query` is flat and has three spare rows, and `targets` has one. `is_global` is None or True.
    """
    never = splat(query, NEVER)
    border, floor = (never, splat(query, 0)) if is_global is None else (splat(query, 0), never)
    cells = np.full((m + 1, 5, LANES), NEVER, np.float32)
    for i in range(m + 1):
        store(cells, 5 * LANES * i, border)
    scores = np.empty((m + 4, 2, LANES), np.float32)
    best = best_i = best_j = never
    for j in range(1, len(targets) - 1):
        here, before, own = j * WIDTH * LANES, (j - 1) * WIDTH * LANES, (1 - j % 2) * LANES
        if not own:
            _score_columns(query, m, targets, here, scores)
        if blocked is not None:
            for i in range(1, m + 1):
                if blocked[j - 1, i - 1]:
                    store(scores, 2 * i * LANES + own, never)
        t_mm, t_md = load(targets, before + M_M * LANES), load(targets, before + M_D * LANES)
        t_im, t_dm = load(targets, before + I_M * LANES), load(targets, before + D_M * LANES)
        t_dd = load(targets, before + D_D * LANES)
        t_mi, t_ii = load(targets, here + M_I * LANES), load(targets, here + I_I * LANES)
        old_mm = mm = border
        old_gd = old_im = old_dg = old_mi = dg = mi = peak = never
        for i in range(1, m + 1):
            above, at = (
                np.uint64((i - 1) * WIDTH),
                5 * LANES * i,
            )  # Unsigned, so that numba tests no index for wrapping.
            q_mm = query[above + np.uint64(M_M)]
            source, code = _better(floor - q_mm, splat(query, START), old_mm + t_mm, MM)
            source, code = _better(source, code, old_gd + t_dm, GD)
            source, code = _better(source, code, old_mi + t_im, MI)
            other, other_code = old_im + query[above + np.uint64(I_M)], splat(query, IM)
            other, other_code = _better(other, other_code, old_dg + query[above + np.uint64(D_M)], DG)
            source, code = _better(source + q_mm, code, other + t_mm, other_code)
            old_mm, old_gd, old_im = load(cells, at), load(cells, at + LANES), load(cells, at + 2 * LANES)
            old_dg, old_mi = load(cells, at + 3 * LANES), load(cells, at + 4 * LANES)
            gd, code = _gap(old_mm + t_md, old_gd + t_dd, code, 8)
            q_mi, q_ii = query[above + np.uint64(WIDTH + M_I)], query[above + np.uint64(WIDTH + I_I)]
            im, code = _gap(old_mm + q_mi, old_im + q_ii, code, 16)
            dg, code = _gap(mm + query[above + np.uint64(M_D)], dg + query[above + np.uint64(D_D)], code, 32)
            mi, code = _gap(mm + t_mi, mi + t_ii, code, 64)
            mm, mi = source + load(scores, 2 * i * LANES + own), mi + q_mm
            store(cells, at, mm)
            store(cells, at + LANES, gd)
            store(cells, at + 2 * LANES, im + t_mm)
            store(cells, at + 3 * LANES, dg)
            store(cells, at + 4 * LANES, mi)
            store(trace, (j * (m + 1) + i) * LANES, as_bytes(code))
            peak = maximum(peak, mm)
        if is_global is not None:  # A path ends in the last column of one side.
            peak = maximum(peak + load(last, j * LANES), mm)
        if largest(peak - best) > 0:
            peak_i = splat(query, m)
            for i in range(m - 1, 0, -1):
                ending = load(cells, 5 * LANES * i)
                if is_global is not None:
                    ending = ending + load(last, j * LANES)
                peak_i = if_greater(peak, ending, peak_i, i)
            best_i = if_greater(peak, best, peak_i, best_i)
            best, best_j = _better(best, best_j, peak, j)
    ends = np.empty((3, LANES), np.float32)
    store(ends, 0, best)
    store(ends, LANES, best_i)
    store(ends, 2 * LANES, best_j)
    return ends


@inline
def _walk(trace: Any, lane: int, i: int, j: int, steps: Any) -> int:
    """Write a path's (target, query, state) backwards into `steps`, and return how many there are."""
    count, state = 0, MM
    while state != START and i > 0 and j > 0:
        steps[count, 0], steps[count, 1], steps[count, 2] = j, i, state
        count, code = count + 1, trace[j, i, lane]
        i, j = i - (state != GD and state != IM), j - (state != DG and state != MI)
        state = code & 7 if state == MM else MM if code & (2 << state) else state
    while steps[count - 1, 2] != MM:
        count -= 1
    return count


@kernel
def viterbi(
    query: Any, models: Any, starts: Any, stops: Any, inverse_nulls: Any, shift: float, is_global: Any, blocked: Any
) -> tuple[Any, Any]:
    """Compare a query with the targets models[starts[k]:stops[k]], which are best given in order of length.

    Returns (targets, 3) sums in bits, namely the path's score, its structure part, and the correlation of its
    column scores, and each path's pairs (k, 2) as zero-based (target, query).
    """
    m, longest = len(query) - 1, (stops - starts).max()
    targets, last = np.empty((longest + 1, WIDTH, LANES), np.float32), np.empty((longest, LANES), np.float32)
    trace, steps = np.empty((longest, m + 1, LANES), np.int8), np.empty((longest + m, 3), np.int64)
    sums, recent, paths = np.zeros((len(starts), 3)), np.empty(longest + m), []
    padded = np.zeros((m + 4) * WIDTH, np.float32)
    for at, value in enumerate(query.ravel()):
        padded[at] = value
    for first in range(0, len(starts), LANES):
        used = min(LANES, len(starts) - first)
        rows = (stops[first : first + used] - starts[first : first + used]).max()
        targets[: rows + 1], targets[:rows, _SHIFT], last[:rows] = 0, NEVER, NEVER
        for lane in range(used):
            k = first + lane
            for j in range(stops[k] - starts[k]):
                source, nulls, column, own = models[starts[k] + j], inverse_nulls[k], targets[j], np.uint64(lane)
                for a in range(20):
                    column[a, own] = source[a] * nulls[a]
                for a in range(20, _SHIFT):
                    column[a, own] = source[a]
                column[_SHIFT, own] = shift
            last[stops[k] - starts[k] - 1, lane] = 0
        ends = _fill(padded, m, targets[: rows + 1], last, is_global, blocked, trace)
        for lane in range(used):
            found = ends[0, lane] > NEVER / 2
            count = _walk(trace, lane, int(ends[1, lane]), int(ends[2, lane]), steps) if found else 0
            pairs, paired, k = np.empty((count, 2), np.int64), 0, first + lane
            for step in range(count):
                j, i, state = steps[count - 1 - step]
                recent[step] = 0
                if state == MM:
                    pairs[paired, 0], pairs[paired, 1], paired, odds = j - 1, i - 1, paired + 1, 1e-30
                    for a in range(20):
                        odds += query[i, a] * targets[j, a, lane]
                    for a in range(20, FEATURES):
                        sums[k, 1] += query[i, a] * targets[j, a, lane]
                    recent[step] = np.log2(odds)
                for earlier in range(max(step - _CORRELATION_REACH, 0), step):
                    sums[k, 2] += recent[step] * recent[earlier]
            sums[k, 0] = ends[0, lane]
            paths.append(pairs[:paired])
    return sums, paths
