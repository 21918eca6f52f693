"""Targets interleaved for the byte scan."""

from typing import NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import Codes, Floats, Integers
from bio_ctxscore.kernels import scan
from bio_ctxscore.kernels.vector import TABLE_SIZE

_WORTHWHILE_LANES = scan.LANES // 6  # With fewer in use, the pair kernel is faster.


def byte_profile(steps: Floats) -> Integers:
    """Pad whole-number scores (length, letters) to the table that the scan takes."""
    profile = np.full((len(steps), TABLE_SIZE), -128, np.int8)
    profile[:, : steps.shape[1]] = steps
    return profile


class Lanes(NamedTuple):
    """Targets `order`, longest first, a batch of lanes at a time. Those far longer than the rest are left out."""

    packed: Codes
    starts: Integers
    order: Integers
    total: int

    @classmethod
    def pack(cls, codes: Codes, offsets: Integers) -> Self:
        lengths = np.diff(offsets)
        order = np.argsort(-lengths, kind="stable")
        while len(order) and lengths[order[: scan.LANES]].sum() < _WORTHWHILE_LANES * lengths[order[0]]:
            order = order[1:]
        longest = lengths[order[:: scan.LANES]]
        starts = np.append(0, np.cumsum(longest + -longest % scan.COLUMN_BLOCK))
        packed = np.full((starts[-1], scan.LANES), scan.PADDING, np.uint8)
        scan.interleave(codes, offsets, order, starts, packed)
        return cls(packed, starts, order, len(lengths))

    def scan(self, profile: Integers, open_cost: int, extend_cost: int) -> Floats:
        """Return each target's local score, or SATURATED where the pair kernel must supply it."""
        scores = np.full(self.total, scan.SATURATED, np.float32)
        scores[self.order] = scan.scan(profile, self.packed, self.starts, open_cost, extend_cost)[: len(self.order)]
        return scores
