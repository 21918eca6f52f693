"""Cheap best-path scans in bytes, which only select the targets that Forward scores."""

import math
from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import LETTERS, Codes, Floats, Integers, encode
from bio_ctxscore.kernels import scan, ungapped
from bio_ctxscore.kernels.host import aligned
from bio_ctxscore.kernels.vector import TABLE_SIZE
from bio_ctxscore.scoring.chance import decoys
from bio_ctxscore.scoring.pssm import against_own_composition
from bio_ctxscore.scoring.sides import LARGEST_BYTE, Channel, Side, Sides

_UNITS_A_BIT = 4
PSSM_GAPS = -5.0, -0.5  # Bits.
_DECOY_COUNT, _DECOY_LENGTH = 192, 120
_DECOYS_A_MODEL, _MODEL_SCALE = 24, 1.6  # They give a Gumbel distribution's mean, but are too few for its scale.
_WORTHWHILE_SHARE = 1 / 6  # With fewer lanes in use, Forward is faster than the scan.
_IDLE_SHARE = 0.5  # A filter that passes more is left out.


class PassRates(NamedTuple):
    """The share of unrelated real targets that each scan of a PSSM lets through."""

    ungapped: float = 1
    gapped: float = 1

    @classmethod
    def needed_for(cls, evalue: float, size: float, least: float = 0) -> PassRates:
        """Hits of P-value p have PSSM scores that a share of about 20 p ** 0.43 of unrelated targets reach.

        Hits past E = 0.01 are kept less surely, but a scan always passes many times the share that is reported.
        """
        gapped = max(20 * (min(evalue, 0.01) / size) ** 0.43, 30 * evalue / size, least)
        return cls(*(rate if rate < _IDLE_SHARE else 1 for rate in (8 * gapped, gapped)))


def _packed(rows: Any, offsets: Integers, order: Integers, padding: Any) -> tuple[Any, Integers]:
    """Return the targets' codes or scores a lane each, and where each batch starts. `order` has the longest first."""
    longest = (offsets[order + 1] - offsets[order])[:: scan.LANES]
    starts = np.append(0, np.cumsum(longest + -longest % scan.COLUMN_BLOCK))
    packed = np.full((starts[-1], *[TABLE_SIZE] * (rows.ndim - 1), scan.LANES), padding, rows.dtype)
    scan.interleave(rows, offsets, order, starts, packed)
    return packed, starts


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
        (packed, starts), bits = _packed(codes, offsets, members[order], scan.PADDING), np.full(len(members), np.inf)
        found = scan.scan(self.table, packed, starts, *self.gap_costs)[: len(order)]
        bits[order] = np.where(found < scan.SATURATED, found / _UNITS_A_BIT, np.inf)
        return bits


@cache
def _decoys() -> tuple[Codes, Integers]:
    """Pieces of real proteins, which reach higher scores than random ones do."""
    codes = encode("".join(record.letters for record in decoys("sequence")))[: _DECOY_COUNT * _DECOY_LENGTH]
    return codes, np.arange(_DECOY_COUNT + 1) * _DECOY_LENGTH


def _threshold(chance: Floats, rate: float) -> tuple[float, float]:
    """Return (a, b), such that this share of unrelated targets of length n score over a + b ln n.

    The Gumbel distribution is fitted to the median and the top decile, because a decoy may be a relative.
    """
    median, decile = np.quantile(np.minimum(chance, scan.SATURATED / _UNITS_A_BIT), (0.5, 0.9)).tolist()
    scale = min(max((decile - median) / math.log(math.log(0.5) / math.log(0.9)), 1.2), 2.0)
    return median - scale * math.log(-math.log1p(-rate) / math.log(2) * _DECOY_LENGTH), scale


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


def _byte_pssms(channel: Channel, records: Sequence[Any]) -> list[Side]:
    tables = (_UNITS_A_BIT * against_own_composition(pssm.values / 2) for pssm in channel.pssms(records))
    padding = (0, 0), (0, -len(LETTERS) % 4)
    return [Side(np.pad(np.rint(each).clip(-LARGEST_BYTE, LARGEST_BYTE), padding).astype(np.int8)) for each in tables]


def model_filter_channels(channels: Sequence[Channel]) -> list[Channel]:
    """Models' own PSSMs, as channels so that they are stored and encoded on demand as any other side is."""
    encoders = ((each.name, partial(_byte_pssms, each)) for each in channels if each.encode_pssms)
    return [Channel(f"{name} filter", encode, encode) for name, encode in encoders]


class ModelFilter:
    """Many models' PSSMs, scanned with gaps against a query's residues, as hmmscan does."""

    def __init__(self, pssms: Sides, places: Integers) -> None:
        self.order = np.argsort(pssms.offsets[places] - pssms.offsets[places + 1], kind="stable")
        packed, self.starts = _packed(pssms.values, pssms.offsets, places[self.order], -128)
        self.packed, pieces = aligned(packed), _decoys()[0].reshape(_DECOY_COUNT, -1)
        self.medians = np.median([self._bits(piece) for piece in pieces[:: _DECOY_COUNT // _DECOYS_A_MODEL]], axis=0)

    def _bits(self, codes: Codes) -> Floats:
        costs = (round(-_UNITS_A_BIT * bits) for bits in PSSM_GAPS)
        return scan.scan(codes, self.packed, self.starts, *costs)[: len(self.order)] / _UNITS_A_BIT

    def passing(self, letters: str, rate: float) -> Integers:
        margin = _MODEL_SCALE * math.log(math.log(2) * len(letters) / (-math.log1p(-rate) * _DECOY_LENGTH))
        lowest = np.minimum(self.medians + margin, scan.SATURATED / _UNITS_A_BIT)
        return np.sort(self.order[self._bits(encode(letters)) >= lowest])
