"""One encoded pair under all of a scorer's channels: Forward, domains, null correction and P-value.

Each channel's corrected score gives a log count, ln(chance alignments expected). The pair's odds are the sum over the
channels of prior / count. Their inverse is itself a valid count, however much the channels agree.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.scoring.queries import Path, Query, covering
from bio_ctxscore.scoring.sides import Covered, Side

_NEGLIGIBLE = 7.0  # Nats. A channel this far behind the best adds under 0.1%.
_FURTHER_LOG_COUNT = math.log(1e-3)  # What a domain beside a pair's best needs, to stand on its own.
_MOST_IN_VAIN = 3  # Alignments that the null corrections explain, after which a pair is given up.


class Match(NamedTuple):
    """A local alignment. `channel` dominates its score, and `covered` is what earlier alignments had taken."""

    log_count: float
    path: Path
    channel: int
    covered: Covered | None


def odds_lines(query: Query, query_summary: Floats, target_summaries: Floats) -> Floats:
    """Return (a, b), (2, 2, ...), such that ln(prior / count) is the less of the two a + b * the Forward sum."""
    channel = query.channel
    assert channel.calibration is not None
    lines = channel.calibration.lines(query_summary, target_summaries)
    log_prior = math.log(channel.prior) if channel.prior else -math.inf
    lines[0] = log_prior + lines[1] * query.length_terms(target_summaries[..., 0]) - lines[0]
    return lines


def log_odds(lines: Any, sums: Any) -> Any:
    """Return ln(prior / count) under `odds_lines`."""
    (tail, body), (tail_slope, body_slope) = lines
    return np.minimum(tail + tail_slope * sums, body + body_slope * sums)


class Pair:
    """Has a query, a target and the `odds_lines` for each channel. `sums` are Forward's, or NaN if not known."""

    def __init__(
        self, queries: Sequence[Query], targets: Sequence[Side], lines: Sequence[Any],
        sums: Sequence[float] | None = None,
    ) -> None:  # fmt: skip
        self.queries, self.targets, self.lines, self._sums = queries, targets, lines, sums
        self._names = [query.channel.name for query in queries]

    def aligning(self, channel: int) -> int:
        """The channel that gives the alignment when this one dominates."""
        return self._names.index(self.queries[channel].channel.aligned_by or self._names[channel])

    def _sum(self, channel: int, covered: Covered | None) -> float:
        if not self.queries[channel].channel.prior:
            return -math.inf
        total = self._sums[channel] if covered is None and self._sums is not None else math.nan
        return self.queries[channel].forward(self.targets[channel], covered) if math.isnan(total) else total

    def _bounds(self, sums: list[float]) -> list[float]:
        """ln(prior / count) before the null corrections, which only lower it."""
        return list(map(log_odds, self.lines, sums))

    def _best_match(self, sums: list[float], covered: Covered | None) -> tuple[Match | None, Path | None]:
        """Return the best alignment that is left, and the one that led before the null corrections."""
        bounds, paths, odds = self._bounds(sums), dict[int, Path](), dict[int, float]()
        for channel in sorted(range(len(bounds)), key=lambda k: -bounds[k]):
            if bounds[channel] <= max(odds.values(), default=-math.inf) - _NEGLIGIBLE:
                break
            if (aligning := self.aligning(channel)) not in paths:
                paths[aligning] = self.queries[aligning].align(self.targets[aligning], True, covered)
            if len(paths[aligning].corners):
                correction = self.queries[channel].null_correction(self.targets[channel], paths[aligning])
                odds[channel] = float(log_odds(self.lines[channel], sums[channel] - correction))
        if not odds:
            return None, None
        best = max(odds, key=odds.__getitem__)
        log_count = -odds[best] - math.log(sum(math.exp(each - odds[best]) for each in odds.values()))
        return Match(log_count, paths[self.aligning(best)], best, covered), paths[self.aligning(next(iter(odds)))]

    def _matches(self, limit: list[float]) -> Iterator[Match]:
        """Yield alignments while one may have a log count of at most limit[0], which the caller may lower."""
        covered, in_vain, channels = None, 0, range(len(self.queries))
        sums, lengths = [self._sum(k, None) for k in channels], (len(self.targets[0]), len(self.queries[0].side))
        while -np.logaddexp.reduce(bounds := self._bounds(sums)) <= limit[0] and in_vain < _MOST_IN_VAIN:
            match, leader = self._best_match(sums, covered)
            if match is None or leader is None:
                return
            if covered is None or match.log_count <= _FURTHER_LOG_COUNT:
                yield match
            limit[0], stands = min(limit[0], _FURTHER_LOG_COUNT), match.log_count <= _FURTHER_LOG_COUNT
            covered, in_vain = covering(covered, match.path if stands else leader, *lengths), in_vain + (not stands)
            if -np.logaddexp.reduce(bounds) > limit[0] or (covered.target.all() and covered.query.all()):
                return
            # Covering only lowers a bound, so a hopeless channel stays so.
            sums = [self._sum(k, covered) if bounds[k] > -_NEGLIGIBLE else -math.inf for k in channels]

    def domains(self, log_count: float = math.inf) -> list[Match]:
        """Return the alignments of at most this log count that stand on their own, the best first."""
        found = sorted(self._matches([log_count]), key=lambda match: match.log_count)
        kept = [match for k, match in enumerate(found) if not k or match.log_count <= _FURTHER_LOG_COUNT]
        most = min((query.channel.max_domains or len(kept) for query in self.queries), default=0)
        return [match for match in kept if match.log_count <= log_count][:most]

    def best_domain(self) -> Match | None:
        """Return the first of `domains`, without looking for lesser ones."""
        limit, best = [math.inf], None
        for match in self._matches(limit):
            if best is None or match.log_count < best.log_count:
                best, limit[0] = match, min(limit[0], match.log_count)
        return best
