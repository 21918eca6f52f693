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
_NO_GAP_TERMS = np.ones((1, 4), np.float32)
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
    `offset` adds bits to every pair.
    """

    def __init__(
        self, side: Side, bits_per_unit: float, open_score: float | None, extend_score: float | None, offset: float = 0
    ) -> None:
        if side.values is None:
            raise SettingError("an encoded query needs values")
        self.side, self.values, self.length = side, side.values, len(side)
        self.settings, self.bits_per_unit = (bits_per_unit, open_score, extend_score, offset), bits_per_unit
        self.width = self.length + -self.length % kernels.WIDTH_STEP
        self.offset, scalars = offset, np.ones(4, np.float32)
        if open_score is not None and extend_score is not None:
            self.offset += match_to_match(open_score * bits_per_unit, extend_score * bits_per_unit)
            scalars[:] = [2 ** (open_score * bits_per_unit), 2 ** (extend_score * bits_per_unit)] * 2
        self._gaps, self._allowed = self._rows(4), self._rows(2)
        self._gaps[:, : self.length] = (self._gap_odds(side.position_gaps) * scalars).T
        self._allowed[:, : self.length] = 1
        self._tables: dict[Any, tuple[Any, Any]] = {}

    def _rows(self, count: int) -> Any:
        return aligned(np.zeros((count, self.width), np.float32))

    def _gap_odds(self, gaps: Floats | None) -> Any:
        return _NO_GAP_TERMS if gaps is None else np.exp2(self.bits_per_unit * gaps, dtype=np.float32)

    def _letter_table(self, lookups: int) -> tuple[Any, Any]:
        table, bits = self._rows(self.values.shape[1]), self.values.T * self.bits_per_unit + self.offset / lookups
        table[:, : self.length] = np.exp2(np.minimum(bits, kernels.HIGHEST_MATCH))
        return table, _NO_SUMS

    def _vector_table(self, in_bytes: bool) -> tuple[Any, Any]:
        terms, values = self._rows(2), self.values
        terms[0], terms[1] = self.bits_per_unit, self.offset
        padded = np.zeros((self.width, values.shape[1]), np.int8 if in_bytes else np.float32)
        if in_bytes:
            scales = np.maximum(np.abs(values).max(axis=1), 1e-20) / _LARGEST_BYTE
            values = np.rint(values / scales[:, None])
            terms[0, : self.length] *= scales
            terms[1, : self.length] -= terms[0, : self.length] * kernels.BYTE_ZERO * values.sum(axis=1)
        padded[: self.length] = values
        words = padded.view(np.int32) if in_bytes else padded
        return aligned(words.reshape(-1, PANEL, words.shape[1]).swapaxes(1, 2)), terms

    def _arguments(self, target: Side | Sides, allowed: Any) -> tuple[Any, ...]:
        codes, vectors = target.codes, target.values
        form: Any = codes.shape[1] if codes is not None else vectors.dtype
        if form not in self._tables:
            self._tables[form] = self._letter_table(form) if vectors is None else self._vector_table(form == np.int8)
        if vectors is not None:
            vectors = vectors.view(np.int32) if form == np.int8 else vectors.astype(np.float32, copy=False)
        return (
            *self._tables[form],
            allowed,
            self._gaps,
            self.length,
            codes,
            vectors,
            self._gap_odds(target.position_gaps),
        )

    def scores(self, targets: Sides, chosen: Integers) -> Floats:
        """Return ln(sum of the alignments' odds) for the chosen targets."""
        self.side.check_fits(targets)
        bounds = targets.offsets[chosen], targets.offsets[chosen + 1]
        return _LN2 * kernels.forward_each(*self._arguments(targets, self._allowed), _NOT_COVERED, *bounds)

    def _forward(self, target: Side, covered: Covered | None, sums: Any = _NO_SUMS, with_match: bool = False) -> float:
        self.side.check_fits(target)
        allowed, flags = self._allowed, _NOT_COVERED
        if covered is not None:
            allowed, flags = allowed.copy(), np.ascontiguousarray(covered.target).view(np.uint8)
            allowed[1, : self.length] = ~covered.query
        return kernels.forward(*self._arguments(target, allowed), flags, len(target), sums, with_match)

    def score(self, target: Side, covered: Covered | None = None) -> float:
        """The same for one target, without the pairs whose two positions are both `covered`."""
        return _LN2 * self._forward(target, covered)

    @cached_property
    def _mirror(self) -> "ForwardQuery":
        return ForwardQuery(self.side.reversed(), *self.settings)

    def posteriors(self, target: Side, covered: Covered | None = None) -> Floats:
        """Return the probability of every pair, (target length, query length), given that something aligns."""
        forwards, backwards = (np.empty((len(target) + spare, self.width), np.float32) for spare in (0, 1))
        total = self._forward(target, covered, forwards, True)
        mirrored = covered and Covered(covered.target[::-1], covered.query[::-1])
        self._mirror._forward(target.reversed(), mirrored, backwards[1:])
        kernels.join_sums(forwards, backwards, self.length, total)
        return forwards[:, : self.length]
