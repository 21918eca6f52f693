"""The two steps of ESM-2 that take torch far longer on a CPU than their arithmetic warrants."""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.elementary import LOG2_E, exp2
from bio_ctxscore.kernels.host import VECTOR_BYTES, inline, kernel
from bio_ctxscore.kernels.vector import if_greater, load, maximum, minimum, multiply_add, splat, store

_LANES = VECTOR_BYTES // 4
_BLOCK = 4 * _LANES  # Positions that attend at once.


@inline
def _product(left: Any, right: Any, result: Any) -> None:
    """result = left @ right, where `left` has an even number of rows and the other two have _BLOCK columns."""
    for row in range(0, len(left), 2):
        upper, lower = left[row], left[row + 1]
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(right, 0)
        for k in range(len(upper)):
            at, a, b = k * _BLOCK, upper[k], lower[k]
            r0, r1 = load(right, at), load(right, at + _LANES)
            r2, r3 = load(right, at + 2 * _LANES), load(right, at + 3 * _LANES)
            a0, a1, b0, b1 = (
                multiply_add(r0, a, a0),
                multiply_add(r1, a, a1),
                multiply_add(r0, b, b0),
                multiply_add(r1, b, b1),
            )
            a2, a3, b2, b3 = (
                multiply_add(r2, a, a2),
                multiply_add(r3, a, a3),
                multiply_add(r2, b, b2),
                multiply_add(r3, b, b3),
            )
        for part, sums in enumerate((a0, a1, a2, a3, b0, b1, b2, b3)):
            store(result, row * _BLOCK + part * _LANES, sums)


@kernel
def attend(projected: Any, lengths: Any, attended: Any) -> None:
    """Scaled dot-product attention within the first lengths[k] positions of each sequence k.

    `projected` is (sequences, positions, 3, heads, size): queries, keys and values. `attended` lacks the third axis.
    """
    heads, size = projected.shape[3:]
    queries, mixed = np.zeros((size, _BLOCK), np.float32), np.empty((size, _BLOCK), np.float32)
    scale, totals = np.float32(LOG2_E / np.sqrt(size)), np.empty(_BLOCK, np.float32)
    for k, length in enumerate(lengths):
        keys, values = np.zeros((length + length % 2, size), np.float32), np.empty((size, length), np.float32)
        weights = np.empty((len(keys), _BLOCK), np.float32)
        for head in range(heads):
            for j in range(length):
                key, value = projected[k, j, 1, head], projected[k, j, 2, head]
                for a in range(size):
                    keys[j, a], values[a, j] = key[a] * scale, value[a]
            for first in range(0, length, _BLOCK):
                count = min(_BLOCK, length - first)
                for i in range(count):
                    query = projected[k, first + i, 0, head]
                    for a in range(size):
                        queries[a, i] = query[a]
                _product(keys, queries, weights)
                for part in range(0, _BLOCK, _LANES):
                    peak, total = load(weights, part), splat(weights, 0)
                    for j in range(length):
                        peak = maximum(peak, load(weights, j * _BLOCK + part))
                    for j in range(length):
                        weight = exp2(load(weights, j * _BLOCK + part) - peak)
                        store(weights, j * _BLOCK + part, weight)
                        total = total + weight
                    store(totals, part, 1.0 / total)
                _product(values, weights, mixed)
                for i in range(count):
                    result = attended[k, first + i, head]
                    for a in range(size):
                        result[a] = mixed[a, i] * totals[i]


@kernel
def gelu(values: Any) -> None:
    """Multiply each by the normal distribution's share below it, good to 3e-5. Their number is a multiple of 16."""
    for at in range(0, values.size, _LANES):
        x = load(values, at)
        square = minimum(x * x, 50.0)
        power = x * multiply_add(multiply_add(square, -0.00101426, 0.10677572), square, 2.30112134)
        odds = exp2(minimum(power, 0.0 - power))
        store(values, at, x * if_greater(x, 0.0, 1.0, odds) / (odds + 1.0))
