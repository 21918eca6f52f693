"""Transition probabilities, in the order MM, MI, MD, IM, II, DM, DD. Row 0 leaves the begin state."""

import numpy as np

from bio_ctxscore.alphabet import GAP, PLAIN_CODE, Floats
from bio_ctxscore.formats.records import MSA
from bio_ctxscore.profiles.weights import weigh

_STATE_OF_MOVE = np.array([0, 0, 0, 1, 1, 2, 2])
_SAME_STATE = (_STATE_OF_MOVE[:, None] == _STATE_OF_MOVE).astype(float)
GAP_OPEN, GAP_EXTEND = 0.15 * 0.0286, 0.75


def normalised(counts: Floats) -> Floats:
    return counts / np.maximum(counts @ _SAME_STATE, 1e-300)


def observed_transitions(msa: MSA | None, neff: Floats) -> tuple[Floats, Floats]:
    """Return the transitions (length + 1, 7), and the Neff (length + 1, 3) of match, insert and delete states."""
    length = len(neff)
    counts, neffs = np.zeros((length + 1, 7)), np.zeros((length + 1, 3))
    counts[:, 0], neffs[1:, 0] = 1e-9, neff
    if msa is not None and len(msa.matches) > 1:
        weights, present = weigh(PLAIN_CODE[msa.matches]), msa.matches.T != GAP
        inserted = np.zeros((length + 1, len(msa.matches)))
        np.add.at(inserted, (msa.insertions[:, 1], msa.insertions[:, 0]), 1)
        inserted = inserted[1:-1] * present[:-1]
        # End gaps are not deletions.
        deleted = ~present & np.logical_or.accumulate(present) & np.logical_or.accumulate(present[::-1])[::-1]
        direct, inner = inserted == 0, counts[1:-1]
        for move, taken in enumerate((direct & present[1:], ~direct, direct & deleted[1:])):
            inner[:, move] += (weights.by_column[:-1] * taken).sum(axis=1)
        others = ~direct, np.maximum(inserted - 1, 0), deleted[:-1] & present[1:], deleted[:-1] & deleted[1:]
        inner[:, 3:] = np.column_stack([taken @ weights.overall for taken in others])
        # A state's diversity grows from one sequence to the alignment's with the weight that passes through it.
        shares = np.column_stack([inner[:, 3], inner[:, 5] + inner[:, 6]])
        neffs[1:-1, 1:] = np.where(shares > 0, 1 + (neff.mean() - 1) * shares, 0)
    counts[[0, -1], 3], counts[[0, -1], 5] = 1, 1
    return normalised(counts), neffs


def with_transition_pseudocounts(
    transitions: Floats, neffs: Floats, gap_open: float = GAP_OPEN, gap_extend: float = GAP_EXTEND, weight: float = 1.0
) -> Floats:
    prior = np.array([1 - 2 * gap_open, gap_open, gap_open, *[1 - gap_extend, gap_extend] * 2])
    counts = transitions * np.maximum(neffs - [1, 0, 0], 0)[:, _STATE_OF_MOVE] + weight * prior
    counts[[0, -1], 1:3] = counts[-1, 6] = 0  # No gap opens at either end.
    return normalised(counts)
