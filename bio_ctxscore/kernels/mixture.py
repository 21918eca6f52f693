"""The context mixture: softmax(bias + window . weights) @ emissions, and its gradient.

Everything is float32. The number of states is a multiple of STATE_BLOCK. A table has shape
(window, letters, states), and windows (positions, window) hold one letter code a column.
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.elementary import LOG2_E, exp2
from bio_ctxscore.kernels.host import kernel
from bio_ctxscore.kernels.vector import lanes, largest, load, load8, maximum, multiply_add, splat, store

STATE_BLOCK = 64
EMISSION_WIDTH = 24  # 20 probabilities, a one that sums the weights, and padding.
POSITION_BLOCK = 4
_CACHED_STATES = 256  # Their part of the table fits in a core's second-level cache.


@kernel
def gather_logits(table: Any, bias: Any, windows: Any, first: int, logits: Any) -> None:
    """logits[p] = bias + the table's row for each letter of window p, for states from `first` on."""
    width, letters, states = table.shape
    step = lanes(table)
    for p in range(len(windows)):
        for k in range(first, first + logits.shape[1], 4 * step):
            a, b, c, d = load(bias, k), load(bias, k + step), load(bias, k + 2 * step), load(bias, k + 3 * step)
            for column in range(width):
                row = (column * letters + windows[p, column]) * states + k
                a, b = a + load(table, row), b + load(table, row + step)
                c, d = c + load(table, row + 2 * step), d + load(table, row + 3 * step)
            at = p * logits.shape[1] + k - first
            store(logits, at, a)
            store(logits, at + step, b)
            store(logits, at + 2 * step, c)
            store(logits, at + 3 * step, d)


@kernel
def exponentiate(logits: Any, floors: Any) -> None:
    """Raise each row's floor to its largest logit, and turn the row into weights exp(logit - floor)."""
    states = logits.shape[1]
    for p in range(len(logits)):
        start, peaks = p * states, splat(logits, floors[p])
        for at in range(start, start + states, lanes(logits)):
            peaks = maximum(peaks, load(logits, at))
        peak = floors[p] = largest(peaks)
        for at in range(start, start + states, lanes(logits)):
            store(logits, at, exp2((load(logits, at) - peak) * LOG2_E))


@kernel
def mix(weights: Any, emissions: Any, mixed: Any) -> None:
    """mixed = weights @ emissions, summed in state order. Rows come in blocks of POSITION_BLOCK."""
    for p in range(0, len(weights), POSITION_BLOCK):
        zero = splat(load8(emissions, 0), 0)
        a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = zero
        for k in range(weights.shape[1]):
            at = k * EMISSION_WIDTH
            e0, e1, e2 = load8(emissions, at), load8(emissions, at + 8), load8(emissions, at + 16)
            a, b, c, d = weights[p, k], weights[p + 1, k], weights[p + 2, k], weights[p + 3, k]
            a0, a1, a2 = multiply_add(e0, a, a0), multiply_add(e1, a, a1), multiply_add(e2, a, a2)
            b0, b1, b2 = multiply_add(e0, b, b0), multiply_add(e1, b, b1), multiply_add(e2, b, b2)
            c0, c1, c2 = multiply_add(e0, c, c0), multiply_add(e1, c, c1), multiply_add(e2, c, c2)
            d0, d1, d2 = multiply_add(e0, d, d0), multiply_add(e1, d, d1), multiply_add(e2, d, d2)
        for part, sums in enumerate((a0, a1, a2, b0, b1, b2, c0, c1, c2, d0, d1, d2)):
            store(mixed, p * EMISSION_WIDTH + 8 * part, sums)


@kernel
def mix_windows(table: Any, bias: Any, emissions: Any, windows: Any, mixed: Any) -> None:
    """The three steps above, adding to `mixed` a portion of the states at a time."""
    floors, earlier = np.full(len(windows), -1e30, np.float32), np.empty(POSITION_BLOCK, np.float32)
    part = np.empty((POSITION_BLOCK, EMISSION_WIDTH), np.float32)
    for first in range(0, len(bias), _CACHED_STATES):
        weights = np.empty((POSITION_BLOCK, min(_CACHED_STATES, len(bias) - first)), np.float32)
        for p in range(0, len(windows), POSITION_BLOCK):
            for k in range(POSITION_BLOCK):
                earlier[k] = floors[p + k]
            gather_logits(table, bias, windows[p : p + POSITION_BLOCK], first, weights)
            exponentiate(weights, floors[p : p + POSITION_BLOCK])
            mix(weights, emissions[first:], part)
            for k in range(POSITION_BLOCK):
                kept = exp2(splat(load8(part, 0), (earlier[k] - floors[p + k]) * LOG2_E))
                for at in range(k * EMISSION_WIDTH, (k + 1) * EMISSION_WIDTH, 8):
                    where = p * EMISSION_WIDTH + at
                    store(mixed, where, multiply_add(load8(mixed, where), kept, load8(part, at)))


@kernel
def scatter_gradient(weights: Any, slopes: Any, windows: Any, table: Any, bias: Any) -> None:
    """The transpose of `gather_logits`: add weights * slopes to the bias and to each window's rows."""
    width, letters, states = table.shape
    step = lanes(table)
    for p in range(len(windows)):
        for k in range(0, states, 2 * step):
            at = p * states + k
            a, b = load(weights, at) * load(slopes, at), load(weights, at + step) * load(slopes, at + step)
            store(bias, k, load(bias, k) + a)
            store(bias, k + step, load(bias, k + step) + b)
            for column in range(width):
                row = (column * letters + windows[p, column]) * states + k
                store(table, row, load(table, row) + a)
                store(table, row + step, load(table, row + step) + b)
