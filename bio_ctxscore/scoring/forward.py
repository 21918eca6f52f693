"""Sums over the local alignments of one encoded query with encoded targets."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.errors import SettingError
from bio_ctxscore.kernels import forward as kernels
from bio_ctxscore.kernels.host import aligned
from bio_ctxscore.kernels.products import PANEL
from bio_ctxscore.scoring.sides import Covered, Side, Sides

_LN2 = math.log(2)
_NO_SUMS = np.empty((0, 0), np.float32)
_LOWEST_GAPS = np.array([kernels.LOWEST_OPEN, kernels.LOWEST_EXTEND] * 2, np.float32)
_NOT_COVERED = np.zeros(1, np.uint8)
_LARGEST_BYTE = 127


def match_to_match(open_bits: float, extend_bits: float) -> float:
    """Return the bits that each pair pays so that the steps after it, with any gaps, have probabilities summing to 1.

    One gap of any length weighs g = open / (1 - extend), and gaps on alternating sides 1 + 2g + 2g^2 + ...
    """
    if extend_bits >= 0 or (gap := 2**open_bits / (1 - 2**extend_bits)) >= 0.5:
        raise SettingError("these gaps are so cheap that chance alignments grow without end; lower the gap scores")
    return math.log2((1 - gap) / (1 + gap))


class ForwardQuery:
    """A query laid out for the Forward kernel. Results are natural logarithms.

    The sides' scores and gaps are in units of `bits_per_unit`. Scalar gaps are None if the sides carry learned ones.
    `offset` adds bits to every pair. `is_mirror` puts the padding before the query, where a reversed row has it.
    """

    def __init__(
        self, side: Side, bits_per_unit: float, open_score: float | None, extend_score: float | None, offset: float = 0,
        is_mirror: bool = False,
    ) -> None:  # fmt: skip
        if side.values is None:
            raise SettingError("an encoded query needs values")
        self.side, self.values, self.length = side, side.values, len(side)
        self.settings, self.bits_per_unit = (bits_per_unit, open_score, extend_score, offset), bits_per_unit
        self.width = self.length + -self.length % kernels.WIDTH_STEP
        stretch, positions = (
            self.width // kernels.LANES,
            np.arange(self.length) + is_mirror * (self.width - self.length),
        )
        self._places = (positions % stretch * kernels.LANES + positions // stretch).astype(np.uint32)
        self.offset, gaps = offset, np.ones((self.length, 4), np.float32)
        if open_score is not None and extend_score is not None:
            self.offset += match_to_match(open_score * bits_per_unit, extend_score * bits_per_unit)
            gaps[:] = [2 ** (open_score * bits_per_unit), 2 ** (extend_score * bits_per_unit)] * 2
        if side.gaps is not None:
            gaps *= self._gap_odds(side.gaps[1:])
        self._gaps = aligned(np.maximum(self._striped(gaps), _LOWEST_GAPS[:, None]))
        self._allowed = self._striped(np.ones((self.length, 2)))
        self._tables: dict[Any, tuple[Any, Any]] = {}

    def _striped(self, values: Any, dtype: Any = np.float32) -> Any:
        """Turn (length, k) into (k, width)."""
        padded = np.zeros((self.width, values.shape[1]), dtype)
        padded[self._places] = values
        return aligned(padded.T)

    def _gap_odds(self, gaps: Floats | None) -> Any:
        return None if gaps is None else np.exp2(self.bits_per_unit * gaps, dtype=np.float32)

    def _letter_table(self, lookups: int) -> tuple[Any, Any]:
        bits = (self.values * self.bits_per_unit + self.offset / lookups).astype(np.float32)
        return self._striped(np.exp2(np.minimum(bits, kernels.HIGHEST_MATCH))), _NO_SUMS

    def _vector_table(self, in_bytes: bool) -> tuple[Any, Any]:
        terms, values = np.full((self.length, 2), (self.bits_per_unit, self.offset), np.float32), self.values
        if in_bytes:
            scales = np.maximum(np.abs(values).max(axis=1), 1e-20) / _LARGEST_BYTE
            values = np.rint(values / scales[:, None])
            terms[:, 0] *= scales
            terms[:, 1] -= terms[:, 0] * kernels.BYTE_ZERO * values.sum(axis=1)
            values = values.astype(np.int8, order="C").view(np.int32)
        words = self._striped(values, np.int32 if in_bytes else np.float32)
        return aligned(words.reshape(len(words), -1, PANEL).swapaxes(0, 1)), self._striped(terms)

    def _arguments(self, target: Side | Sides, allowed: Any) -> tuple[Any, ...]:
        codes, vectors = target.codes, target.values
        form: Any = codes.shape[1] if codes is not None else vectors.dtype
        if form not in self._tables:
            self._tables[form] = self._letter_table(form) if vectors is None else self._vector_table(form == np.int8)
        if vectors is not None:
            vectors = vectors.view(np.int32) if form == np.int8 else vectors.astype(np.float32, copy=False)
        return *self._tables[form], allowed, self._gaps, codes, vectors, self._gap_odds(target.position_gaps)

    def scores(self, targets: Sides, chosen: Integers) -> Floats:
        """Return ln(sum of the alignments' odds) for the chosen targets."""
        self.side.check_fits(targets)
        if targets.gaps is not None:  # Their odds are worked out first, which is for the chosen ones alone.
            return np.array([self.score(targets.side(k)) for k in chosen.tolist()])
        bounds = targets.offsets[chosen], targets.offsets[chosen + 1]
        return _LN2 * kernels.forward_each(*self._arguments(targets, self._allowed), _NOT_COVERED, *bounds)

    def _forward(self, target: Side, covered: Covered | None, sums: Any = _NO_SUMS, with_match: bool = False) -> float:
        self.side.check_fits(target)
        allowed, flags = self._allowed, _NOT_COVERED
        if covered is not None:
            allowed, flags = allowed.copy(), np.ascontiguousarray(covered.target).view(np.uint8)
            allowed[1, self._places] = ~covered.query
        return kernels.forward(*self._arguments(target, allowed), flags, len(target), sums, with_match)

    def score(self, target: Side, covered: Covered | None = None) -> float:
        """The same for one target, without the pairs whose two positions are both `covered`."""
        return _LN2 * self._forward(target, covered)

    @cached_property
    def _mirror(self) -> ForwardQuery:
        return ForwardQuery(self.side.reversed(), *self.settings, is_mirror=True)

    def posteriors(self, target: Side, covered: Covered | None = None) -> Floats:
        """Return the probability of every pair, (target length, query length), given that something aligns."""
        forwards, backwards = (np.empty((len(target), self.width), np.float32) for _ in range(2))
        total = self._forward(target, covered, forwards, True)
        mirrored = covered and Covered(covered.target[::-1], covered.query[::-1])
        self._mirror._forward(target.reversed(), mirrored, backwards)
        kernels.join_sums(forwards, backwards, self._places, total)
        return forwards.ravel()[: len(target) * self.length].reshape(-1, self.length)
