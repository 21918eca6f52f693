"""Multiple alignment on sparse posteriors.

All sequences' residues are numbered end to end. Row r of the matrix (`starts`, `partners`, `values`) holds the
residues partners[starts[r]:starts[r + 1]] that residue r may be aligned with, and the probability of each.
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import inline, kernel


@kernel
def symmetric_rows(first: Any, second: Any, probabilities: Any, size: int) -> tuple[Any, Any, Any]:
    """Return the matrix that has each pair of residues both ways round."""
    starts = np.zeros(size + 1, np.int64)
    for k in range(len(first)):
        starts[first[k] + 1] += 1
        starts[second[k] + 1] += 1
    for row in range(size):
        starts[row + 1] += starts[row]
    free, partners, values = starts.copy(), np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    for k in range(len(first)):
        for row, partner in (first[k], second[k]), (second[k], first[k]):
            partners[free[row]], values[free[row]] = partner, probabilities[k]
            free[row] += 1
    return starts, partners, values


@inline
def _add_row(
    starts: Any, partners: Any, values: Any, row: int, factor: float, sums: Any, touched: Any, count: int
) -> int:
    """Add as much of a row as `sums` has room for, and list its new entries in `touched`, which has `count` so far."""
    for n in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
        partner = np.uint32(partners[n])
        if partner >= len(sums):
            break
        touched[np.uint64(count)] = partner
        count += sums[partner] == 0
        sums[partner] += factor * values[n]
    return count


@kernel
def consistent_pairs(
    starts: Any, partners: Any, values: Any, first: int, stop: int, through: Any, direct: float, least: float
) -> tuple[Any, Any, Any]:
    """Return one sequence's pairs with earlier residues under P' = direct * P + P diag(through) P, if over `least`.

    Each row's partners are in the order of their sequences.
    """
    sums, touched = np.zeros(first, np.float32), np.empty(first + 1, np.int32)
    kept = [(0, np.int32(0), np.float32(0))]
    for row in range(first, stop):
        count = _add_row(starts, partners, values, row, np.float32(direct), sums, touched, 0)
        for k in range(starts[row], starts[row + 1]):
            if through[partners[k]]:
                factor = values[k] * through[partners[k]]
                count = _add_row(starts, partners, values, partners[k], factor, sums, touched, count)
        for partner in touched[:count]:
            if sums[partner] > least:
                kept.append((row, partner, sums[partner]))
            sums[partner] = 0
    count = len(kept) - 1
    rows, found, probabilities = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count, np.float32)
    for k in range(count):
        rows[k], found[k], probabilities[k] = kept[k + 1]
    return rows, found, probabilities


@kernel
def heaviest_chain(
    starts: Any, partners: Any, values: Any, weights: Any, residues: Any, columns: Any, places: Any, width: int
) -> Any:
    """Return the pairs of two alignments' columns (k, 2), in order, that hold the most weighted probability.

    One alignment has these `residues`, sorted by their `columns`. `places` gives each residue's column in the other,
    or its `width`. A Fenwick tree keeps the best chain that ends before each of those columns.
    """
    sums, touched = np.zeros(width + 1), np.empty(width + 2, np.int64)
    best, best_link = np.zeros(width + 1), np.zeros(width + 1, np.int64)
    links, count = [(0, 0, 0)], 0  # Both columns, and the link before.
    for k, row in enumerate(residues):
        for n in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            partner = np.uint32(partners[n])
            touched[count] = place = places[partner]
            count += sums[place] == 0
            sums[place] += weights[row] * weights[partner] * values[n]
        if k + 1 < len(residues) and columns[k + 1] == columns[k]:
            continue
        first_link = len(links)
        for place in touched[:count]:
            if place < width:
                before, at = 0, place
                while at:
                    before, at = at if best[at] > best[before] else before, at & (at - 1)
                sums[place] += best[before]
                links.append((np.int64(columns[k]), place, best_link[before]))  # type: ignore[arg-type]
        for link in range(first_link, len(links)):
            total, at = sums[links[link][1]], links[link][1] + 1
            sums[at - 1] = 0
            while at <= width and total > best[at]:
                best[at], best_link[at], at = total, link, at + (at & -at)
        sums[width], count = 0, 0
    chain, link, count = np.empty((width, 2), np.int64), best_link[best.argmax()], width
    while link:
        count -= 1
        chain[count, 0], chain[count, 1], link = links[link]
    return chain[count:]


@kernel
def column_support(starts: Any, partners: Any, values: Any, places: Any) -> Any:
    """Return the sum of each residue's posteriors with the others in its column."""
    support = np.zeros(len(starts) - 1)
    for row in range(len(support)):
        for n in range(starts[row], starts[row + 1]):
            if places[partners[n]] == places[row]:
                support[row] += values[n]
    return support
