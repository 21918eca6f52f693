"""The best path of one encoded pair, and its posteriors under any gap scores."""

from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.kernels import pair
from bio_ctxscore.kernels.host import aligned
from bio_ctxscore.kernels.paths import paired_positions
from bio_ctxscore.scoring.sides import Covered, Side

MAX_POSTERIOR_CELLS = 50_000_000
_GRID = 16  # Sums of multiples of 1 / _GRID are exact in single precision.
_EXACT_IN_SINGLE = 2**24 / _GRID
_FORBIDDEN = -1e6


def to_grid(scores: Any) -> Any:
    return np.rint(scores * _GRID) / _GRID


def _on_grid(values: Floats) -> bool:
    return bool((to_grid(values) == values).all())


def check_posterior_size(n: int, m: int) -> None:
    if n * m > MAX_POSTERIOR_CELLS:
        raise InputError(
            f"posteriors of {n:,} by {m:,} residues are past the limit of {MAX_POSTERIOR_CELLS:,} pairs; "
            "cut the sequences to the region of interest"
        )


class Gaps:
    """Scalar gap scores (3, 2): open and extend, at the left end, inside and at the right end.

    A deletion is a gap in the query, and an insertion a gap in the target. Learned gaps add to these.
    """

    def __init__(self, deletion: Any, insertion: Any) -> None:
        self.deletion, self.insertion = np.array(deletion, float), np.array(insertion, float)
        both = np.array([self.deletion, self.insertion])
        self.on_grid = _on_grid(both)
        self.rewards_inner_gaps = bool((both[:, 1] > 0).any())
        self.largest = float(np.abs(both[np.isfinite(both)]).max(initial=0))
        self.target_rows = {kind: np.hstack([self.insertion, np.zeros((3, 2))], dtype=kind) for kind in "fd"}

    @classmethod
    def with_free_ends(cls, open_score: float | None, extend_score: float | None) -> Self:
        scores = [(0, 0), (open_score or 0, extend_score or 0), (0, 0)]
        return cls(scores, scores)


def _by_boundary(scalars: Floats, side: Side) -> Floats:
    """Return (length + 1, 4): a side's learned gap terms plus the scalar ones."""
    terms = np.zeros((len(side) + 1, 4)) if side.gaps is None else side.gaps.astype(float)
    terms[0, :2] += scalars[0]
    terms[1:-1, :2] += scalars[1]
    terms[-1, :2] += scalars[2]
    return terms


def pair_scores(target: Side, query: Side, in_target: Integers, in_query: Integers) -> Floats:
    """Return the scores of these positions, whose arrays are broadcast together."""
    if target.codes is None:
        return np.einsum("...k,...k->...", target.values[in_target], query.values[in_query])
    return query.values[in_query[..., None], target.codes[in_target]].sum(axis=-1)


class PathQuery:
    """An encoded query under fixed gap scores. Paths are (k, 2) corners, the target's coordinate first."""

    def __init__(self, side: Side, gaps: Gaps) -> None:
        if side.values is None:
            raise SettingError("an encoded query needs values")
        self.side, self.values, self.gaps, self.length = side, side.values, gaps, len(side)
        self._striped: dict[tuple[str, bool], tuple[Any, ...]] = {}

    @cached_property
    def _longest_single(self) -> float:
        """The longest target whose sums stay exact in single precision. Learned scores need no exactness."""
        if self.side.gaps is not None:
            return np.inf
        if not (self.gaps.on_grid and _on_grid(self.values)):
            return 0
        room = _EXACT_IN_SINGLE - self.length * (float(np.abs(self.values).max()) + self.gaps.largest)
        return room / max(self.gaps.largest, 1e-9)

    def _own_arguments(self, kind: str, dense: bool) -> tuple[Any, ...]:
        """Return the query's arguments to the kernels, for float kind 'f' or 'd'."""
        if (kind, dense) not in self._striped:
            m, terms = self.length, _by_boundary(self.gaps.deletion, self.side)
            table = pair.stripe(self.values, m, 1, 0 if dense else pair.NEVER, kind)
            if dense:
                table = aligned(np.vstack([table, pair.stripe(np.zeros((m, 1)), m, 1, pair.NEVER, kind)]))
            skips = None
            if self.side.gaps is not None:
                inner = np.pad(np.ones(m - 1), 1)
                skips = pair.stripe(np.column_stack([terms[:, 2:], inner]), m, 0, 0, kind)
            self._striped[kind, dense] = table, pair.stripe(terms[:, :2], m, 0, 0, kind), skips, m
        return self._striped[kind, dense]

    def _arguments(self, target: Side, kind: str = "") -> tuple[Any, ...]:
        self.side.check_fits(target)
        dense, n = target.codes is None, len(target)
        kind = kind or ("f" if dense or n < self._longest_single else "d")
        gaps = self.gaps.target_rows[kind] if target.gaps is None else _by_boundary(self.gaps.insertion, target)
        weights = np.ascontiguousarray(target.values, np.float32) if dense else None
        return *self._own_arguments(kind, dense), target.codes, weights, gaps.astype(kind, copy=False), n

    def score(self, target: Side, local: bool) -> float:
        return float(pair.best_score(*self._arguments(target), local))

    def path(self, target: Side, local: bool, kind: str = "") -> tuple[float, Integers]:
        """Return the best score and one path that has it, which is empty if nothing aligns."""
        score, corners = pair.best_path(*self._arguments(target, kind), local)
        return float(score), corners

    def further_path(self, target: Side, covered: Covered) -> tuple[float, Integers]:
        """The best local path that pairs no two `covered` positions. One more term of the score forbids those."""
        columns = self.values, _FORBIDDEN * covered.query, *[np.zeros(self.length)] * (target.codes is not None)
        query = PathQuery(Side(np.column_stack(columns), gaps=self.side.gaps), self.gaps)
        if target.codes is None:
            return query.path(Side(np.column_stack([target.values, covered.target]), gaps=target.gaps), True)
        codes = np.column_stack([target.codes, self.side.width + ~covered.target]).astype(np.uint32)
        return query.path(Side(codes=codes, gaps=target.gaps), True, "f")

    def rescore(self, target: Side, corners: Integers) -> float:
        """Return the score of any path."""
        total = float(pair_scores(target, self.side, *aligned_pairs(corners)).sum(dtype=float))
        terms = _by_boundary(self.gaps.insertion, target), _by_boundary(self.gaps.deletion, self.side)
        for start, stop in pairwise(corners.tolist()):
            for gapped in (side for side in (0, 1) if start[side] == stop[side]):
                at, first, last = start[gapped], start[1 - gapped], stop[1 - gapped]
                total += terms[gapped][at, 0] + (terms[gapped][at, 1] * (last - first - 1) if last > first + 1 else 0)
                if 0 < at < len(terms[gapped]) - 1:
                    total += terms[1 - gapped][first, 2] + terms[1 - gapped][first + 1 : last, 3].sum()
        return float(total)

    def match_scores(self, target: Side) -> Floats:
        """Return the score of every pair: (target length, query length)."""
        self.side.check_fits(target)
        columns = np.ascontiguousarray(self.values.T, float)
        if target.codes is None:
            return target.values @ columns
        first, *others = np.asarray(target.codes, np.intp).T
        return sum((columns[codes] for codes in others), columns[first])

    def posteriors(self, target: Side, local: bool, bits_per_unit: float) -> Floats:
        """Return the probability of every pair, (target length, query length), if paths weigh 2 ** bits."""
        check_posterior_size(len(target), self.length)
        deletion, insertion = self.gaps.deletion * bits_per_unit, self.gaps.insertion * bits_per_unit
        query = PathQuery(_scaled(self.side, bits_per_unit, bits_per_unit), Gaps(deletion, insertion))
        target = _scaled(target, 1, bits_per_unit)
        sums, total = pair.match_sums(*query._arguments(target, "d"), local)
        if local:
            peak = max(sums.max(), 0)
            total = peak + np.log2(np.exp2(sums - peak).sum() + np.exp2(-peak))  # The empty alignment weighs 1.
        elif total == -np.inf:
            return np.zeros_like(sums)
        mirror = PathQuery(query.side.reversed(), Gaps(deletion[::-1], insertion[::-1]))
        sums += pair.match_sums(*mirror._arguments(target.reversed(), "d"), local)[0][::-1, ::-1]
        sums -= query.match_scores(target)
        sums -= total
        return np.exp2(np.minimum(sums, 0, out=sums), out=sums)


def _scaled(side: Side, value_scale: float, gap_scale: float) -> Side:
    values = None if side.values is None else side.values.astype(float) * value_scale
    return Side(values, side.codes, None if side.gaps is None else side.gaps.astype(float) * gap_scale)


def most_accurate_path(
    posteriors: Floats, precision: float, local: bool, gaps: tuple[float, float] = (0, 0)
) -> Integers:
    """Return the path with the greatest sum of (posterior - precision) over its pairs, plus its inner `gaps`."""
    first = np.zeros(2, np.int64)
    if local:  # Only the box around the pairs that gain can hold the path.
        rows, columns = (np.flatnonzero(posteriors.max(axis=axis) > precision) for axis in (1, 0))
        if not len(rows):
            return np.zeros((0, 2), np.int64)
        first[:], posteriors = (rows[0], columns[0]), posteriors[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    query = PathQuery(Side(posteriors.T - precision), Gaps.with_free_ends(*gaps))
    target = Side(codes=np.arange(len(posteriors), dtype=np.uint32)[:, None])
    return first + tidy_path(query.path(target, local, posteriors.dtype.char)[1])


def aligned_pairs(corners: Integers) -> tuple[Integers, Integers]:
    """Return the target and query positions of a path's pairs."""
    in_target, in_query = paired_positions(np.ascontiguousarray(corners, np.int64))
    return in_target, in_query


def path_through(runs: list[Any], ends: tuple[list[int], list[int]] | None) -> Integers:
    """Join runs of pairs, each a start and a stop, by at most one deletion and then one insertion."""
    corners = [ends[0]] if ends else []
    for start, stop in [*runs, (ends[1], ends[1])] if ends else ():
        for corner in ([start[0], corners[-1][1]], start, stop):
            if corner != corners[-1]:
                corners.append(corner)
    return np.array(corners, np.int64).reshape(-1, 2)


def tidy_path(corners: Integers) -> Integers:
    points = corners.tolist()
    runs = [(a, b) for a, b in pairwise(points) if a[0] != b[0] and a[1] != b[1]]
    return path_through(runs, (points[0], points[-1]) if points else None)
