"""Cheap best-path scans in bytes, which only select the targets that Forward scores."""

import math
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from bio_ctxscore.alphabet import BACKGROUND, Codes, Floats, Integers
from bio_ctxscore.kernels import scan, ungapped
from bio_ctxscore.kernels.vector import TABLE_SIZE
from bio_ctxscore.scoring.pssm import against_own_composition

_UNITS_A_BIT = 4
PSSM_GAPS = -5.0, -0.5  # Bits.
_DECOY_COUNT, _DECOY_LENGTH = 256, 128
_WORTHWHILE_SHARE = 1 / 6  # With fewer lanes in use, Forward is faster than the scan.
_IDLE_SHARE = 0.5  # A filter that passes more is left out.


class PassRates(NamedTuple):
    """The share of random targets that each scan of the PSSM lets through."""

    ungapped: float = 1
    gapped: float = 1

    @classmethod
    def needed_for(cls, evalue: float, size: float, least: float = 0) -> "PassRates":
        """Hits of P-value p have PSSM scores that a share of about p ** 0.43 of random targets reach.

        Hits past E = 0.01 are kept less surely, but a scan always passes many times the share that is reported.
        """
        gapped = max(5 * (min(evalue, 0.01) / size) ** 0.43, 30 * evalue / size, least)
        return cls(*(rate if rate < _IDLE_SHARE else 1 for rate in (12 * gapped, gapped)))


class LetterScan:
    """Scores (length, letters) and gap scores in bits, rounded to bytes."""

    def __init__(self, bits: Floats, open_bits: float, extend_bits: float) -> None:
        self.table = np.full((len(bits), TABLE_SIZE), -128, np.int8)
        self.table[:, : bits.shape[1]] = np.rint(bits * _UNITS_A_BIT).clip(-127, 127)
        extend_cost = round(min(-extend_bits * _UNITS_A_BIT, 127))
        self.gap_costs = max(round(min(-open_bits * _UNITS_A_BIT, 127)), extend_cost), extend_cost

    @cached_property
    def _diagonals(self) -> Integers:
        return ungapped.spread(self.table)

    def ungapped_bits(self, codes: Codes, offsets: Integers) -> Floats:
        return ungapped.ungapped_scores(self._diagonals, codes, offsets) / _UNITS_A_BIT

    def gapped_bits(self, codes: Codes, offsets: Integers, members: Integers) -> Floats:
        """Return the members' Smith-Waterman scores: infinite where a byte overflows, or where lanes would idle."""
        lengths = offsets[members + 1] - offsets[members]
        order = np.argsort(-lengths, kind="stable")
        while (
            len(order) and lengths[order[: scan.LANES]].sum() < int(_WORTHWHILE_SHARE * scan.LANES) * lengths[order[0]]
        ):
            order = order[1:]
        longest = lengths[order[:: scan.LANES]]
        starts = np.append(0, np.cumsum(longest + -longest % scan.COLUMN_BLOCK))
        packed, bits = np.full((starts[-1], scan.LANES), scan.PADDING, np.uint8), np.full(len(members), np.inf)
        scan.interleave(codes, offsets, members[order], starts, packed)
        found = scan.scan(self.table, packed, starts, *self.gap_costs)[: len(order)]
        bits[order] = np.where(found < scan.SATURATED, found / _UNITS_A_BIT, np.inf)
        return bits


@cache
def _decoys() -> tuple[Codes, Integers]:
    # RandomState, because numpy promises that its stream never changes.
    codes = np.random.RandomState(0).choice(20, _DECOY_COUNT * _DECOY_LENGTH, p=BACKGROUND).astype(np.uint8)
    return codes, np.arange(_DECOY_COUNT + 1) * _DECOY_LENGTH


def _threshold(chance: Floats, rate: float) -> tuple[float, float]:
    """Return (a, b), such that this share of random targets of length n score over a + b ln n. By Gumbel's moments."""
    scale = (
        max(float((chance := np.minimum(chance, scan.SATURATED / _UNITS_A_BIT)).std()), 0.5) * math.sqrt(6) / math.pi
    )
    return float(chance.mean()) - scale * (np.euler_gamma + math.log(rate * _DECOY_LENGTH)), scale


class PssmFilter:
    """A query's PSSM in half-bits, scanned without gaps and then with them."""

    def __init__(self, pssm: Floats, rates: PassRates) -> None:
        self.scan, (codes, offsets) = LetterScan(against_own_composition(pssm / 2), *PSSM_GAPS), _decoys()
        self.gapped = _threshold(self.scan.gapped_bits(codes, offsets, np.arange(_DECOY_COUNT)), rates.gapped)
        self.ungapped = (
            _threshold(self.scan.ungapped_bits(codes, offsets), rates.ungapped) if rates.ungapped < 1 else None
        )

    def passing(self, codes: Codes, offsets: Integers) -> Integers:
        members, logs = np.arange(len(offsets) - 1), np.log(np.diff(offsets))
        if self.ungapped is not None:
            lowest = np.minimum(self.ungapped[0] + self.ungapped[1] * logs, scan.SATURATED / _UNITS_A_BIT)
            members = members[self.scan.ungapped_bits(codes, offsets) >= lowest]
        return members[
            self.scan.gapped_bits(codes, offsets, members) >= self.gapped[0] + self.gapped[1] * logs[members]
        ]
