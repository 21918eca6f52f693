"""Comparing one prepared query with one prepared target."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers, offsets_of
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.kernels import batch, pair
from bio_ctxscore.kernels.host import aligned
from bio_ctxscore.scoring.sides import STEPS_PER_UNIT, Side

MAX_POSTERIOR_CELLS = 50_000_000
_EXACT_IN_SINGLE = 2**24 / STEPS_PER_UNIT


def _on_grid(values: Floats) -> bool:
    return bool((np.rint(values * STEPS_PER_UNIT) == values * STEPS_PER_UNIT).all())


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
    terms = np.zeros((len(side.letters) + 1, 4)) if side.gaps is None else side.gaps.astype(float)
    terms[:, :2] += np.repeat(scalars, [1, len(side.letters) - 1, 1], axis=0)
    return terms


class Target:
    """A prepared target in the arrays that the kernels take."""

    def __init__(self, side: Side) -> None:
        self.side, self.length = side, len(side.letters)
        self.rows = self.weights = None
        if side.codes is not None:
            self.rows = np.ascontiguousarray(side.codes, np.uint8 if side.codes.dtype == np.uint8 else np.uint32)
            self.width = int(self.rows.max()) + 1
        else:
            self.weights = np.ascontiguousarray(side.values, np.float32)
            self.width = self.weights.shape[1]

    def gap_rows(self, gaps: Gaps, kind: str) -> Floats:
        return (
            gaps.target_rows[kind] if self.side.gaps is None else _by_boundary(gaps.insertion, self.side).astype(kind)
        )


class Targets(NamedTuple):
    """Prepared targets end to end, as the batch kernels take them. `gap_rows` holds learned gaps only."""

    rows: Integers | None
    weights: Floats | None
    gap_rows: Floats | None
    offsets: Integers

    @classmethod
    def of(cls, targets: Sequence[Target]) -> Self:
        def joined(parts: list[Any], kind: Any = None) -> Any:
            return None if parts[0] is None else np.concatenate(parts, dtype=kind)

        rows, weights = joined([target.rows for target in targets]), joined([target.weights for target in targets])
        gap_rows = joined([target.side.gaps for target in targets], np.float32)
        return cls(rows, weights, gap_rows, offsets_of(target.side.letters for target in targets))


class Query:
    """A prepared query under fixed gap scores. Paths are (k, 2) corners, the target's coordinate first."""

    def __init__(self, side: Side, gaps: Gaps) -> None:
        if side.values is None:
            raise SettingError("a prepared query needs values")
        self.side, self.values, self.gaps, self.length = side, side.values, gaps, len(side.letters)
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

    def striped(self, kind: str, dense: bool) -> tuple[Any, ...]:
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

    def check(self, target: Target) -> None:
        width = self.values.shape[1]
        fits = target.width <= width if target.weights is None else target.width == width
        if not fits or (self.side.gaps is None) != (target.side.gaps is None):
            raise SettingError("the scorer prepared a query and a target that do not fit each other")

    def _arguments(self, target: Target, kind: str = "") -> tuple[Any, ...]:
        self.check(target)
        dense = target.weights is not None
        kind = kind or ("f" if dense or target.length < self._longest_single else "d")
        return *self.striped(kind, dense), target.rows, target.weights, target.gap_rows(self.gaps, kind), target.length

    def score(self, target: Target, local: bool) -> float:
        return float(pair.best_score(*self._arguments(target), local))

    def path(self, target: Target, local: bool) -> tuple[float, Integers]:
        """Return the best score and one path that has it, which is empty if nothing aligns."""
        score, corners = pair.best_path(*self._arguments(target), local)
        return float(score), corners

    def _batch_arguments(self, targets: Targets) -> tuple[Any, ...]:
        gap_rows = self.gaps.target_rows["f"] if targets.gap_rows is None else targets.gap_rows
        return *self.striped("f", targets.rows is None), targets.rows, targets.weights, gap_rows, targets.offsets

    def local_scores(self, targets: Targets, chosen: Integers) -> Floats:
        """Score the chosen targets in single precision."""
        return batch.local_scores(*self._batch_arguments(targets), chosen)

    def local_paths(self, targets: Targets, chosen: Integers) -> list[Integers]:
        return batch.local_paths(*self._batch_arguments(targets), chosen) if len(chosen) else []

    def match_scores(self, target: Target) -> Floats:
        """Return the score of every pair: (target length, query length)."""
        columns = np.ascontiguousarray(self.values.T, float)
        if target.rows is None:
            return target.weights @ columns
        first, *others = np.asarray(target.rows, np.intp).T
        return sum((columns[codes] for codes in others), columns[first])

    def posteriors(self, target: Target, local: bool, bits_per_unit: float) -> Floats:
        """Return the probability of every pair, (target length, query length), if paths weigh 2 ** bits."""
        if self.length * target.length > MAX_POSTERIOR_CELLS:
            raise InputError(
                f"posteriors of {target.length:,} by {self.length:,} residues are past the limit of "
                f"{MAX_POSTERIOR_CELLS:,} pairs; cut the sequences to the region of interest"
            )
        deletion, insertion = self.gaps.deletion * bits_per_unit, self.gaps.insertion * bits_per_unit
        query = Query(scaled(self.side, bits_per_unit, bits_per_unit), Gaps(deletion, insertion))
        target = Target(scaled(target.side, 1, bits_per_unit))
        sums, total = pair.match_sums(*query._arguments(target, "d"), local)
        if local:
            peak = max(sums.max(), 0)
            total = peak + np.log2(np.exp2(sums - peak).sum() + np.exp2(-peak))  # The empty alignment weighs 1.
        elif total == -np.inf:
            return np.zeros_like(sums)
        mirror = Query(_reversed(query.side), Gaps(deletion[::-1], insertion[::-1]))
        sums += pair.match_sums(*mirror._arguments(Target(_reversed(target.side)), "d"), local)[0][::-1, ::-1]
        sums -= query.match_scores(target)
        sums -= total
        return np.exp2(np.minimum(sums, 0, out=sums), out=sums)


def scaled(side: Side, value_scale: float, gap_scale: float) -> Side:
    values = None if side.values is None else side.values.astype(float) * value_scale
    return replace(side, values=values, gaps=None if side.gaps is None else side.gaps.astype(float) * gap_scale)


def _reversed(side: Side) -> Side:
    """The side read backwards, such that every path keeps its score."""
    gaps = None
    if side.gaps is not None:
        # Backwards, a gap opens at its last residue. Each extension then moves the opening term on by one.
        skip_open, skip_extend = side.gaps[:-1, 2], side.gaps[:-1, 3]
        moved = skip_open + np.append(skip_extend[1:] - skip_open[1:], 0)
        gaps = np.column_stack([side.gaps[::-1, :2], np.append(skip_open[::-1], 0), np.append(moved[::-1], 0)])
    values = None if side.values is None else side.values[::-1]
    codes = None if side.codes is None else side.codes[::-1]
    return Side(side.letters[::-1], values, codes, gaps)


def most_accurate_path(posteriors: Floats, precision: float, local: bool) -> Integers:
    """Return the path with the greatest sum of (posterior - precision) over its pairs."""
    n, m = posteriors.shape
    query = Query(Side("X" * m, (posteriors.T - precision)), Gaps.with_free_ends(0, 0))
    target = Target(Side("X" * n, codes=np.arange(n)[:, None]))
    return tidy_path(pair.best_path(*query._arguments(target, "d"), local)[1])


def aligned_pairs(corners: Integers) -> tuple[Integers, Integers]:
    """Return the target and query positions of a path's pairs."""
    steps = np.diff(corners, axis=0).min(axis=1)
    within = np.arange(steps.sum()) - np.repeat(np.cumsum(steps) - steps, steps)
    starts = np.repeat(corners[:-1], steps, axis=0)
    return starts[:, 0] + within, starts[:, 1] + within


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
