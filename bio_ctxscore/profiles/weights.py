"""Redundancy filter and sequence weights of an alignment."""

from typing import NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Codes, Floats, Integers
from bio_ctxscore.errors import SettingError
from bio_ctxscore.kernels.redundancy import longest_first, residue_spans, select_rows
from bio_ctxscore.kernels.weighting import subalignment_weights


def filter_rows(rows: Codes, max_identity: float, depth: int | None) -> Integers:
    """Return, in order, the first row with residues and the others that add diversity. Longer rows are preferred."""
    if not 0 < max_identity <= 1:
        raise SettingError(f"max_identity is a fraction above 0 and up to 1, not {max_identity}")
    if depth is not None and depth < 1:
        raise SettingError(f"depth must be positive or None, not {depth}")
    spans = residue_spans(rows)
    thinning = depth is not None and len(rows) > depth
    if thinning or max_identity == 1:
        order = np.append(0, 1 + np.argsort(-spans[1:, 2], kind="stable"))
    else:
        order = longest_first(spans[:, 2])  # Quadratic in ties, but so is comparing every pair.
    order = order[spans[order, 2] > 0]
    thresholds = np.append(np.arange(0.3, max_identity - 1e-9, 0.05) if thinning else [], max_identity)
    limits = np.where(thresholds < 1, thresholds + 1e-4, 1)
    return np.union1d(select_rows(rows, spans, order, limits, depth or len(rows)), [0])


def tally(columns: Codes, weights: Floats, letters: int = 21) -> Floats:
    """Sum the weights (length, rows) of each letter in each column: (length, letters)."""
    cells = columns + letters * np.arange(len(columns))[:, None]
    totals = np.bincount(cells.ravel(), np.broadcast_to(weights, cells.shape).ravel(), len(columns) * letters)
    return totals.reshape(-1, letters).astype(float, copy=False)


class Weights(NamedTuple):
    """`by_column` is (length, rows), zero where a row has no residue. `overall` is (rows,) and sums to 1."""

    by_column: Floats
    overall: Floats
    neff: Floats


def weigh(rows: Codes) -> Weights:
    """Weigh the rows for each column within the subalignment that has a residue there, as HH-suite does."""
    columns = np.ascontiguousarray(np.minimum(rows, 20).T)
    spans = residue_spans(rows)
    counts = tally(columns, np.ones(1))
    shares = 1 / np.maximum((counts[:, :20] > 0).sum(axis=1, keepdims=True) * counts, 1)
    shares[:, 20] = 0
    overall = np.take_along_axis(shares, columns, axis=1).sum(axis=0) / (spans[:, 2] + 30) + 1e-6
    overall /= overall.sum()
    members = columns < 20
    changed = np.append(True, (members[1:] != members[:-1]).any(axis=1))
    weights, neff = subalignment_weights(columns, spans, members[changed], overall)
    subalignment = np.cumsum(changed) - 1
    return Weights(weights[subalignment], overall, neff[subalignment])
