"""One query in one channel: its Forward score, its alignment and its null correction against a target."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.errors import SettingError
from bio_ctxscore.scoring.forward import ForwardQuery
from bio_ctxscore.scoring.pairwise import (
    MAX_POSTERIOR_CELLS,
    Gaps,
    PathQuery,
    aligned_pairs,
    check_posterior_size,
    most_accurate_path,
    pair_scores,
)
from bio_ctxscore.scoring.sides import Channel, Covered, Side, Sides

_LN2 = math.log(2)
_REVERSE_PRIOR = 1 / 256  # Of that null against the plain one, as for HMMER's null2.
_COMPOSITION_PRIOR = 1 / 16
# The positions that resemble one by chance: the six to either side, or those in phase in collagen or a coiled coil.
_REACH, _PERIODS = 6, (1, 3, 7)
_NEIGHBOURS = np.outer(_PERIODS, np.arange(-_REACH, _REACH + 1))[..., None]
# Mean odds fit a biased stretch better than a matrix can, and would hide its relatives. So each period's logs count
# for this share, less these nats.
_SHARES, _COSTS = np.array([[0.8, 1, 1], [0, 0.12, 0.12]])[..., None]
# As under SEG, a run such as a His tag counts a little against the pair. Its scores differ by this share at most.
_RUN, _RUN_SHARE, _ALIKE = 5, 1.2, 0.35
# What a gap costs in expected pairs. Without it, unsure stretches shred into insertions beside deletions.
_LOCAL_GAPS, _GLOBAL_GAPS = np.array([-0.4, -0.05]), np.array([-0.1, 0])
_SHARED_PRECISION = 0.42  # Where two channels align together, one alone must be sure of a pair.


class Path(NamedTuple):
    """An alignment with its score in the channel's unit. `corners` (k, 2) have the target's coordinate first.

    `structure_score` is the part of the score that is known to come from secondary structure.
    """

    score: float
    corners: Integers
    structure_score: float = 0.0


class Query:
    """The three-state recurrence. Forward scores are in nats."""

    def __init__(self, channel: Channel, side: Side) -> None:
        self.channel, self.side = channel, side
        self._paths: PathQuery | None = None
        self._parts: dict[tuple[int, int], Query] = {}

    def part(self, rows: slice) -> Query:
        """A stretch as a query of its own, which is kept for other targets."""
        if rows.stop - rows.start == len(self.side):
            return self
        if (key := (rows.start, rows.stop)) not in self._parts:
            self._parts[key] = query_of(self.channel, self.side[rows])
        return self._parts[key]

    @property
    def _bits_per_unit(self) -> float:
        if not self.channel.bits_per_unit > 0:
            raise SettingError("these scores are not log odds, so they give a best path but no posteriors or E-values")
        return self.channel.bits_per_unit

    @cached_property
    def _forward(self) -> ForwardQuery:
        gaps = self.channel.open_gap_score, self.channel.extend_gap_score
        return ForwardQuery(self.side, self._bits_per_unit, *gaps, -self.channel.unpaired_bits)

    @cached_property
    def _as_relative(self) -> Query:
        return query_of(self.channel.for_relatives(), self.side)

    @cached_property
    def _own_paths(self) -> PathQuery:
        return PathQuery(self.side, Gaps.with_free_ends(self.channel.open_gap_score, self.channel.extend_gap_score))

    def paths(self, gaps: Gaps | None = None) -> PathQuery:
        """The best-path kernels under the channel's own gap scores, or under others."""
        if gaps is None:
            return self._own_paths
        if (known := self._paths) is None or known.gaps is not gaps:
            known = self._paths = PathQuery(self.side, gaps)
        return known

    def length_terms(self, lengths: Floats | int) -> Floats:
        """ln of the prior of where an alignment starts, and the cost of pairing nothing, which each pair wins back."""
        unpaired = _LN2 * self.channel.unpaired_bits * np.minimum(lengths, len(self.side))
        return unpaired - np.log(np.multiply(lengths, len(self.side), dtype=float))

    def forward_each(self, targets: Sides, chosen: Integers) -> Floats:
        return self._forward.scores(targets, chosen)

    def forward(self, target: Side, covered: Covered | None = None) -> float:
        return self._forward.score(target, covered)

    def local_posteriors(self, target: Side, covered: Covered | None = None) -> Floats:
        """Those of the Forward score: (target length, query length)."""
        check_posterior_size(len(target), len(self.side))
        return self._forward.posteriors(target, covered)

    def posteriors(self, target: Side, local: bool, gaps: Gaps | None = None) -> Floats:
        """Those of either mode, where each alignment weighs 2 to the power of its bits."""
        return self.paths(gaps).posteriors(target, local, self._bits_per_unit)

    def match_scores(self, target: Side) -> Floats:
        return self._own_paths.match_scores(target)

    def best_score(self, target: Side, local: bool, gaps: Gaps | None = None) -> float:
        return self.paths(gaps).score(target, local)

    def best_path(self, target: Side, local: bool, gaps: Gaps | None = None, covered: Covered | None = None) -> Path:
        paths = self.paths(gaps)
        return Path(*(paths.path(target, local) if covered is None else paths.further_path(target, covered)))

    def repeats(self, target: Side, local: bool, count: int, gaps: Gaps | None = None) -> list[Path]:
        """Return up to `count` alignments, best first, that share no pair."""
        found, covered = [self.best_path(target, local, gaps)], None
        while local and len(found) < count and len(found[-1].corners):
            covered = covering(covered, found[-1], len(target), len(self.side))
            found.append(self.best_path(target, local, gaps, covered))
        return [path for path in found if len(path.corners)]

    def _scored(self, target: Side, corners: Integers, covered: Covered | None) -> Path:
        return Path(self._own_paths.rescore(target, corners), corners)

    def align(
        self, target: Side, local: bool = True, covered: Covered | None = None,
        others: Sequence[tuple[Query, Side]] = (),
    ) -> Path:  # fmt: skip
        """Return the channel's alignment, which is empty if nothing scores above zero in local mode.

        With `others`, the pair in further channels, it is made from the mean of all their posteriors.
        """
        precision = _SHARED_PRECISION if others else self.channel.precision
        if precision is not None and len(target) * len(self.side) <= MAX_POSTERIOR_CELLS:
            posteriors = (self if local else self._as_relative).local_posteriors(target, covered)
            for query, side in others:
                posteriors += (query if local else query._as_relative).local_posteriors(side, covered)
            peak = float(posteriors.max())
            gaps = peak * (_LOCAL_GAPS if local else _GLOBAL_GAPS)
            corners = most_accurate_path(posteriors, local * peak * precision, local, tuple(gaps))
            if (path := self._scored(target, corners, covered)).score > 0 or not local:
                return path
        return self.best_path(target, local, covered=covered)

    def null_correction(self, target: Side, path: Path) -> float:
        """Return ln(1 + the odds that the aligned region would have by its composition or its repeats alone)."""
        if self.channel.null is None or not len(path.corners):
            return 0.0
        null = self._reverse_score if self.channel.null == "reverse" else self._composition_score
        return float(np.logaddexp(0, null(target, path.corners)))

    def _reverse_score(self, target: Side, corners: Integers) -> float:
        """The region's Forward score with the target's positions in reverse order."""
        (start, first), (stop, last) = corners[[0, -1]].tolist()
        outside = np.ones(len(self.side), bool)
        outside[first:last] = False
        covered = Covered(np.ones(stop - start, bool), outside)
        starts = (stop - start) * (last - first)
        return self.forward(target[start:stop].reversed(), covered) + math.log(_REVERSE_PRIOR / starts)

    def _composition_score(self, target: Side, corners: Integers) -> float:
        """The best stretch of the path, where each target position scores its mean odds over the query's _NEIGHBOURS.

        Within a run of query positions that all suit it alike, it scores as it did.
        """
        in_target, in_query = aligned_pairs(corners)
        around = in_query + _NEIGHBOURS  # (periods, neighbours, pairs)
        inside = (around >= 0) & (around < len(self.side))
        scores = _LN2 * self._bits_per_unit * pair_scores(target, self.side, in_target, around * inside)
        own = scores[0, _REACH].copy()
        alike = (inside[0] & (np.abs(scores[0] - own) < _ALIKE * own))[_REACH + 1 - _RUN : _REACH + _RUN]
        in_run = reduce(np.logical_and, (alike[k : k + _RUN] for k in range(_RUN))).any(axis=0)
        scores[:, _REACH] = 0  # A neutral score stands in for the pair's own.
        means = np.log((np.exp(scores) * inside).sum(axis=1) / inside.sum(axis=1))
        sums = np.where(in_run, _RUN_SHARE * own, _SHARES * means - _COSTS).cumsum(axis=1)
        return float((sums - np.minimum(np.minimum.accumulate(sums, axis=1), 0)).max()) + math.log(_COMPOSITION_PRIOR)


def covering(covered: Covered | None, path: Path, n: int, m: int) -> Covered:
    """Return `covered` with the path's spans added."""
    target, query = (np.zeros(n, bool), np.zeros(m, bool)) if covered is None else (side.copy() for side in covered)
    (start, first), (stop, last) = path.corners[[0, -1]].tolist()
    target[start:stop] = query[first:last] = True
    return Covered(target, query)


def query_of(channel: Channel, side: Side) -> Query:
    return (channel.recurrence or Query)(channel, side)
