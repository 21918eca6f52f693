"""HMMER's multihit local Viterbi and Forward scores of random sequences, a sequence a lane.

Cells are odds, which random sequences keep within single precision.
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import inline, kernel
from bio_ctxscore.kernels.vector import load8, maximum, splat, store

LANES = 8
_TINY = 1e-25  # Keeps cells clear of slow subnormal numbers.


@inline
def _join(a: Any, b: Any, summed: Any) -> Any:
    if summed is None:
        return maximum(a, b)
    return a + b


@kernel
def multihit_odds(odds: Any, moves: Any, picks: Any, summed: Any) -> Any:
    """Return (batches, LANES) probabilities of sequences, over the product of their background frequencies.

    `odds` (nodes, pool) are the match odds of a pool of letters. Lane k of batch b reads letter
    picks[b, j] + k at position j. `moves` (nodes, 8) holds BM, MM, IM and DM into a node, MI and II at it, and
    MD and DD out of it. Paths are maximised if `summed` is None.
    """
    nodes, pool = odds.shape
    length = picks.shape[1]
    loop, leave = np.float32(length / (length + 3)), np.float32(3 / (length + 3))
    flanks = np.float32(1)
    if summed is None:  # HMMER's Viterbi filter charges a flat 3 nats for the residues outside the model.
        loop, flanks = np.float32(1), np.float32(np.exp(-3))
    cells = np.empty((nodes, 3, LANES), np.float32)
    results = np.empty((len(picks), LANES), np.float32)
    tiny = splat(load8(moves, 0), _TINY)
    for batch in range(len(picks)):
        cells[:] = _TINY
        before, after = splat(tiny, 1), tiny  # States N, and C, which always equals J.
        for pick in picks[batch]:
            begin = _join(before, after, summed) * leave
            old_match = old_insert = old_delete = delete = end = tiny
            for k in range(nodes):
                at = 3 * LANES * k
                match = _join(begin * moves[k, 0], old_match * moves[k, 1], summed)
                match = _join(match, _join(old_insert * moves[k, 2], old_delete * moves[k, 3], summed), summed)
                match = maximum(match * load8(odds, k * pool + pick), tiny)
                old_match, old_insert = load8(cells, at), load8(cells, at + LANES)
                old_delete = load8(cells, at + 2 * LANES)
                store(cells, at, match)
                store(cells, at + LANES, _join(old_match * moves[k, 4], old_insert * moves[k, 5], summed))
                store(cells, at + 2 * LANES, delete)
                end = _join(end, _join(match, delete, summed), summed)
                delete = _join(match * moves[k, 6], delete * moves[k, 7], summed)
            before, after = before * loop, _join(after * loop, end * 0.5, summed)
        store(results, batch * LANES, after * leave * flanks)
    return results
