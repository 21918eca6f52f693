"""How much of an alignment's score simple repeats in the query would explain."""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import inline, kernel

# 1 stands for biased composition, 3 for collagen, and 7 and 11 for coiled coils.
_PERIODS = (1, 3, 5, 6, 7, 8, 9, 11)
_REACH = 28  # Residues to either side.
_NEAR = 12  # The same for period 1, about half a membrane helix.
_RESCALE = 2.0**64


@kernel
def _periodic_sums(odds: Any) -> Any:
    """Return (letters, positions, periods): running sums of the odds a period apart, position i at i + 2 * _REACH."""
    letters, length = odds.shape
    sums = np.zeros((letters, length + 3 * _REACH, len(_PERIODS)))
    for letter in range(letters):
        for i in range(length + _REACH):
            own, at = odds[letter, i] if i < length else 0.0, np.uint64(i + 2 * _REACH)
            for k, period in enumerate(_PERIODS):
                sums[letter, at, k] = sums[letter, at - np.uint64(period), k] + own
    return sums


@kernel
def _path_bits(odds: Any, sums: Any, shares: Any, target: Any, corners: Any) -> float:
    best = 0.0
    for k, period in enumerate(_PERIODS):
        reach = _reach(period)
        # The running score is bits + log2(product), so that few logarithms are needed.
        bits, product, peak = 0.0, 1.0, 1.0
        for c in range(len(corners) - 1):
            for step in range(min(corners[c + 1, 0] - corners[c, 0], corners[c + 1, 1] - corners[c, 1])):
                i, letter = corners[c, 1] + step, target[corners[c, 0] + step]
                at = i + 2 * _REACH
                around = sums[letter, np.uint64(at + reach), k] - sums[letter, np.uint64(at - reach - period), k]
                product *= (1 + around - odds[letter, np.uint64(i)]) * shares[np.uint64(i), k]
                peak = max(peak, product)
                if product > _RESCALE or (bits > 0 and product < 1):
                    best = max(best, bits + np.log2(peak))
                    bits, product, peak = max(bits + np.log2(product), 0.0), 1.0, 1.0
                product = max(product, 1.0)
        best = max(best, bits + np.log2(peak))
    return best


@inline
def _reach(period: int) -> int:
    return _NEAR if period == 1 else _REACH // period * period


@kernel
def repeat_bits(odds: Any, codes: Any, offsets: Any, chosen: Any, corners: Any, cuts: Any) -> Any:
    """Score each path's target residues by the mean odds of query positions a whole number of periods away.

    `odds` is (letters, query length), and target chosen[n] has the path corners[cuts[n]:cuts[n + 1]].
    Returns the best score of any stretch of each path under any period.
    """
    length, sums = odds.shape[1], _periodic_sums(odds)
    shares = np.empty((length, len(_PERIODS)))
    for k, period in enumerate(_PERIODS):
        for i in range(length):
            # One neutral neighbour steadies the mean.
            shares[i, k] = 1 / (1 + min(i, _reach(period)) // period + min(length - 1 - i, _reach(period)) // period)
    bits = np.empty(len(chosen))
    for n in range(len(chosen)):
        bits[n] = _path_bits(odds, sums, shares, codes[offsets[chosen[n]] :], corners[cuts[n] : cuts[n + 1]])
    return bits
