"""What a scorer is, and the prepared sides that it hands to the kernels."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from bio_ctxscore.alphabet import LETTERS, Floats, Integers
from bio_ctxscore.errors import SettingError

STEPS_PER_UNIT = 16  # Sums of such scores are exact in single precision.


def to_grid(scores: Any) -> Any:
    return np.rint(scores * STEPS_PER_UNIT) / STEPS_PER_UNIT


@dataclass(frozen=True, eq=False)
class Side:
    """One side of a comparison, prepared once.

    A query has `values` (length, width). A target has either `codes` (length, k), and a match scores the sum
    of the query's values at those codes, or `values` (length, width), and a match scores the dot product.

    With learned gaps both sides have `gaps` (length + 1, 4). Row i holds the open and extend scores of a gap
    before residue i, and what residue i adds when it opens or extends a gap inside the other side.
    """

    letters: str
    values: Floats | None = None
    codes: Integers | None = None
    gaps: Floats | None = None

    def __post_init__(self) -> None:
        # The kernels check no bounds.
        arrays = [array for array in (self.values, self.codes) if array is not None]
        if len(arrays) != 1 or arrays[0].ndim != 2 or len(arrays[0]) != len(self.letters) or not arrays[0].size:
            raise SettingError("a prepared side needs either values or codes, with one row for each letter")
        if self.values is not None and not np.isfinite(self.values).all():
            raise SettingError("a prepared side's values must be finite")
        if self.gaps is not None and (
            self.gaps.shape != (len(self.letters) + 1, 4) or not np.isfinite(self.gaps).all()
        ):
            raise SettingError("a prepared side's gaps must be finite, with shape (length + 1, 4)")

    @property
    def is_plain_query(self) -> bool:
        """Whether this could be a row of scores for each of LETTERS, with scalar gaps."""
        return self.values is not None and self.values.shape[1] == len(LETTERS) and self.gaps is None


class Scorer(Protocol):
    """Prepares each side of a comparison. Gap scores are None if the sides carry learned ones.

    A side is given as a record, alignment, profile or template, each of which has an `id` and `letters`.
    """

    @property
    def bits_per_unit(self) -> float: ...

    @property
    def open_gap_score(self) -> float | None: ...

    @property
    def extend_gap_score(self) -> float | None: ...

    def prepare_query(self, query: Any, /) -> Side: ...

    def prepare_target(self, target: Any, /) -> Side: ...


def for_query(scorer: Scorer, query: Any) -> Scorer:
    """A scorer that suits some queries only has a `for_query` that names another for the rest."""
    return scorer.for_query(query) if hasattr(scorer, "for_query") else scorer


def for_local_mode(scorer: Scorer) -> Scorer:
    """A scorer whose scores suit global alignment only names another as its `local`."""
    return getattr(scorer, "local", scorer)
