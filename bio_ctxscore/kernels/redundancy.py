"""Choosing the rows of an alignment that are not near copies of one another."""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import inline, kernel

_BLOCK = 25  # Columns whose depth is counted together.


@inline
def _identity(rows: Any, a: int, b: int) -> float:
    """The share of equal residues among the columns where both rows have one."""
    first, second = rows[a], rows[b]
    shared = equal = np.int32(0)
    for j in range(len(first)):
        both = np.int32((first[j] < 20) & (second[j] < 20))
        shared = np.int32(shared + both)
        equal = np.int32(equal + (both & np.int32(first[j] == second[j])))
    return equal / shared if shared else 0.0


@kernel
def residue_spans(rows: Any) -> Any:
    """Return (rows, 3): each row's first residue column, one past its last, and its number of residues."""
    spans = np.zeros((len(rows), 3), np.int64)
    for k in range(len(rows)):
        row, count = rows[k], np.int32(0)
        for j in range(len(row)):
            count = np.int32(count + (row[j] < 20))
        if count:
            start, stop = 0, len(row)
            while row[start] >= 20:
                start += 1
            while row[stop - 1] >= 20:
                stop -= 1
            spans[k, 0], spans[k, 1], spans[k, 2] = start, stop, count
    return spans


@kernel
def longest_first(lengths: Any) -> Any:
    """Order all rows but the first by a middle-pivot quicksort, whose ties fall as hhmake's do."""
    order = np.arange(len(lengths))
    pending = [(1, len(order) - 1)]
    while pending:
        left, right = pending.pop()
        if left < right:
            middle, last = (left + right) // 2, left
            order[left], order[middle] = order[middle], order[left]
            for k in range(left + 1, right + 1):
                if lengths[order[k]] > lengths[order[left]]:
                    last += 1
                    order[last], order[k] = order[k], order[last]
            order[left], order[last] = order[last], order[left]
            pending.append((left, last - 1))
            pending.append((last + 1, right))
    return order


@kernel
def select_rows(rows: Any, spans: Any, order: Any, thresholds: Any, depth: int) -> Any:
    """Return the rows kept. For each rising identity threshold, rows are taken in `order` unless they are more
    identical than that to a kept row, or all of their blocks of columns already have `depth` rows.
    """
    kept, count = np.empty(len(order), np.int64), 0
    depths = np.zeros(rows.shape[1] // _BLOCK + 1, np.int64)
    closest = np.zeros(len(rows))
    compared = np.zeros(len(rows), np.int64)  # So that no pair is compared twice.
    for threshold in thresholds:
        for k in order:
            first, last = spans[k, 0] // _BLOCK, (spans[k, 1] - 1) // _BLOCK
            block = first
            while block <= last and depths[block] >= depth:
                block += 1
            if block > last:
                continue
            while threshold < 1 and closest[k] <= threshold and compared[k] < count:
                closest[k] = max(closest[k], _identity(rows, k, kept[compared[k]]))
                compared[k] += 1
            if closest[k] <= threshold:
                kept[count], closest[k] = k, np.inf
                count += 1
                for block in range(first, last + 1):
                    depths[block] += 1
    return kept[:count]
