"""The best score along any one diagonal, of one query against many targets.

Lane l holds a stretch of the query that starts at position (l - 1) * stride. Each register follows one diagonal
through every lane's stretch, and after `stride` target residues hands it on to the next lane.
"""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import VECTOR_BYTES, aligned, inline, kernel
from bio_ctxscore.kernels.vector import largest, load, maximum, shift, splat

LANES = VECTOR_BYTES
_DIAGONALS = 4  # Registers in a sweep.


def spread(profile: Any) -> Any:
    """Lay out byte scores (length, letters) as (letters, 2 * stride, LANES)."""
    stride = -(-len(profile) // (LANES - 1))
    stride += -stride % _DIAGONALS
    padded = np.full(((LANES + 1) * stride, profile.shape[1]), -128, np.int8)
    padded[stride : stride + len(profile)] = profile
    return aligned(padded[np.arange(2 * stride)[:, None] + stride * np.arange(LANES)].transpose(2, 0, 1))


@inline
def _advance(table: Any, at: int, a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any, Any, Any]:
    a, b = a + load(table, at), b + load(table, at + LANES)
    return a, b, c + load(table, at + 2 * LANES), d + load(table, at + 3 * LANES)


@kernel
def ungapped_scores(table: Any, codes: Any, offsets: Any) -> Any:
    """Return each target's score, up to 255. It may miss a stretch's last residue, or a target's last three."""
    stride, letter = table.shape[1] // 2, table.shape[1] * LANES
    scores, zero = np.empty(len(offsets) - 1, np.float32), splat(table, -128)
    for k in range(len(scores)):
        best, stop = zero, offsets[k + 1] - 3
        for first in range(0, stride * LANES, _DIAGONALS * LANES):
            a = b = c = d = zero
            moved = 0
            for j in range(offsets[k], stop, 4):
                at = first + moved * LANES
                for step in (0, 2):
                    a, b, c, d = _advance(table, at + step * LANES + codes[np.uint64(j + step)] * letter, a, b, c, d)
                    following = at + (step + 1) * LANES + codes[np.uint64(j + step + 1)] * letter
                    a, b, c, d = _advance(table, following, a, b, c, d)
                    best = maximum(best, maximum(maximum(a, b), maximum(c, d)))
                moved += 4
                if moved == stride:
                    a, b, c, d, moved = shift(a, 1, -128), shift(b, 1, -128), shift(c, 1, -128), shift(d, 1, -128), 0
        scores[k] = largest(best) + 128
    return scores
