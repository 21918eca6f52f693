"""Forward and backward sums over the five pair states of kernels.hmm, as odds with a scale for each target column."""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import kernel

MM, MI, MD, IM, II, DM, DD = range(7)
_LARGEST = 1e100


@kernel
def posteriors(odds: Any, target: Any, query: Any, local: bool) -> Any:
    """Return (n, m) pair probabilities from column odds (n, m) and transition probabilities (length + 1, 7).

    A global path starts and ends in a pair that has the first, or last, column of either model.
    """
    n, m = odds.shape
    result, scales = np.empty((n, m)), np.empty(n + 1)
    old, new = np.zeros((m + 2, 5)), np.zeros((m + 2, 5))  # MM, GD, IM, DG, MI
    unit, total = 1.0, 0.0  # What a path's start weighs on the current scale.
    for j in range(1, n + 1):
        t, here, peak = target[j - 1], target[j], 0.0
        for i in range(1, m + 1):
            q, diagonal = query[i - 1], old[i - 1]
            source = q[MM] * (diagonal[0] * t[MM] + diagonal[1] * t[DM] + diagonal[4] * t[IM])
            source += t[MM] * (diagonal[2] * q[IM] + diagonal[3] * q[DM])
            start = unit if local or i == 1 or j == 1 else 0.0
            result[j - 1, i - 1] = new[i, 0] = match = odds[j - 1, i - 1] * (source + start)
            new[i, 1] = old[i, 0] * t[MD] + old[i, 1] * t[DD]
            new[i, 2] = t[MM] * (old[i, 0] * query[i, MI] + old[i, 2] * query[i, II])
            new[i, 3] = new[i - 1, 0] * q[MD] + new[i - 1, 3] * q[DD]
            new[i, 4] = q[MM] * (new[i - 1, 0] * here[MI] + new[i - 1, 4] * here[II])
            total += match if local or i == m or j == n else 0.0
            peak = max(peak, match)
        scales[j] = 1 / peak if peak > _LARGEST else 1.0
        if peak > _LARGEST:
            new *= scales[j]
            result[j - 1] *= scales[j]
            unit, total = unit * scales[j], total * scales[j]
        old, new = new, old

    # Backward sums are divided by the total, and scaled so that their products with the forward ones are right.
    old[:], new[:], unit = 0, 0, 1 / max(total, 1e-300)
    for j in range(n, 0, -1):
        t = target[j]
        for i in range(m, 0, -1):
            q = query[i]
            onward = old[i + 1, 0] * odds[j, i] if i < m and j < n else 0.0
            gd, im, dg, mi = old[i, 1], old[i, 2] * t[MM], new[i + 1, 3], new[i + 1, 4] * q[MM]
            end = unit if local or i == m or j == n else 0.0
            new[i, 0] = end + onward * q[MM] * t[MM] + gd * t[MD] + im * q[MI] + dg * q[MD] + mi * t[MI]
            new[i, 1] = onward * q[MM] * t[DM] + gd * t[DD]
            new[i, 2] = onward * q[IM] * t[MM] + im * q[II]
            new[i, 3] = onward * q[DM] * t[MM] + dg * q[DD]
            new[i, 4] = onward * q[MM] * t[IM] + mi * t[II]
            result[j - 1, i - 1] = min(result[j - 1, i - 1] * new[i, 0], 1.0)
        if scales[j] != 1:
            new *= scales[j]
            unit *= scales[j]
        old, new = new, old
    return result
