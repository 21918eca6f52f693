"""Forward: the sum of 2 ** score over a pair's local alignments, under the recurrence of `pair`.

Lanes hold neighbouring query positions, and each row is a target position. Cells are odds in single precision. Every
query position has a binary exponent of its own, refreshed each _ROWS rows, so a sum can be of any size.
There are LANES lanes on every host, so that all round alike. The kernels take

  table        letters: (codes, width) odds. Vectors: (panels, components, PANEL), float32 or four bytes to an int32
  terms        (2, width)  the scale and the offset that turn a dot product into bits
  allowed      (2, width)  1 or 0 for each query position, against free and against covered target positions
  gaps         (4, width)  odds of opening and extending a gap after the position, and of skipping it likewise
  codes        (n, k) or None           the table rows whose product is a target position's odds
  vectors      (n, components) or None  of the table's type; bytes run from -64 to 63
  target_gaps  (n, 4), or (1, 4) for all positions
  covered      (n,), or (1,) for all positions
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.elementary import exp2, rough_log2
from bio_ctxscore.kernels.host import inline, kernel
from bio_ctxscore.kernels.products import PANEL, add_products, as_floats, empty_sums
from bio_ctxscore.kernels.vector import (
    exponent,
    lanes,
    load,
    load16,
    maximum,
    minimum,
    multiply_add,
    reverse,
    shift,
    splat,
    store,
    top_lane,
    two_to_the,
)

LANES = 16
WIDTH_STEP = 48  # A multiple of LANES and of every host's PANEL.
BYTE_ZERO = 64  # Added to a target's bytes, because the instruction takes one side without a sign.
_ROWS = 4
# In bits. Within these limits, _ROWS rows cannot overflow: 4 * (16 + 6) + 30 < 127.
HIGHEST_MATCH, _LOWEST_OPEN, _LOWEST_EXTEND = 16.0, 2.0**-30, 2.0**-6
_NEGLIGIBLE = -60.0  # Bits below a cell's own scale.
_LOWEST_POWER = -120.0  # For numbers that may have grown for _ROWS rows.
# The rows of the state: match plus insertion, deletion, the matches since the last refresh, the exponent,
# 2 ** -exponent, and 2 ** (the left neighbour's exponent - the own).
_OTHER, _DELETION, _MATCHES, _EXPONENT, _ENTRY, _RATIO = range(6)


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
        store(odds, row * width + at, exp2(minimum(bits, HIGHEST_MATCH)))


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
def _prefix_sums(values: Any, factors: Any, carry: Any) -> Any:
    """Solve x[i] = values[i] + factors[i] * x[i - 1] across the lanes, with x[-1] = carry."""
    values, factors = multiply_add(factors, shift(values, 1, 0), values), factors * shift(factors, 1, 1)
    values, factors = multiply_add(factors, shift(values, 2, 0), values), factors * shift(factors, 2, 1)
    values, factors = multiply_add(factors, shift(values, 4, 0), values), factors * shift(factors, 4, 1)
    values, factors = multiply_add(factors, shift(values, 8, 0), values), factors * shift(factors, 8, 1)
    return multiply_add(factors, carry, values)


@inline
def _fill_row(
    state: Any, odds: Any, own: int, allowed: Any, mask: int, gaps: Any, target_gaps: Any, j: int, m: int, sums: Any,
    with_match: bool,
) -> None:  # fmt: skip
    width, side = state.shape[1], np.uint64(min(j, len(target_gaps) - 1))
    last_before = last_opening = insertion = zero = splat(load16(state, 0), 0)
    gap_open, gap_extend = splat(zero, target_gaps[side, 0]), splat(zero, target_gaps[side, 1])
    skip_open, skip_extend = splat(zero, target_gaps[side, 2]), splat(zero, target_gaps[side, 3])
    for at in range(0, m, LANES):
        other, deletion = load16(state, _OTHER * width + at), load16(state, _DELETION * width + at)
        ratio, before = load16(state, _RATIO * width + at), other + deletion
        entering = multiply_add(ratio, shift(before, 1, last_before), load16(state, _ENTRY * width + at))
        match = entering * (load16(odds, own + at) * load16(allowed, mask + at))
        deletion = deletion * maximum(load16(gaps, width + at) * skip_extend, _LOWEST_EXTEND)
        deletion = multiply_add(other, maximum(load16(gaps, at) * skip_open, _LOWEST_OPEN), deletion)
        opening = match + deletion
        opened = shift(opening, 1, last_opening) * (
            ratio * maximum(load16(gaps, 2 * width + at) * gap_open, _LOWEST_OPEN)
        )
        extending = ratio * maximum(load16(gaps, 3 * width + at) * gap_extend, _LOWEST_EXTEND)
        insertion = _prefix_sums(opened, extending, top_lane(insertion))
        store(state, _OTHER * width + at, match + insertion)
        store(state, _DELETION * width + at, deletion)
        store(state, _MATCHES * width + at, load16(state, _MATCHES * width + at) + match)
        last_before, last_opening = before, opening
        if len(sums):
            bits = rough_log2(match if with_match else entering) + load16(state, _EXPONENT * width + at)
            store(sums, j * sums.shape[1] + at, bits)


@inline
def _power(whole: Any, lowest: float) -> Any:
    return two_to_the(maximum(whole, lowest))


@inline
def _refresh(state: Any, m: int, totals: Any) -> None:
    """Bring each position's cells near 1, and move its matches to `totals` (2, LANES): mantissas and exponents."""
    width, total, total_exponent = state.shape[1], load16(totals, 0), load16(totals, LANES)
    last = zero = splat(total, 0)
    for at in range(0, m, LANES):
        other, deletion = load16(state, _OTHER * width + at), load16(state, _DELETION * width + at)
        old = load16(state, _EXPONENT * width + at)
        highest = maximum(total_exponent, old)
        total = total * _power(total_exponent - highest, _LOWEST_POWER)
        total = multiply_add(load16(state, _MATCHES * width + at), _power(old - highest, _LOWEST_POWER), total)
        new = maximum(old + maximum(exponent(other + deletion), _NEGLIGIBLE), 0)
        factor = _power(old - new, _LOWEST_POWER)
        store(state, _OTHER * width + at, maximum(other * factor, 2**_NEGLIGIBLE))  # Subnormal numbers are slow.
        store(state, _DELETION * width + at, deletion * factor)
        store(state, _MATCHES * width + at, zero)
        store(state, _EXPONENT * width + at, new)
        store(state, _ENTRY * width + at, _power(zero - new, _NEGLIGIBLE))
        store(state, _RATIO * width + at, _power(shift(new, 1, last) - new, _NEGLIGIBLE))
        last, total_exponent = new, highest
    store(totals, 0, total)
    store(totals, LANES, total_exponent)


@kernel
def _fill_rows(
    state: Any, odds: Any, allowed: Any, gaps: Any, target_gaps: Any, covered: Any, first: int, stop: int, m: int,
    totals: Any, sums: Any, with_match: bool,
) -> None:  # fmt: skip
    width = state.shape[1]
    for j in range(first, stop):
        mask = covered[min(j, len(covered) - 1)] * width
        _fill_row(state, odds, (j - first) * width, allowed, mask, gaps, target_gaps, j, m, sums, with_match)
    _refresh(state, m, totals)


@inline
def _aligned_zeros(rows: int, width: int) -> Any:
    room = np.zeros(rows * width + LANES, np.float32)
    start = -np.int64(room.ctypes.data) % 64 // 4
    return room[start : start + rows * width].reshape(rows, width)


@kernel
def forward(
    table: Any, terms: Any, allowed: Any, gaps: Any, m: int, codes: Any, vectors: Any, target_gaps: Any, covered: Any,
    n: int, sums: Any, with_match: bool,
) -> float:  # fmt: skip
    """Return log2 of the sum over all alignments that are not empty.

    If `sums` (n, width) has rows, it gets log2 of the sum over those that end in each cell, which includes that
    cell's own score only `with_match`.
    """
    width = gaps.shape[1]
    state, odds, totals = _aligned_zeros(6, width), _aligned_zeros(_ROWS, width), np.zeros((2, LANES), np.float32)
    state[_ENTRY:] = 1
    if vectors is not None:
        rows = np.zeros((_ROWS, vectors.shape[1]), vectors.dtype)
    for first in range(0, n, _ROWS):
        if codes is not None:
            _letter_odds(table, codes, first, odds)
        if vectors is not None:
            _vector_odds(table, terms, vectors, first, rows, odds)
        stop = min(first + _ROWS, n)
        _fill_rows(state, odds, allowed, gaps, target_gaps, covered, first, stop, m, totals, sums, with_match)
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
    table: Any, terms: Any, allowed: Any, gaps: Any, m: int, codes: Any, vectors: Any, target_gaps: Any, covered: Any,
    starts: Any, stops: Any,
) -> Any:  # fmt: skip
    """`forward` of each target starts[k]:stops[k] among several that lie end to end."""
    scores, nothing = np.empty(len(starts)), np.empty((0, 0), np.float32)
    for k in range(len(starts)):
        start, stop = starts[k], stops[k]
        own_gaps = target_gaps if len(target_gaps) == 1 else target_gaps[start:stop]
        own_codes, own_vectors = _part(codes, start, stop), _part(vectors, start, stop)
        scores[k] = forward(
            table,
            terms,
            allowed,
            gaps,
            m,
            own_codes,
            own_vectors,
            own_gaps,
            covered,
            stop - start,
            nothing,
            np.bool_(0),
        )
    return scores


@kernel
def join_sums(forwards: Any, backwards: Any, m: int, total: float) -> None:
    """Turn `forwards` into posteriors. `backwards` are the reversed pair's sums, after one spare row."""
    n, width = forwards.shape
    for j in range(n):
        for at in range(0, m, LANES):
            mirrored = reverse(load16(backwards, (n - j) * width + m - at - LANES))
            store(forwards, j * width + at, exp2(minimum(load16(forwards, j * width + at) - total + mirrored, 0)))
