"""The pair kernels over chosen targets, so that Python is not entered for each one.

Targets lie end to end: target k has rows and weights offsets[k]:offsets[k + 1]. `target_gaps` is either
(3, 4) and shared, if `skips` is None, or has one more row for each target than it has residues.
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import inline, kernel
from bio_ctxscore.kernels.pair import best_path, best_score


@inline
def _part(array: Any, start: int, stop: int) -> Any:
    if array is None:
        return None
    return array[start:stop]


@inline
def _gaps_of(target_gaps: Any, skips: Any, offsets: Any, k: int) -> Any:
    return target_gaps if skips is None else target_gaps[offsets[k] + k : offsets[k + 1] + k + 1]


@kernel
def local_scores(
    table: Any, gaps: Any, skips: Any, m: int, rows: Any, weights: Any, target_gaps: Any, offsets: Any, chosen: Any
) -> Any:
    scores = np.empty(len(chosen), np.float32)
    for index, k in enumerate(chosen):
        start, stop, own_gaps = offsets[k], offsets[k + 1], _gaps_of(target_gaps, skips, offsets, k)
        own_rows, own_weights = _part(rows, start, stop), _part(weights, start, stop)
        scores[index] = best_score(table, gaps, skips, m, own_rows, own_weights, own_gaps, stop - start, np.bool_(1))
    return scores


@kernel
def local_paths(
    table: Any, gaps: Any, skips: Any, m: int, rows: Any, weights: Any, target_gaps: Any, offsets: Any, chosen: Any
) -> Any:
    paths = []
    for k in chosen:
        start, stop, own_gaps = offsets[k], offsets[k + 1], _gaps_of(target_gaps, skips, offsets, k)
        own_rows, own_weights = _part(rows, start, stop), _part(weights, start, stop)
        paths.append(best_path(table, gaps, skips, m, own_rows, own_weights, own_gaps, stop - start, np.bool_(1))[1])
    return paths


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
