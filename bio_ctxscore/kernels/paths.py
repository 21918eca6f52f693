"""Walks along a path, which is (k, 2) corners with the target's coordinate first."""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import kernel


@kernel
def paired_positions(corners: Any) -> Any:
    """Return (2, pairs)."""
    pairs, count = np.empty((2, corners[-1, 0] - corners[0, 0] if len(corners) else 0), np.int64), 0
    for k in range(len(corners) - 1):
        for step in range(min(corners[k + 1, 0] - corners[k, 0], corners[k + 1, 1] - corners[k, 1])):
            pairs[0, count], pairs[1, count], count = corners[k, 0] + step, corners[k, 1] + step, count + 1
    return pairs[:, :count]


@kernel
def path_counts(corners: Any, target: Any, query: Any) -> tuple[int, int, int, int]:
    """Return a path's columns, identities, mismatches and gaps."""
    columns = identities = pairs = gaps = 0
    for k in range(len(corners) - 1):
        j, i = corners[k, 0], corners[k, 1]
        target_step, query_step = corners[k + 1, 0] - j, corners[k + 1, 1] - i
        columns += max(target_step, query_step)
        if target_step and query_step:
            pairs += target_step
            for step in range(target_step):
                identities += target[j + step] == query[i + step]
        else:
            gaps += 1
    return columns, identities, pairs - identities, gaps
