"""What a scorer is: its channels, and the encoded sides that those hand to the kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from bio_ctxscore.alphabet import LETTERS, Floats, Integers, encode, offsets_of
from bio_ctxscore.errors import SettingError

if TYPE_CHECKING:
    from bio_ctxscore.scoring.calibration import Calibration
    from bio_ctxscore.scoring.queries import Query

LARGEST_BYTE = 63
LEARNED_GAPS = "this scorer has gap scores of its own for each position, as global threading does; leave them unset"
_GAP_TOLERANCE = 0.25  # Bits. Gaps that are this much cheaper leave a calibration as it is.
_RELATIVES_UNPAIRED_BITS, _RELATIVES_EXTENSION_SHARE = -0.15, 0.6


@dataclass(frozen=True, eq=False)
class Side:
    """One side of a comparison in one channel, with a row for each position.

    A query has `values` (length, width). A target has either `codes` (length, k), and a match scores the sum of the
    query's values at those codes, or `values` (length, width), and a match scores the dot product. A target's values
    may be int8 within +-LARGEST_BYTE, in a width divisible by 4, which is faster and a quarter of the size.

    The query, or both sides, may have `gaps` (length + 1, 4), which add to the channel's. Row i holds the open and
    extend scores of a gap before position i, and what position i adds when it opens or extends a gap in the other side.
    """

    values: Any = None
    codes: Any = None
    gaps: Floats | None = None

    def __len__(self) -> int:
        return len(self.codes if self.values is None else self.values)

    def __getitem__(self, rows: slice) -> Side:
        values, codes = (None if array is None else array[rows] for array in (self.values, self.codes))
        return Side(values, codes, None if self.gaps is None else self.gaps[rows.start : rows.stop + 1])

    @cached_property
    def width(self) -> int:
        """The number of components, or of the query's columns that the codes need."""
        return int(self.codes.max()) + 1 if self.values is None else self.values.shape[1]

    @property
    def position_gaps(self) -> Floats | None:
        """(length, 4): the terms of a gap after each position, then its own."""
        return None if self.gaps is None else np.hstack([self.gaps[1:, :2], self.gaps[:-1, 2:]])

    def checked(self, length: int) -> Side:
        """Return the side in the kernels' types. They check no bounds, so this refuses what would pass those."""
        arrays = [np.asarray(array) for array in (self.values, self.codes) if array is not None]
        if len(arrays) != 1 or (array := arrays[0]).ndim != 2 or len(array) != length or not array.size:
            raise SettingError("an encoded side needs either values or codes, with one row for each letter")
        if self.gaps is not None and (self.gaps.shape != (length + 1, 4) or not np.isfinite(self.gaps).all()):
            raise SettingError("an encoded side's gaps must be finite, with shape (length + 1, 4)")
        if self.codes is not None:
            return Side(
                None, np.ascontiguousarray(array, np.uint8 if array.dtype == np.uint8 else np.uint32), self.gaps
            )
        if array.dtype == np.int8 and (array.shape[1] % 4 or max(-int(array.min()), array.max()) > LARGEST_BYTE):
            raise SettingError(f"int8 values must lie within +-{LARGEST_BYTE}, in a width that is divisible by 4")
        if array.dtype != np.int8 and not np.isfinite(array).all():
            raise SettingError("an encoded side's values must be finite")
        return Side(np.ascontiguousarray(array), None, self.gaps)

    def check_fits(self, target: Side | Sides) -> None:
        fits = target.width <= self.width if target.values is None else target.width == self.width
        if not fits or (self.gaps is None and target.gaps is not None):
            raise SettingError("the scorer encoded a query and a target that do not fit each other")

    def reversed(self) -> Side:
        """The side read backwards, such that every path keeps its score."""
        gaps = None
        if self.gaps is not None:
            # Backwards, a gap opens at its last residue. Each extension then moves the opening term on by one.
            skip_open, skip_extend = self.gaps[:-1, 2], self.gaps[:-1, 3]
            moved = skip_open + np.append(skip_extend[1:] - skip_open[1:], 0)
            gaps = np.column_stack([self.gaps[::-1, :2], np.append(skip_open[::-1], 0), np.append(moved[::-1], 0)])
        values, codes = (None if array is None else array[::-1].copy() for array in (self.values, self.codes))
        return Side(values, codes, gaps)


class Sides(NamedTuple):
    """Targets end to end: target k has the rows offsets[k]:offsets[k + 1]. `gaps` are their `position_gaps`."""

    values: Any
    codes: Any
    gaps: Any
    offsets: Integers
    width: int

    @classmethod
    def of(cls, sides: Sequence[Side]) -> Self:
        columns = zip(*((side.values, side.codes, side.position_gaps) for side in sides), strict=True)
        values, codes, gaps = (None if parts[0] is None else np.concatenate(parts) for parts in columns)
        values = values if values is None or values.dtype == np.int8 else values.astype(np.float32, copy=False)
        gaps = None if gaps is None else gaps.astype(np.float32, copy=False)
        return cls(values, codes, gaps, offsets_of(sides), max(side.width for side in sides))

    @classmethod
    def of_residues(cls, codes: Integers, offsets: Integers) -> Self:
        return cls(None, codes[:, None], None, offsets, len(LETTERS))

    @property
    def position_gaps(self) -> Floats | None:
        return self.gaps

    def side(self, k: int) -> Side:
        """One target. It lacks the gaps before its first position, which no local alignment has."""
        rows = slice(self.offsets[k], self.offsets[k + 1])
        values, codes, gaps = (None if array is None else array[rows] for array in self[:3])
        if gaps is not None:
            gaps = np.hstack([np.pad(gaps[:, :2], ((1, 0), (0, 0))), np.pad(gaps[:, 2:], ((0, 1), (0, 0)))])
        return Side(values, codes, gaps)


class Covered(NamedTuple):
    """The positions within a pair's domains so far. A further domain pairs no two of them."""

    target: NDArray[np.bool_]
    query: NDArray[np.bool_]


Kind = Literal["sequence", "model", "structure"]
Encode = Callable[[Sequence[Any]], Sequence[Side]]


class Comparison(NamedTuple):
    """What each side is, and what the scores are for. An alignment or an HMM is a 'model'."""

    query: Kind = "sequence"
    target: Kind = "sequence"
    purpose: Literal["global", "local", "search"] = "search"


@dataclass(frozen=True, eq=False)
class Channel:
    """One way to score the positions of a pair.

    - `encode_queries` and `encode_targets` take records, alignments, profiles or templates, which all have an `id`
      and `letters`, and give a `Side` for each. Without `encode_targets`, a target is its codes in LETTERS.
    - Scores are in units of `bits_per_unit`. The gap scores are None if the sides carry learned ones.
    - `prior` is the channel's share of the false hits, or 0 if it only aligns. `unpaired_bits` is added to the
      Forward score for each position of the shorter side that an alignment leaves out.
    - `null` names the null correction: the aligned region's 'composition', or its score in 'reverse'.
    - With a `precision`, an alignment has the most expected correct pairs, and a local one keeps those pairs whose
      posterior is over that share of the highest. Without, it is the best path. A channel that only weighs
      evidence is `aligned_by` another.
    - `calibration` turns scores into P-values. Without one, it is simulated when first needed.
    - `encode_pssms` gives queries a row of scores for LETTERS, in half-bits, for a search's filters to scan.
    - `recurrence` replaces the three-state one, and `max_domains` limits a pair's domains.
    """

    name: str
    encode_queries: Encode
    encode_targets: Encode | None = None
    bits_per_unit: float = 0.5
    open_gap_score: float | None = -12.0
    extend_gap_score: float | None = -1.0
    prior: float = 1.0
    unpaired_bits: float = 0.0
    null: Literal["composition", "reverse"] | None = "reverse"
    precision: float | None = None
    aligned_by: str | None = None
    calibration: Calibration | None = None
    encode_pssms: Encode | None = None
    recurrence: Callable[[Channel, Side], Query] | None = None
    max_domains: int | None = None

    def with_gaps(self, open_score: float | None, extend_score: float | None) -> Self:
        """None leaves a score as it is."""
        if self.unpaired_bits:  # It tests for a near copy, whatever the gaps.
            return self
        if self.open_gap_score is None:
            raise SettingError(LEARNED_GAPS)
        scores = {"open_gap_score": open_score, "extend_gap_score": extend_score}
        given: dict[str, Any] = {name: score for name, score in scores.items() if score is not None}
        gain = self.bits_per_unit * max(score - getattr(self, name) for name, score in given.items())
        return replace(self, **given, calibration=self.calibration if gain <= _GAP_TOLERANCE else None)

    def for_relatives(self) -> Self:
        """Known relatives align further, and across longer gaps, than a search may assume."""
        extension = self.extend_gap_score and _RELATIVES_EXTENSION_SHARE * self.extend_gap_score
        return replace(self, unpaired_bits=_RELATIVES_UNPAIRED_BITS, extend_gap_score=extension)

    def queries(self, records: Sequence[Any]) -> list[Side]:
        return _checked(self.encode_queries(records), records)

    def targets(self, records: Sequence[Any]) -> list[Side]:
        if self.encode_targets is None:
            return [Side(codes=encode(record.letters)[:, None]) for record in records]
        return _checked(self.encode_targets(records), records)

    def pssms(self, records: Sequence[Any]) -> list[Side]:
        sides = _checked(self.encode_pssms(records) if self.encode_pssms else [], records)
        if any(side.values is None or side.width != len(LETTERS) for side in sides):
            raise SettingError(f"a PSSM needs a score for each of {LETTERS}")
        return sides


def _checked(sides: Sequence[Side], records: Sequence[Any]) -> list[Side]:
    if len(sides) != len(records):
        raise SettingError(f"the scorer encoded {len(sides)} sides for {len(records)} records")
    return [side.checked(len(record.letters)) for side, record in zip(sides, records, strict=True)]


class Scorer(Protocol):
    """Says how a pair is scored. The aligner, the search and the index use nothing else of it."""

    def channels(self, comparison: Comparison, /) -> Sequence[Channel]:
        """Return the channels, the cheapest first, or raise `SettingError` for a comparison that it cannot make."""
        ...
