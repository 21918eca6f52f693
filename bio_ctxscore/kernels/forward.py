"""Forward: the sum of 2 ** score over a pair's local alignments, under the recurrence of `pair`.

Each row is a target position. The query is striped: lane l holds a stretch of width / LANES positions, and element
s * LANES + l of an array is that stretch's position s. Cells are odds in single precision. Every query position has a
binary exponent of its own, refreshed each _ROWS rows once cells grow, so a sum can be of any size.
There are LANES lanes on every host, so that all round alike. The kernels take

  table        letters: (codes, width) odds. Vectors: (panels, components, PANEL), float32 or four bytes to an int32
  terms        (2, width)  the scale and the offset that turn a dot product into bits
  allowed      (2, width)  1 or 0 for each query position, against free and against covered target positions
  gaps         (4, width)  odds of opening and extending a gap after the position, and of skipping the next one
  codes        (n, k) or None           the table rows whose product is a target position's odds
  vectors      (n, components) or None  of the table's type; bytes run from -64 to 63
  target_gaps  (n, 4) or None           factors of those odds, the last two for skipping the position itself
  covered      (n,), or (1,) for all positions
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.elementary import rough_exp2, rough_log2
from bio_ctxscore.kernels.host import inline, kernel
from bio_ctxscore.kernels.products import PANEL, add_products, as_floats, empty_sums
from bio_ctxscore.kernels.vector import (
    exponent,
    lanes,
    largest,
    load,
    load16,
    maximum,
    minimum,
    multiply_add,
    reverse,
    shift,
    splat,
    store,
    two_to_the,
)

LANES = 16
WIDTH_STEP = 48  # A multiple of LANES and of every host's PANEL.
BYTE_ZERO = 64  # Added to a target's bytes, because the instruction takes one side without a sign.
_ROWS = 4
# In bits. Within these limits, _ROWS rows cannot overflow: 8 + 4 * (16 + 6) + 30 < 127.
HIGHEST_MATCH, LOWEST_OPEN, LOWEST_EXTEND = 16.0, 2.0**-30, 2.0**-6
_HEADROOM = 8.0  # Bits that a cell may have before it gets an exponent.
_MOST_UNREFRESHED = 32  # Rows.
_NEGLIGIBLE = -60.0  # Bits below a cell's own scale.
_LOWEST_POWER = -120.0  # For numbers that may have grown for _ROWS rows.
# The rows of the state: match plus the insertion from within the lane, deletion, what an insertion that enters the lane
# is multiplied by, the matches since the last refresh, the exponent, 2 ** -exponent, and 2 ** (it - the next one's).
_OTHER, _DELETION, _DECAY, _MATCHES, _EXPONENT, _ENTRY, _RATIO = range(7)


@inline
def _letter_odds(table: Any, codes: Any, first: int, odds: Any) -> None:
    width = odds.shape[1]
    for row in range(min(_ROWS, len(codes) - first)):
        own = codes[first + row, 0] * width
        for at in range(0, width, LANES):
            store(odds, row * width + at, load16(table, own + at))
        for k in range(1, codes.shape[1]):
            own = codes[first + row, k] * width
            for at in range(0, width, LANES):
                product = load16(odds, row * width + at) * load16(table, own + at)
                store(odds, row * width + at, minimum(product, 2**HIGHEST_MATCH))


@inline
def _store_odds(odds: Any, row: int, first: int, products: Any, terms: Any) -> None:
    width = odds.shape[1]
    for k, part in enumerate(products):
        at = first + k * lanes(odds)
        bits = multiply_add(as_floats(part), load(terms, at), load(terms, width + at))
        store(odds, row * width + at, rough_exp2(minimum(bits, HIGHEST_MATCH)))


@inline
def _vector_odds(table: Any, terms: Any, vectors: Any, first: int, rows: Any, odds: Any) -> None:
    components = vectors.shape[1]
    for row in range(min(_ROWS, len(vectors) - first)):
        for k in range(components):
            value = vectors[np.uint64(first + row), np.uint64(k)]
            if isinstance(value, np.int32):
                rows[row, k] = (value & 0x7F7F7F7F) ^ (BYTE_ZERO * 0x01010101)
            else:
                rows[row, k] = value
    for panel in range(len(table)):
        a = b = c = d = empty_sums(table)
        for k in range(components):
            at, i = (panel * components + k) * PANEL, np.uint64(k)
            a, b = add_products(a, rows[0, i], table, at), add_products(b, rows[1, i], table, at)
            c, d = add_products(c, rows[2, i], table, at), add_products(d, rows[3, i], table, at)
        _store_odds(odds, 0, panel * PANEL, a, terms)
        _store_odds(odds, 1, panel * PANEL, b, terms)
        _store_odds(odds, 2, panel * PANEL, c, terms)
        _store_odds(odds, 3, panel * PANEL, d, terms)


@inline
def _entering_lanes(leaving: Any, decay: Any) -> Any:
    """Solve x[l + 1] = leaving[l] + decay[l] * x[l] across the lanes, with x[0] = 0."""
    leaving, decay = multiply_add(decay, shift(leaving, 1, 0), leaving), _floored(decay * shift(decay, 1, 1))
    leaving, decay = multiply_add(decay, shift(leaving, 2, 0), leaving), _floored(decay * shift(decay, 2, 1))
    leaving, decay = multiply_add(decay, shift(leaving, 4, 0), leaving), _floored(decay * shift(decay, 4, 1))
    return shift(multiply_add(decay, shift(leaving, 8, 0), leaving), 1, 0)


@inline
def _floored(value: Any) -> Any:
    return maximum(value, 2**_NEGLIGIBLE)  # Subnormal numbers are slow.


@inline
def _gap_odds(gaps: Any, at: int, target_gaps: Any, j: int) -> tuple[Any, Any, Any, Any]:
    width = gaps.shape[1]
    a, b, c, d = load16(gaps, at), load16(gaps, width + at), load16(gaps, 2 * width + at), load16(gaps, 3 * width + at)
    if target_gaps is not None:
        own = np.uint64(j)
        a, b = maximum(a * target_gaps[own, 2], LOWEST_OPEN), maximum(b * target_gaps[own, 3], LOWEST_EXTEND)
        c, d = maximum(c * target_gaps[own, 0], LOWEST_OPEN), maximum(d * target_gaps[own, 1], LOWEST_EXTEND)
    return a, b, c, d


@inline
def _cells(state: Any, at: int, carry: Any) -> tuple[Any, Any]:
    """Match plus insertion, of which `carry` entered each lane, and deletion."""
    width = state.shape[1]
    other = multiply_add(carry, load16(state, _DECAY * width + at), load16(state, _OTHER * width + at))
    return other, load16(state, _DELETION * width + at)


@inline
def _fill_row(
    state: Any, odds: Any, own: int, allowed: Any, mask: int, gaps: Any, target_gaps: Any, j: int, carry: Any,
    sums: Any, with_match: bool,
) -> tuple[Any, Any]:  # fmt: skip
    """Return the insertion that enters each lane, and each lane's highest match."""
    width = state.shape[1]
    other, deletion = _cells(state, width - LANES, carry)
    diagonal = shift((other + deletion) * load16(state, (_RATIO + 1) * width - LANES), 1, 0)
    insertion = peak = splat(carry, 0)
    decay = splat(carry, 1)
    for at in range(0, width, LANES):
        (other, deletion), ratio = _cells(state, at, carry), load16(state, _RATIO * width + at)
        gap_open, gap_extend, skip_open, skip_extend = _gap_odds(gaps, at, target_gaps, j)
        entering = diagonal + load16(state, _ENTRY * width + at)
        match = entering * (load16(odds, own + at) * load16(allowed, mask + at))
        diagonal, deletion = (other + deletion) * ratio, multiply_add(other, gap_open, deletion * gap_extend)
        store(state, _OTHER * width + at, match + insertion)
        store(state, _DELETION * width + at, deletion)
        store(state, _DECAY * width + at, decay)
        store(state, _MATCHES * width + at, load16(state, _MATCHES * width + at) + match)
        extending, peak = ratio * skip_extend, maximum(peak, match)
        insertion = multiply_add(insertion, extending, (match + deletion) * (ratio * skip_open))
        decay = _floored(decay * extending)
        if len(sums):
            bits = rough_log2(match if with_match else entering) + load16(state, _EXPONENT * width + at)
            store(sums, j * width + at, bits)
    return _entering_lanes(insertion, decay), peak


@inline
def _power(whole: Any, lowest: float) -> Any:
    return two_to_the(maximum(whole, lowest))


@inline
def _needed_exponent(cells: Any, old: Any) -> Any:
    return maximum(old + maximum(exponent(cells) - _HEADROOM, _NEGLIGIBLE), 0)


@inline
def _highest_before_lanes(state: Any, carry: Any) -> Any:
    """The highest exponent that any position before each lane needs."""
    width, highest = state.shape[1], splat(carry, 0)
    for at in range(0, width, LANES):
        other, deletion = _cells(state, at, carry)
        highest = maximum(highest, _needed_exponent(other + deletion, load16(state, _EXPONENT * width + at)))
    highest = maximum(highest, shift(highest, 1, 0))
    highest = maximum(highest, shift(highest, 2, 0))
    highest = maximum(highest, shift(highest, 4, 0))
    return shift(maximum(highest, shift(highest, 8, 0)), 1, 0)


@inline
def _refresh(state: Any, carry: Any, totals: Any, target_gaps: Any) -> bool:
    """Bring each position's cells into range, and move its matches to `totals`. Return whether any has an exponent."""
    width, total, total_exponent = state.shape[1], load16(totals, 0), load16(totals, LANES)
    last = peak = zero = splat(total, 0)
    if target_gaps is not None:  # The next row's insertions may extend almost freely, so no exponent may fall.
        last = _highest_before_lanes(state, carry)
    for at in range(0, width, LANES):
        (other, deletion), old = _cells(state, at, carry), load16(state, _EXPONENT * width + at)
        highest = maximum(total_exponent, old)
        total = total * _power(total_exponent - highest, _LOWEST_POWER)
        total = multiply_add(load16(state, _MATCHES * width + at), _power(old - highest, _LOWEST_POWER), total)
        new = _needed_exponent(other + deletion, old)
        if target_gaps is not None:
            new = maximum(new, last)
        factor = _power(old - new, _LOWEST_POWER)
        store(state, _OTHER * width + at, _floored(other * factor))
        store(state, _DELETION * width + at, deletion * factor)
        store(state, _MATCHES * width + at, zero)
        store(state, _EXPONENT * width + at, new)
        store(state, _ENTRY * width + at, _power(zero - new, _NEGLIGIBLE))
        if at:
            store(state, _RATIO * width + at - LANES, _power(last - new, _NEGLIGIBLE))
        last, total_exponent, peak = new, highest, maximum(peak, new)
    following = reverse(shift(reverse(load16(state, _EXPONENT * width)), 1, 0))
    store(state, (_RATIO + 1) * width - LANES, _power(minimum(last - following, -_NEGLIGIBLE), _NEGLIGIBLE))
    store(totals, 0, total)
    store(totals, LANES, total_exponent)
    return largest(peak) > 0


@kernel
def _fill_rows(
    state: Any, odds: Any, allowed: Any, gaps: Any, target_gaps: Any, covered: Any, first: int, n: int, totals: Any,
    sums: Any, with_match: bool, is_scaled: bool,
) -> bool:  # fmt: skip
    """`totals` (3, LANES) hold the sum's mantissas and exponents, and the insertion that enters each lane."""
    width, carry, stop = state.shape[1], load16(totals, 2 * LANES), min(first + _ROWS, n)
    highest = splat(carry, 0)
    for j in range(first, stop):
        mask = covered[min(j, len(covered) - 1)] * width
        own = (j - first) * width
        carry, peak = _fill_row(state, odds, own, allowed, mask, gaps, target_gaps, j, carry, sums, with_match)
        highest = maximum(highest, peak)
    if is_scaled or stop == n or not stop % _MOST_UNREFRESHED or largest(highest) > 2**_HEADROOM:
        is_scaled, carry = _refresh(state, carry, totals, target_gaps), splat(carry, 0)
    store(totals, 2 * LANES, carry)
    return is_scaled


@inline
def _aligned_zeros(rows: int, width: int) -> Any:
    room = np.zeros(rows * width + LANES, np.float32)
    start = -np.int64(room.ctypes.data) % 64 // 4
    return room[start : start + rows * width].reshape(rows, width)


@kernel
def forward(
    table: Any, terms: Any, allowed: Any, gaps: Any, codes: Any, vectors: Any, target_gaps: Any, covered: Any,
    n: int, sums: Any, with_match: bool,
) -> float:  # fmt: skip
    """Return log2 of the sum over all alignments that are not empty.

    If `sums` (n, width) has rows, it gets log2 of the sum over those that end in each cell, which includes that
    cell's own score only `with_match`.
    """
    width = gaps.shape[1]
    state, odds, totals = _aligned_zeros(7, width), _aligned_zeros(_ROWS, width), _aligned_zeros(3, LANES)
    state[_ENTRY:], is_scaled = 1, np.bool_(False)
    if vectors is not None:
        rows = np.zeros((_ROWS, vectors.shape[1]), vectors.dtype)
    for first in range(0, n, _ROWS):
        if codes is not None:
            _letter_odds(table, codes, first, odds)
        if vectors is not None:
            _vector_odds(table, terms, vectors, first, rows, odds)
        is_scaled = _fill_rows(
            state, odds, allowed, gaps, target_gaps, covered, first, n, totals, sums, with_match, is_scaled
        )
    highest, total = totals[1].max(), 1e-300
    for lane in range(LANES):
        total += totals[0, lane] * 2.0 ** np.float64(totals[1, lane] - highest)
    return highest + np.log2(total)


@inline
def _part(array: Any, start: int, stop: int) -> Any:
    if array is None:
        return None
    return array[start:stop]


@kernel
def forward_each(
    table: Any, terms: Any, allowed: Any, gaps: Any, codes: Any, vectors: Any, target_gaps: Any, covered: Any,
    starts: Any, stops: Any,
) -> Any:  # fmt: skip
    """`forward` of each target starts[k]:stops[k] among several that lie end to end."""
    scores, nothing = np.empty(len(starts)), np.empty((0, 0), np.float32)
    for k in range(len(starts)):
        start, stop = starts[k], stops[k]
        own = _part(codes, start, stop), _part(vectors, start, stop), _part(target_gaps, start, stop)
        scores[k] = forward(table, terms, allowed, gaps, *own, covered, stop - start, nothing, np.bool_(0))
    return scores


@kernel
def join_sums(forwards: Any, backwards: Any, places: Any, total: float) -> None:
    """Write the posteriors (n, m) over the start of `forwards`. Query position i is element places[i] of a row.

    `backwards` are the sums of the reversed pair, whose rows are reversed with their padding.
    """
    (n, width), posteriors = forwards.shape, forwards.reshape(-1)
    row = np.empty(width, np.float32)
    for j in range(n):
        for at in range(0, width, LANES):
            mirrored = reverse(load16(backwards, (n - j) * width - at - LANES))
            store(row, at, rough_exp2(minimum(load16(forwards, j * width + at) - total + mirrored, 0)))
        own = posteriors[j * len(places) :]
        for i in range(len(places)):
            own[i] = row[places[i]]
