"""Sequences against sequences, with a two-sided scorer and its one-sided scores `together`.

With prefilters, the query's profile first picks targets without gaps. Those that then do well one-sided, or in a
rough pass over an index's vectors, are scored two-sided. Only they need to be prepared.
"""

import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.formats.database import Arrays, checked_parts, in_parts
from bio_ctxscore.homology.comparisons import Comparison, Limits
from bio_ctxscore.homology.hits import Hit
from bio_ctxscore.homology.letters import SequenceShard
from bio_ctxscore.homology.sequence_search import (
    Calibrated,
    Scanned,
    SequenceComparison,
    passing_log_count,
    scan_one_sided,
)
from bio_ctxscore.homology.shards import sequence_arrays
from bio_ctxscore.homology.shelf import Shelf
from bio_ctxscore.homology.together import better_hits, one_sided_bonus, with_bonus
from bio_ctxscore.homology.vector_statistics import Described, PairStatistics, backwards_loss
from bio_ctxscore.homology.vectors import NEARLY_ALL, VectorQuery, VectorTargets
from bio_ctxscore.scoring.two_sided import TwoSidedScorer

ROUGH_GAIN = 1.15  # The leading components give less of a homologue's score than all do.
_SMALL_AND_LARGE = 10_000, 50_000  # Targets.
_BEYOND_DOUBT = -30.0  # A one-sided log count that needs no second opinion.


class _Tuning(NamedTuple):
    """Passes count the chance hits that get through to a step, out of a whole database."""

    rough_passes: float
    exact_passes: tuple[float, float]  # In a small database and in a large one.
    chance_backwards: float  # A log count.


_PLAIN = _Tuning(10_000, (300, 1000), 1.0)
# Its vectors hold more of the fold, and find much that no profile would pick.
_WITH_LANGUAGE_MODEL = _Tuning(math.inf, (2000, 2000), -4.0)


class PreparedVectors(NamedTuple):
    one_sided: Calibrated
    query: VectorQuery
    summary: Floats


class VectorShard(SequenceShard):
    """`whole` holds the vectors and summaries of all its targets, once they are at hand."""

    whole: tuple[VectorTargets, Floats] | None = None


class VectorComparison(Comparison):
    """`stores` says whether the database holds this scorer's vectors. If not, targets are prepared as needed."""

    cells_a_second = 4e9
    most_unfiltered = 600

    def __init__(self, scorer: TwoSidedScorer, stores: bool = False) -> None:
        self.scorer, self.stores, self.one_sided = scorer, stores, SequenceComparison(scorer.one_sided)
        self.prepares_targets, self.tuning = stores, _WITH_LANGUAGE_MODEL if self.encoder else _PLAIN
        self.shard_residues = 1 << 17 if stores and self.encoder else SequenceComparison.shard_residues
        self.statistics, self._shelf = PairStatistics.from_arrays(scorer.null_model), Shelf()
        self._preparing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.scorer, self.stores)

    def _described(self, records: Sequence[Any]) -> list[Described]:
        return self.statistics.describe(self.scorer.head, self.scorer.steps([record.letters for record in records]))

    def shard_arrays(self, targets: Sequence[Any], threads: int = 1) -> Arrays:
        if not self.stores:
            return sequence_arrays(targets)
        steps, summaries = zip(*self.prepared_in_steps(self._described, targets, threads), strict=True)
        return sequence_arrays(targets) | in_parts("vectors", steps) | {"summaries": np.array(summaries)}

    def open_shard(self, arrays: Arrays, first: int) -> VectorShard:
        return VectorShard(arrays, first)

    def _vectors(self, shard: VectorShard, members: Integers, threads: int) -> tuple[VectorTargets, Floats]:
        if self.stores:
            vectors = checked_parts(shard.arrays, "vectors", shard.offsets, members)
            shard.whole = shard.whole or (VectorTargets(vectors, shard.offsets), shard.arrays["summaries"])
        if shard.whole is None:
            wanted = np.arange(len(shard.lengths)) if len(members) > NEARLY_ALL * len(shard.lengths) else members
            self._shelve(shard, wanted, threads)
            targets, summaries = self._shelf.get(shard.first + wanted)
            if wanted is members:
                return targets, summaries
            shard.whole = VectorTargets.of(targets.parts()), summaries
        return shard.whole[0].only(members), shard.whole[1][members]

    def _shelve(self, shard: VectorShard, members: Integers, threads: int) -> None:
        def put(records: list[Any]) -> list[Any]:
            for record, described in zip(records, self._described(records), strict=True):
                self._shelf.put(record.id, described)
            return records

        def missing() -> list[Any]:
            absent = (k for k in members.tolist() if shard.first + k not in self._shelf.slots)
            return [shard.record(k)._replace(id=shard.first + k) for k in absent]

        if missing():
            with self._preparing:  # One task at a time, on all threads, so that no target is prepared twice.
                self.prepared_in_steps(put, missing(), threads)

    def prepare(self, query: Any, round_number: int, limits: Limits) -> PreparedVectors:
        one_sided, (steps, summary) = self.one_sided.prepare(query, round_number, limits), self._described([query])[0]
        if self.stores and self.tuning.rough_passes == math.inf:
            one_sided = one_sided._replace(ungapped=None)
        vectors = VectorQuery(steps * self.scorer.head.signs, self.scorer.open_gap_score, self.scorer.extend_gap_score)
        return PreparedVectors(one_sided, vectors, summary)

    def _promising(self, prepared: PreparedVectors, shard: VectorShard, scanned: Scanned, limits: Limits) -> Integers:
        """Return the places of the members to score two-sided."""
        passes = self.tuning.rough_passes, np.interp(limits.prefiltered, _SMALL_AND_LARGE, self.tuning.exact_passes)
        rough, exact = (passing_log_count(float(count), limits) for count in passes)
        passed = scanned.log_counts <= exact
        if self.stores and len(tried := np.flatnonzero(~passed & (scanned.log_counts <= rough))):
            targets, summaries = self._vectors(shard, scanned.members[tried], limits.threads)
            bits = ROUGH_GAIN * prepared.query.rough_scores(targets) + one_sided_bonus(scanned.log_counts[tried])
            intercepts, slopes = self.statistics.lines(prepared.summary, summaries, bits)
            passed[tried] = intercepts - slopes * bits <= exact
        return np.flatnonzero(passed & (scanned.log_counts > _BEYOND_DOUBT))

    def _scan_two_sided(
        self, prepared: PreparedVectors, shard: VectorShard, first: Scanned, places: Integers, threads: int
    ) -> Scanned:
        (targets, summaries), query = self._vectors(shard, first.members[places], threads), prepared.query
        bits = query.scores(targets)
        lines = self.statistics.lines(prepared.summary, summaries, bits + one_sided_bonus(first.log_counts[places]))

        def align(chosen: Integers) -> tuple[list[Integers], Floats]:
            paths = query.paths(targets, chosen)
            return paths, backwards_loss(query, targets, chosen, paths, lines, self.tuning.chance_backwards)

        return with_bonus(first, places, bits, lines, align)

    def compare(self, prepared: PreparedVectors, shard: VectorShard, limits: Limits) -> list[Hit]:
        first = scan_one_sided(prepared.one_sided, shard, limits)
        places = self._promising(prepared, shard, first, limits)
        second = self._scan_two_sided(prepared, shard, first, places, limits.threads) if len(places) else None
        return better_hits(prepared.one_sided.record, shard, limits, first, second)

    def close(self) -> None:
        self._shelf.close()
