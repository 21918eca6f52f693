"""The five-state recurrence of HMM-HMM comparison (Soeding 2005), a target a lane.

A model is (length + 1, WIDTH) float32, with row 0 for its begin state. A row holds 20 emissions, STRUCTURE
features whose dot product is in bits, and log2 of the transitions out of it. A pair of columns scores
log2(sum of query * target / null) + structure + shift. Pair states name the query's state first.
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.elementary import rough_log2
from bio_ctxscore.kernels.host import VECTOR_BYTES, inline, kernel
from bio_ctxscore.kernels.vector import as_bytes, if_greater, load, maximum, multiply_add, splat, store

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
def _better(best: Any, code: Any, candidate: Any, candidate_code: int) -> tuple[Any, Any]:
    return maximum(best, candidate), if_greater(candidate, best, candidate_code, code)


@inline
def _gap(opened: Any, extended: Any, code: Any, flag: int) -> tuple[Any, Any]:
    return maximum(opened, extended), code + if_greater(opened, extended, flag, 0)


@inline
def _score_column(query: Any, targets: Any, here: int, scores: Any) -> None:
    """Score the targets' columns at offset `here` against every query column."""
    m = len(query) - 1
    for start in range(1, m + 1, 6):
        # Six rows share each load. Past the end they repeat the last row.
        i0, i1, i2 = np.uint64(start), np.uint64(min(start + 1, m)), np.uint64(min(start + 2, m))
        i3, i4, i5 = np.uint64(min(start + 3, m)), np.uint64(min(start + 4, m)), np.uint64(min(start + 5, m))
        s0 = s1 = s2 = s3 = s4 = s5 = splat(query, 1e-30)
        for a in range(20):
            t = load(targets, here + a * LANES)
            s0, s1 = multiply_add(t, query[i0, a], s0), multiply_add(t, query[i1, a], s1)
            s2, s3 = multiply_add(t, query[i2, a], s2), multiply_add(t, query[i3, a], s3)
            s4, s5 = multiply_add(t, query[i4, a], s4), multiply_add(t, query[i5, a], s5)
        for k, total in enumerate((s0, s1, s2, s3, s4, s5)):
            store(scores, (start + k) * LANES, total)
    shift, t0 = load(targets, here + _SHIFT * LANES), load(targets, here + 20 * LANES)
    t1, t2, t3 = load(targets, here + 21 * LANES), load(targets, here + 22 * LANES), load(targets, here + 23 * LANES)
    for i in range(1, m + 1):
        row = np.uint64(i)
        structure = multiply_add(t0, query[row, 20], multiply_add(t1, query[row, 21], shift))
        structure = multiply_add(t2, query[row, 22], multiply_add(t3, query[row, 23], structure))
        store(scores, i * LANES, rough_log2(load(scores, i * LANES)) + structure)


@kernel
def _fill(query: Any, targets: Any, last: Any, local: bool, blocked: Any, trace: Any) -> Any:
    """Return each lane's best score and its i and j. A trace byte holds MM's source, and a bit for each gap opened."""
    m, never = len(query) - 1, splat(query, NEVER)
    border = splat(query, NEVER if local else 0)
    cells = np.full((m + 1, 5, LANES), NEVER, np.float32)
    for i in range(m + 1):
        store(cells, 5 * LANES * i, border)
    scores = np.empty((m + 7, LANES), np.float32)
    best, best_i, best_j, floor = never, never, never, splat(query, 0 if local else NEVER)
    for j in range(1, len(targets)):
        here, before = j * WIDTH * LANES, (j - 1) * WIDTH * LANES
        _score_column(query, targets, here, scores)
        if blocked is not None:
            for i in range(1, m + 1):
                if blocked[j - 1, i - 1]:
                    store(scores, i * LANES, never)
        t_mm, t_md = load(targets, before + M_M * LANES), load(targets, before + M_D * LANES)
        t_im, t_dm = load(targets, before + I_M * LANES), load(targets, before + D_M * LANES)
        t_dd = load(targets, before + D_D * LANES)
        t_mi, t_ii = load(targets, here + M_I * LANES), load(targets, here + I_I * LANES)
        may_end = splat(query, 0) if local else load(last, j * LANES)
        old_mm = mm = border
        old_gd = old_im = old_dg = old_mi = dg = mi = peak = peak_i = never
        for i in range(1, m + 1):
            above, row = np.uint64(i - 1), np.uint64(i)  # Unsigned, so that numba tests no index for wrapping.
            at, q_mm = 5 * LANES * i, query[above, M_M]
            source, code = _better(floor, splat(query, START), old_mm + q_mm + t_mm, MM)
            source, code = _better(source, code, old_gd + q_mm + t_dm, GD)
            source, code = _better(source, code, old_im + query[above, I_M] + t_mm, IM)
            source, code = _better(source, code, old_dg + query[above, D_M] + t_mm, DG)
            source, code = _better(source, code, old_mi + q_mm + t_im, MI)
            old_mm, old_gd, old_im = load(cells, at), load(cells, at + LANES), load(cells, at + 2 * LANES)
            old_dg, old_mi = load(cells, at + 3 * LANES), load(cells, at + 4 * LANES)
            gd, code = _gap(old_mm + t_md, old_gd + t_dd, code, 8)
            im, code = _gap(old_mm + query[row, M_I], old_im + query[row, I_I], code, 16)
            dg, code = _gap(mm + query[above, M_D], dg + query[above, D_D], code, 32)
            mi, code = _gap(mm + (t_mi + q_mm), mi + (t_ii + q_mm), code, 64)
            mm = source + load(scores, i * LANES)
            store(cells, at, mm)
            store(cells, at + LANES, gd)
            store(cells, at + 2 * LANES, im + t_mm)
            store(cells, at + 3 * LANES, dg)
            store(cells, at + 4 * LANES, mi)
            store(trace, (j * (m + 1) + i) * LANES, as_bytes(code))
            peak, peak_i = _better(peak, peak_i, mm if i == m else mm + may_end, i)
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
    query: Any, models: Any, starts: Any, stops: Any, inverse_nulls: Any, shift: float, local: bool, blocked: Any
) -> tuple[Any, Any]:
    """Compare a query with the targets models[starts[k]:stops[k]], which are best given in order of length.

    Returns (targets, 3) sums in bits, namely the path's score, its structure part, and the correlation of its
    column scores, and each path's pairs (k, 2) as zero-based (target, query).
    """
    m, longest = len(query) - 1, (stops - starts).max()
    targets, last = np.empty((longest, WIDTH, LANES), np.float32), np.empty((longest, LANES), np.float32)
    trace, steps = np.empty((longest, m + 1, LANES), np.int8), np.empty((longest + m, 3), np.int64)
    sums, recent, paths = np.zeros((len(starts), 3)), np.empty(longest + m), []
    for first in range(0, len(starts), LANES):
        used = min(LANES, len(starts) - first)
        rows = (stops[first : first + used] - starts[first : first + used]).max()
        targets[:rows], targets[:rows, _SHIFT], last[:rows] = 0, NEVER, NEVER
        for lane in range(used):
            k = first + lane
            for j in range(stops[k] - starts[k]):
                for a in range(_SHIFT):
                    targets[j, a, lane] = models[starts[k] + j, a] * (inverse_nulls[k, a] if a < 20 else np.float32(1))
                targets[j, _SHIFT, lane] = shift
            last[stops[k] - starts[k] - 1, lane] = 0
        ends = _fill(query, targets[:rows], last, local, blocked, trace)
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
