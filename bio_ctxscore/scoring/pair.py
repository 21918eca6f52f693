"""One encoded pair under all of a scorer's channels: Forward, domains, null correction and P-value.

Each channel's corrected score gives a log count, ln(chance alignments expected). The pair's odds are the sum over the
channels of prior / count. Their inverse is itself a valid count, however much the channels agree.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.scoring.queries import Path, Query, covering
from bio_ctxscore.scoring.sides import Covered, Side

_NEGLIGIBLE = 7.0  # Nats. A channel this far behind the best adds under 0.1%.
_FURTHER_LOG_COUNT = math.log(1e-3)  # What a domain beside a pair's best needs, to stand on its own.
_FINDING_COUNTS = 0.1, 1e-3  # Chance alignments under which a channel finds a pair, in global and in local mode.
_FAR_AHEAD = 15.0  # Nats.
_MOST_IN_VAIN = 3  # Alignments that the null corrections explain, after which a pair is given up.
_SHORTEST_DOMAIN = 20  # Positions. With no longer stretch left on either side, a pair has no further domain.
# A long pair's short domains are sought in tiles of twice this many positions a side, which overlap by half.
_TILE_STEP = 500


class Match(NamedTuple):
    """A local alignment. `channel` dominates its score, and `covered` is what earlier alignments had taken."""

    log_count: float
    path: Path
    channel: int
    covered: Covered | None


def odds_lines(query: Query, query_summary: Floats, target_summaries: Floats) -> Floats:
    """Return (a, b), (2, 3, ...), such that ln(prior / count) is the least a + b * the Forward sum."""
    channel = query.channel
    assert channel.calibration is not None
    lines = channel.calibration.lines(query_summary, target_summaries)
    log_prior = math.log(channel.prior) if channel.prior else -math.inf
    lines[0] = log_prior + lines[1] * query.length_terms(target_summaries[..., 0]) - lines[0]
    return lines


def log_odds(lines: Any, sums: Any) -> Any:
    """Return ln(prior / count) under `odds_lines`."""
    (a, b, c), (a_slope, b_slope, c_slope) = lines
    return np.minimum(np.minimum(a + a_slope * sums, b + b_slope * sums), c + c_slope * sums)


def _longest_free(covered: Covered) -> int:
    return max(int(np.diff(np.flatnonzero(np.concatenate([[True], side, [True]]))).max()) - 1 for side in covered)


def _stretches(length: int) -> list[slice]:
    starts = range(0, max(length - _TILE_STEP, 1), _TILE_STEP)
    return [slice(start, min(start + 2 * _TILE_STEP, length)) for start in starts]


@dataclass(order=True)
class _Tile:
    """A pair, or `rows` of its target and its query. The `sums` were taken when `seen` positions were covered."""

    log_count: float  # At least.
    pair: Pair = field(compare=False)
    rows: Sequence[slice] = field(compare=False)
    sums: list[float] = field(compare=False)
    seen: int = -1
    in_vain: int = 0


class Pair:
    """Has a query, a target and the `odds_lines` for each channel. `sums` are Forward's, or NaN if not known."""

    def __init__(
        self, queries: Sequence[Query], targets: Sequence[Side], lines: Sequence[Any],
        sums: Sequence[float] | None = None,
    ) -> None:  # fmt: skip
        self.queries, self.targets, self.lines, self._sums = (
            queries,
            targets,
            lines,
            list(sums or [math.nan] * len(queries)),
        )
        self._names = [query.channel.name for query in queries]

    def aligning(self, channel: int) -> int:
        """The channel that gives the alignment when this one dominates."""
        return self._names.index(self.queries[channel].channel.aligned_by or self._names[channel])

    def _sum(self, channel: int, covered: Covered | None) -> float:
        if not self.queries[channel].channel.prior:
            return -math.inf
        if covered is not None:
            return self.queries[channel].forward(self.targets[channel], covered)
        if math.isnan(self._sums[channel]):
            self._sums[channel] = self.queries[channel].forward(self.targets[channel])
        return self._sums[channel]

    def _bounds(self, sums: Sequence[float]) -> list[float]:
        """ln(prior / count) before the null corrections, which only lower it."""
        return list(map(log_odds, self.lines, sums, strict=True))

    def align(self, channel: int, local: bool, sums: Sequence[float], covered: Covered | None = None) -> Path:
        """Return an aligning channel's path. Others that find the pair have a say, unless a best path is far ahead."""
        bounds = self._bounds(sums)
        lowest = max(bounds) - _FAR_AHEAD if self.queries[channel].channel.precision is None else -math.inf
        if self.queries[bounds.index(max(bounds))].channel.null is None:  # The pair is a near copy.
            lowest = math.inf
        others = [
            (query, self.targets[k])
            for k, query in enumerate(self.queries)
            if k != channel
            and query.channel.prior
            and query.channel.null
            and not query.channel.aligned_by
            and bounds[k] > max(lowest, math.log(query.channel.prior / _FINDING_COUNTS[local]))
        ]
        return self.queries[channel].align(self.targets[channel], local, covered, others)

    def global_path(self, channel: int) -> Path:
        return self.align(self.aligning(channel), False, [self._sum(k, None) for k in range(len(self.queries))])

    def _best_match(self, sums: list[float], covered: Covered | None) -> tuple[Match | None, Path | None]:
        """Return the best alignment that is left, and the one that led before the null corrections.

        The share of a score that composition explains is taken off the channels behind too, which see that stretch.
        """
        bounds, paths, odds, biased = self._bounds(sums), dict[int, Path](), dict[int, float](), 0.0
        for channel in sorted(range(len(bounds)), key=lambda k: -bounds[k]):
            if bounds[channel] <= max(odds.values(), default=-math.inf) - _NEGLIGIBLE:
                break
            if (aligning := self.aligning(channel)) not in paths:
                paths[aligning] = self.align(aligning, True, sums, covered)
            if len(paths[aligning].corners):
                query = self.queries[channel]
                correction = query.null_correction(self.targets[channel], paths[aligning])
                if query.channel.null == "composition":
                    biased = max(biased, correction / max(sums[channel], 1))
                elif query.channel.null:
                    correction = max(correction, biased * sums[channel])
                odds[channel] = float(log_odds(self.lines[channel], sums[channel] - correction))
        if not odds:
            return None, None
        best = max(odds, key=odds.__getitem__)
        log_count = -odds[best] - math.log(sum(math.exp(each - odds[best]) for each in odds.values()))
        leader = paths[self.aligning(next(iter(odds)))]
        return Match(log_count, paths[self.aligning(best)], best, covered), leader

    def _tiles(self, whole: _Tile) -> list[_Tile]:
        def tile(in_target: slice, in_query: slice) -> _Tile:
            sides = [query.part(in_query) for query in self.queries], [target[in_target] for target in self.targets]
            return _Tile(-math.inf, Pair(*sides, self.lines), (in_target, in_query), whole.sums)

        return [tile(*rows) for rows in product(*(_stretches(side.stop) for side in whole.rows))]

    def _update(self, tile: _Tile, covered: Covered | None) -> bool:
        """Take a tile's sums again if more of it is covered, and return whether that was so."""
        if tile.seen == (seen := sum(map(np.count_nonzero, covered or ()))):
            return False
        # Covering only lowers a sum, so a hopeless channel stays so.
        is_open, bounds = covered is None or _longest_free(covered) >= _SHORTEST_DOMAIN, self._bounds(tile.sums)
        hopeful = (is_open and bound > -_NEGLIGIBLE for bound in bounds)
        tile.sums = [tile.pair._sum(k, covered) if own else -math.inf for k, own in enumerate(hopeful)]
        tile.seen, tile.log_count = seen, -np.logaddexp.reduce(self._bounds(tile.sums))
        return True

    def _matches(self, limit: list[float]) -> Iterator[Match]:
        """Yield alignments while one may have a log count of at most limit[0], which the caller may lower."""
        covered, lengths = None, (len(self.targets[0]), len(self.queries[0].side))
        whole = _Tile(-math.inf, self, [slice(0, length) for length in lengths], [1e9] * len(self.queries))
        tiles = [whole]
        while tiles and tiles[0].log_count <= limit[0]:
            tile = heapq.heappop(tiles)
            own = covered and Covered(*(side[rows] for side, rows in zip(covered, tile.rows, strict=True)))
            if self._update(tile, own):
                heapq.heappush(tiles, tile)
                continue
            match, leader = tile.pair._best_match(tile.sums, own)
            if match is None or leader is None:
                continue
            stands, origin = match.log_count <= _FURTHER_LOG_COUNT, [rows.start for rows in tile.rows]
            path = match.path._replace(corners=match.path.corners + origin)
            if covered is None or stands:
                yield match._replace(path=path, covered=covered)
            limit[0], tile.in_vain = min(limit[0], _FURTHER_LOG_COUNT), tile.in_vain + (not stands)
            covered = covering(covered, path if stands else leader._replace(corners=leader.corners + origin), *lengths)
            is_short = stands and np.ptp(path.corners, axis=0).max() < _TILE_STEP
            if tile is whole and is_short and max(lengths) > 5 * _TILE_STEP and tile.log_count <= limit[0]:
                tiles = self._tiles(whole)
            elif tile.in_vain < _MOST_IN_VAIN:
                heapq.heappush(tiles, tile)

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
