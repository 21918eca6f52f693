"""Targets interleaved for the two scans."""

from typing import NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import Codes, Floats, Integers
from bio_ctxscore.kernels import dot_scan, scan
from bio_ctxscore.kernels.host import aligned
from bio_ctxscore.kernels.vector import TABLE_SIZE

_WORTHWHILE_SHARE = 1 / 6  # With fewer lanes in use, the pair kernel is faster.


def byte_profile(steps: Floats) -> Integers:
    """Pad whole-number scores (length, letters) to the table that the scan takes."""
    profile = np.full((len(steps), TABLE_SIZE), -128, np.int8)
    profile[:, : steps.shape[1]] = steps
    return profile


def _batches(lengths: Integers, lanes: int) -> tuple[Integers, Integers]:
    """Return each batch's first column, and the targets, longest first. Those far longer than the rest are left out."""
    order = np.argsort(-lengths, kind="stable")
    while len(order) and lengths[order[:lanes]].sum() < int(_WORTHWHILE_SHARE * lanes) * lengths[order[0]]:
        order = order[1:]
    longest = lengths[order[::lanes]]
    return np.append(0, np.cumsum(longest + -longest % scan.COLUMN_BLOCK)), order


def _by_target(found: Floats, order: Integers, total: int, unknown: int) -> Floats:
    scores = np.full(total, unknown, np.float32)
    scores[order] = found[: len(order)]
    return scores


class Lanes(NamedTuple):
    """The residue codes of the targets `order`, a batch of lanes at a time."""

    packed: Codes
    starts: Integers
    order: Integers
    total: int

    @classmethod
    def pack(cls, codes: Codes, offsets: Integers, members: Integers | None = None) -> Self:
        """Pack all targets, or only the `members`."""
        members = np.arange(len(offsets) - 1) if members is None else members
        starts, order = _batches(offsets[members + 1] - offsets[members], scan.LANES)
        packed = np.full((starts[-1], scan.LANES), scan.PADDING, np.uint8)
        scan.interleave(codes, offsets, members[order], starts, packed)
        return cls(packed, starts, order, len(members))

    def scan(self, profile: Integers, open_cost: int, extend_cost: int) -> Floats:
        """Return each target's local score, or SATURATED where the pair kernel must supply it."""
        found = scan.scan(profile, self.packed, self.starts, open_cost, extend_cost)
        return _by_target(found, self.order, self.total, scan.SATURATED)


class VectorLanes(NamedTuple):
    """The same for the first `width` components of byte vectors."""

    packed: Integers
    starts: Integers
    order: Integers
    total: int

    @classmethod
    def pack(cls, vectors: Integers, offsets: Integers, members: Integers, width: int) -> Self:
        starts, order = _batches(offsets[members + 1] - offsets[members], dot_scan.LANES)
        packed = aligned(np.broadcast_to(np.int8(dot_scan.ZERO), (starts[-1], width // 2, dot_scan.LANES, 2)))
        dot_scan.interleave(vectors, offsets, members[order], starts, packed)
        return cls(packed, starts, order, len(members))

    def scan(self, steps: Integers, open_cost: int, extend_cost: int) -> Floats:
        pairs = self.packed.shape[1]
        rows = np.zeros((len(steps) + len(steps) % 2, 2 * pairs), np.int8)
        rows[: len(steps)] = steps[:, : 2 * pairs]
        query = np.repeat(rows.view(np.int16), 2, axis=1).view(np.int32)
        corrections = (rows.sum(axis=1) * -dot_scan.ZERO).astype(np.int16)
        found = dot_scan.scan(query, corrections, self.packed, self.starts, open_cost, extend_cost, (0,) * pairs)
        return _by_target(found, self.order, self.total, dot_scan.SATURATED)
