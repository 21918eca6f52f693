"""How much of an alignment's score simple repeats in the query would explain."""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import kernel

# 1 stands for biased composition, 3 for collagen, and 7 and 11 for coiled coils.
_PERIODS = (1, 3, 5, 6, 7, 8, 9, 11)
_REACH = 28  # Residues to either side.
_NEAR = 12  # The same for period 1, about half a membrane helix.


@kernel
def repeat_bits(odds: Any, target: Any, corners: Any) -> float:
    """Score the path's target residues by the mean odds of query positions a whole number of periods away.

    `odds` is (letters, query length). Returns the best score of any stretch of the path under any period.
    """
    length, best = odds.shape[1], 0.0
    for period in _PERIODS:
        reach = _NEAR if period == 1 else _REACH // period * period
        running = 0.0
        for k in range(len(corners) - 1):
            pairs = min(corners[k + 1, 0] - corners[k, 0], corners[k + 1, 1] - corners[k, 1])
            for step in range(pairs):
                i, letter = corners[k, 1] + step, target[corners[k, 0] + step]
                total, count = np.float32(1), 1  # One neutral neighbour steadies the mean.
                for other in range(i - period, max(i - reach, 0) - 1, -period):
                    total, count = total + odds[letter, other], count + 1
                for other in range(i + period, min(i + reach + 1, length), period):
                    total, count = total + odds[letter, other], count + 1
                running = max(running + np.log2(total / np.float32(count)), 0.0)
                best = max(best, running)
    return best
