"""Layers of a network along proteins that lie end to end: protein k has rows offsets[k]:offsets[k + 1].

A layer is `weights` (panels, taps, inputs, PANEL) and `terms` (taps + 1, panels * PANEL), which hold each tap's
scales and then the bias. Weights are float32, or int32 that hold the bytes of four inputs. A row's sums run in one
order, so they depend on neither the other rows nor the instruction set.
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.elementary import LOG2_E, exp2
from bio_ctxscore.kernels.host import aligned, inline, kernel
from bio_ctxscore.kernels.products import PANEL, add_products, as_floats, empty_sums
from bio_ctxscore.kernels.vector import as_bytes, lanes, largest, load, maximum, multiply_add, splat, store

_LARGEST_BYTE = 127
_ROWS = 4  # At a time.


def lay_out(layer: Any, taps: int, inputs: int | None = None, in_bytes: bool = False) -> tuple[Any, Any]:
    """Return the weights and terms of a `layer` (taps * its inputs + 1, outputs), padded to so many `inputs`."""
    given = layer[:-1].reshape(taps, -1, layer.shape[1])
    width, inputs = layer.shape[1] + -layer.shape[1] % PANEL, inputs or given.shape[1]
    weights, terms = np.zeros((taps, inputs, width), np.float32), np.ones((taps + 1, width), np.float32)
    weights[:, : given.shape[1], : given.shape[2]], terms[-1] = given, np.pad(layer[-1], (0, width - layer.shape[1]))
    if in_bytes:
        terms[:-1] = np.maximum(np.abs(weights).max(axis=1), 1e-20) / _LARGEST_BYTE
        fours = np.rint(weights / terms[:-1, None]).astype(np.int8).reshape(taps, -1, 4, width)
        weights = np.ascontiguousarray(fours.swapaxes(2, 3)).view(np.int32)
    return aligned(weights.reshape(taps, -1, width // PANEL, PANEL).transpose(2, 0, 1, 3)), terms


@inline
def _add_scaled(sums: Any, at: int, products: Any, terms: Any, term: int, scales: Any, row: Any) -> None:
    for k, part in enumerate(products):
        scale, place = load(terms, term + k * lanes(sums)), at + k * lanes(sums)
        if scales is not None:
            scale = scale * scales[row]
        store(sums, place, multiply_add(as_floats(part), scale, load(sums, place)))


@inline
def _add_layer(rows: Any, scales: Any, first: int, count: int, step: int, weights: Any, terms: Any, sums: Any) -> None:
    """Add the outputs of `count` rows to `sums`. The first tap of the first is row `first`, and taps are `step` apart.

    Both arrays have room for a whole number of _ROWS. Rows of bytes stand for themselves times their `scales`.
    """
    (panels, taps, inputs, _), width = weights.shape, sums.shape[1]
    for row in range(count):
        for at in range(0, width, lanes(sums)):
            store(sums, row * width + at, load(sums, row * width + at) + load(terms, taps * width + at))
    for panel in range(panels):
        for row in range(0, count, _ROWS):
            for tap in range(taps):
                seen, own = first + row + tap * step, (panel * taps + tap) * inputs * PANEL
                r0, r1, r2, r3 = np.uint64(seen), np.uint64(seen + 1), np.uint64(seen + 2), np.uint64(seen + 3)
                a = b = c = d = empty_sums(weights)
                for k in range(inputs):
                    at, i = own + k * PANEL, np.uint64(k)
                    a, b = add_products(a, rows[r0, i], weights, at), add_products(b, rows[r1, i], weights, at)
                    c, d = add_products(c, rows[r2, i], weights, at), add_products(d, rows[r3, i], weights, at)
                at, term = row * width + panel * PANEL, tap * width + panel * PANEL
                _add_scaled(sums, at, a, terms, term, scales, r0)
                _add_scaled(sums, at + width, b, terms, term, scales, r1)
                _add_scaled(sums, at + 2 * width, c, terms, term, scales, r2)
                _add_scaled(sums, at + 3 * width, d, terms, term, scales, r3)


@kernel
def convolve(inputs: Any, offsets: Any, weights: Any, terms: Any) -> Any:
    """Return one layer's outputs, with zeros past each protein's ends. There are _ROWS spare rows at the end."""
    reach, width = weights.shape[1] // 2, inputs.shape[1]
    sums = np.zeros((len(inputs) + _ROWS, terms.shape[1]), np.float32)
    for k in range(len(offsets) - 1):
        own, count = inputs[offsets[k] : offsets[k + 1]], offsets[k + 1] - offsets[k]
        rows = np.zeros((count + 2 * reach + _ROWS, width), np.float32)
        source, destination = own.reshape(-1), rows[reach:].reshape(-1)
        for at in range(len(source)):
            destination[at] = source[at]
        _add_layer(rows, None, 0, count, 1, weights, terms, sums[offsets[k] :])
        _clear(sums[offsets[k + 1] : offsets[k + 1] + _ROWS])
    return sums


@inline
def _clear(rows: Any) -> None:
    for at in range(0, rows.size, lanes(rows)):
        store(rows, at, splat(rows, 0))


@inline
def _activate(hidden: Any, rows: Any, scales: Any, first: int) -> None:
    """Write max(hidden, 0) to `rows` from row `first` on."""
    width, step, zero = hidden.shape[1], lanes(hidden), splat(hidden, 0)
    if scales is None:
        floats = rows.view(np.float32)
        for at in range(0, hidden.size, step):
            store(floats, first * width + at, maximum(load(hidden, at), zero))
    else:
        narrow = rows.view(np.int8)
        for row in range(len(hidden)):
            peaks = splat(hidden, 1e-20)
            for at in range(row * width, (row + 1) * width, step):
                peaks = maximum(peaks, load(hidden, at))
            scales[first + row] = largest(peaks) * np.float32(1 / _LARGEST_BYTE)
        for row in range(len(hidden)):
            gain = splat(hidden, np.float32(1) / scales[first + row])
            for at in range(row * width, (row + 1) * width, step):
                store(narrow, first * width + at, as_bytes(multiply_add(maximum(load(hidden, at), zero), gain, 0.5)))


@kernel
def add_residual_layers(hidden: Any, offsets: Any, weights: Any, terms: Any, dilations: Any, scales: Any) -> None:
    """Run stacked layers of three taps on what `convolve` gave, in place.

    `scales` is None with float weights, and otherwise zeros with room for any protein and both its margins.
    """
    margin = 0
    for dilation in dilations:
        margin = max(margin, dilation)
    for k in range(len(offsets) - 1):
        own, count = hidden[offsets[k] :], offsets[k + 1] - offsets[k]
        rows, following = np.zeros((count + 2 * margin + _ROWS, weights.shape[3]), weights.dtype), own[count:][:_ROWS]
        kept = following.copy()
        for number, dilation in enumerate(dilations):
            _activate(own[:count], rows, scales, margin)
            _add_layer(rows, scales, margin - dilation, count, dilation, weights[number], terms[number], own)
        for at in range(0, kept.size, lanes(kept)):
            store(following, at, load(kept, at))


@kernel
def softmax_groups(logits: Any, edges: Any) -> Any:
    """Return the softmax of each row's columns edges[k]:edges[k + 1], for every k."""
    count, width = len(logits), edges[-1]
    room = np.zeros(count * width + lanes(logits), np.float32)
    result = room[: count * width].reshape(count, width)
    for row in range(count):
        for k in range(len(edges) - 1):
            given, own, peak = logits[row, edges[k] : edges[k + 1]], result[row, edges[k] :], np.float32(-np.inf)
            for i in range(len(given)):
                peak = max(peak, given[i])
            for i in range(len(given)):
                own[i] = given[i] - peak
    for at in range(0, result.size, lanes(room)):
        store(room, at, exp2(load(room, at) * LOG2_E))
    for row in range(count):
        for k in range(len(edges) - 1):
            own, total = result[row, edges[k] : edges[k + 1]], np.float32(0)
            for i in range(len(own)):
                total += own[i]
            share = np.float32(1) / total
            for i in range(len(own)):
                own[i] *= share
    return result


@kernel
def window_means(values: Any, offsets: Any, reach: int) -> Any:
    """Return the mean of the rows within `reach` of each row, in its own protein."""
    means = np.empty_like(values)
    for k in range(len(offsets) - 1):
        start, stop, sums = offsets[k], offsets[k + 1], np.zeros(values.shape[1])
        for row in range(start - reach, stop):
            if row + reach < stop:
                for i in range(len(sums)):
                    sums[i] += values[np.uint64(row + reach), i]
            if row - reach > start:
                for i in range(len(sums)):
                    sums[i] -= values[np.uint64(row - reach - 1), i]
            if row >= start:
                share = 1 / (min(row + reach + 1, stop) - max(row - reach, start))
                for i in range(len(sums)):
                    means[np.uint64(row), i] = sums[i] * share
    return means
