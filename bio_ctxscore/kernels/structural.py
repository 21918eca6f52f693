"""The inner steps of structural SVM training. Paths are (k, 2) corners, the template's coordinate first."""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import kernel
from bio_ctxscore.kernels.pair import NEVER, best_path
from bio_ctxscore.kernels.vector import lanes


@kernel
def sum_lookups(tables: Any, target_codes: Any, query_codes: Any) -> Any:
    """Return (n, m): the sum over k of tables[k, target_codes[j, k], query_codes[i, k]]."""
    match = np.zeros((len(target_codes), len(query_codes)), np.float32)
    for k in range(len(tables)):
        own = query_codes[:, k].astype(np.uint32)
        for j in range(len(target_codes)):
            row, sums = tables[k, target_codes[j, k]], match[j]
            for i in range(len(own)):
                sums[i] += row[own[i]]
    return match


@kernel
def count_lookups(counts: Any, target_codes: Any, query_codes: Any, pairs: Any, amount: float) -> None:
    for j, i in pairs:
        for k in range(len(counts)):
            counts[k, target_codes[j, k], query_codes[i, k]] += amount


@kernel
def gap_terms(weights: Any, indices: Any, values: Any) -> Any:
    """Return a side's (length + 1, 4) gap terms from its sparse features. Gaps at its ends are free."""
    terms = np.zeros((len(indices), 4), np.float32)
    for i in range(len(indices)):
        for k in range(indices.shape[1]):
            for column in range(4):
                terms[i, column] += values[i, k] * weights[indices[i, k], column]
    terms[0, 0] = terms[0, 1] = terms[-1, 0] = terms[-1, 1] = 0
    return terms


@kernel
def count_gaps(counts: Any, corners: Any, target: Any, query: Any, amount: float) -> None:
    """Add a path's gap features to counts (2, features, 4), the template's first. A side is (indices, values)."""
    sides = target, query
    for c in range(len(corners) - 1):
        for gapped in range(2):
            boundary, other = corners[c, gapped], 1 - gapped
            if corners[c + 1, gapped] != boundary or boundary == 0 or boundary == len(sides[gapped][0]) - 1:
                continue
            for residue in range(corners[c, other], corners[c + 1, other]):
                extends = int(residue > corners[c, other])
                for side, row, column in (gapped, boundary, extends), (other, residue, 2 + extends):
                    indices, values = sides[side]
                    for k in range(indices.shape[1]):
                        counts[side, indices[row, k], column] += amount * values[row, k]


@kernel
def most_violated(
    match: Any, target_terms: Any, query_terms: Any, partners: Any, tolerance: int, local: bool
) -> tuple[float, float, Any, Any]:
    """Maximise score + loss, where the loss is the share of reference pairs missed by more than `tolerance`.

    `partners` gives each template position's query position, or -1. Returns that maximum, the loss, the
    path's corners and its pairs.
    """
    n, m = match.shape
    width = lanes(match)
    segments = max(2, m // width + 1)
    table = np.full((n, segments * width), NEVER, np.float32)
    terms = np.zeros((5, segments * width), np.float32)
    places = np.empty(m + 1, np.uint32)
    for i in range(m + 1):
        places[i] = i % segments * width + i // segments
        for column in range(4):
            terms[column, places[i]] = query_terms[i, column]
        terms[4, places[i]] = 0 < i < m
    reward, rows = 1 / (partners >= 0).sum(), np.empty((n, 1), np.uint32)
    for j in range(n):
        rows[j, 0] = j
        for i in range(m):
            table[j, places[i + 1]] = match[j, i]
        if partners[j] >= 0:
            for i in range(max(partners[j] - tolerance, 0), min(partners[j] + tolerance + 1, m)):
                table[j, places[i + 1]] -= reward
    score, corners = best_path(table, terms[:2], terms[2:], m, rows, None, target_terms, n, local)
    pairs, count, loss = np.empty((min(n, m), 2), np.int64), 0, 1.0
    for c in range(len(corners) - 1):
        for step in range(min(corners[c + 1, 0] - corners[c, 0], corners[c + 1, 1] - corners[c, 1])):
            j, i = corners[c, 0] + step, corners[c, 1] + step
            pairs[count, 0], pairs[count, 1] = j, i
            count += 1
            if partners[j] >= 0 and abs(partners[j] - i) <= tolerance:
                loss -= reward
    return score + 1, loss, corners, pairs[:count]


@kernel
def improve_mixture(gram: Any, slopes: Any, shares: Any) -> None:
    """Maximise a concave quadratic over `shares`, which keep their sum, by moving mass between two at a time."""
    for _ in range(50):
        up, down = np.argmax(slopes), -1
        for k in range(len(shares)):
            if shares[k] > 0 and (down < 0 or slopes[k] < slopes[down]):
                down = k
        gain = slopes[up] - slopes[down]
        if gain <= 1e-7:
            return
        step = min(shares[down], gain / max(gram[up, up] + gram[down, down] - 2 * gram[up, down], 1e-30))
        shares[up] += step
        shares[down] -= step
        for k in range(len(shares)):
            slopes[k] -= step * (gram[k, up] - gram[k, down])
