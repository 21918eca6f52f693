"""Sequences against sequences, with a two-sided scorer and its one-sided scores `together`.

With prefilters, the query's profile first picks targets without gaps. Those that then do well one-sided, or in a
rough pass over an index's vectors, are scored two-sided. Only they need to be prepared.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.formats.database import Arrays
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
from bio_ctxscore.homology.together import better_hits, one_sided_bonus, with_bonus
from bio_ctxscore.homology.vector_statistics import SUMMARY, Described, PairStatistics, backwards_loss
from bio_ctxscore.homology.vectors import NEARLY_ALL, VectorQuery, VectorTargets
from bio_ctxscore.scoring.two_sided import WIDTH, TwoSidedScorer

_GAPPED_PASSES = 2000  # Chance hits that get through the second prefilter, out of a whole database.
_LARGE, _FEWEST_PASSES = 50_000, 300  # Targets past which fewer get through, and how few.
ROUGH_GAIN = 1.15  # The leading components give less of a homologue's score than all do.
_CHANCE_BACKWARDS = 0.0, -4.0  # Log counts, without and with a language model, whose vectors hold more of the fold.
_BEYOND_DOUBT = -30.0  # A one-sided log count that needs no second opinion.


class PreparedVectors(NamedTuple):
    one_sided: Calibrated
    query: VectorQuery
    summary: Floats


class VectorShard(SequenceShard):
    """`whole` holds the vectors and summaries of all its targets, once they are at hand."""

    whole: tuple[VectorTargets, Floats] | None = None


class _Shelf:
    """Targets' vectors that a search has prepared, in a temporary file."""

    def __init__(self) -> None:
        self.places, self.lock, self.is_closed = dict[int, int](), threading.Lock(), False
        self._file_lock = threading.Lock()

    @cached_property
    def file(self) -> IO[bytes]:
        return TemporaryFile()

    def put(self, index: int, steps: Integers, summary: Floats) -> None:
        with self._file_lock:
            if self.is_closed:
                raise CancelledError
            place = self.file.seek(0, 2)
            self.file.write(summary.tobytes() + steps.tobytes())
            self.places[index] = place

    def get(self, indices: Integers, lengths: Integers) -> tuple[VectorTargets, Floats]:
        offsets = np.append(0, np.cumsum(lengths))
        vectors, summaries = np.empty((offsets[-1], WIDTH), np.int8), np.empty((len(indices), SUMMARY), np.float32)
        with self._file_lock:
            for k, index in enumerate(indices.tolist()):
                self.file.seek(self.places[index])
                for part in summaries[k], vectors[offsets[k] : offsets[k + 1]]:
                    self.file.readinto(part)  # type: ignore[attr-defined]
        return VectorTargets(vectors, offsets), summaries

    def close(self) -> None:
        with self._file_lock:
            self.is_closed = True
            if "file" in vars(self):
                self.file.close()


class VectorComparison(Comparison):
    """`stores` says whether the database holds this scorer's vectors. If not, targets are prepared as needed."""

    cells_a_second = 4e9

    def __init__(self, scorer: TwoSidedScorer, stores: bool = False) -> None:
        self.scorer, self.stores, self.one_sided = scorer, stores, SequenceComparison(scorer.one_sided)
        self.prepares_targets = stores
        self.shard_residues = 1 << 17 if stores and self.encoder else SequenceComparison.shard_residues
        self.statistics, self._shelf = PairStatistics.from_arrays(scorer.null_model), _Shelf()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.scorer, self.stores)

    def _described(self, records: Sequence[Any]) -> list[Described]:
        return self.statistics.describe(self.scorer.head, self.scorer.steps([record.letters for record in records]))

    def shard_arrays(self, targets: Sequence[Any], threads: int = 1) -> Arrays:
        if not self.stores:
            return sequence_arrays(targets)
        steps, summaries = zip(*self.prepared_in_steps(self._described, targets, threads), strict=True)
        return sequence_arrays(targets) | {"vectors": np.concatenate(steps), "summaries": np.array(summaries)}

    def open_shard(self, arrays: Arrays, first: int) -> VectorShard:
        return VectorShard(arrays, first)

    def _vectors(self, shard: VectorShard, members: Integers, threads: int) -> tuple[VectorTargets, Floats]:
        if shard.whole is None and self.stores:
            shard.whole = VectorTargets(shard.arrays["vectors"], shard.offsets), shard.arrays["summaries"]
        if shard.whole is None:
            wanted = np.arange(len(shard.lengths)) if len(members) > NEARLY_ALL * len(shard.lengths) else members
            self._shelve(shard, wanted, threads)
            found = self._shelf.get(shard.first + wanted, shard.lengths[wanted])
            if wanted is members:
                return found
            shard.whole = found
        return shard.whole[0].only(members), shard.whole[1][members]

    def _shelve(self, shard: VectorShard, members: Integers, threads: int) -> None:
        def put(records: list[Any]) -> list[Any]:
            for record, described in zip(records, self._described(records), strict=True):
                self._shelf.put(record.id, *described)
            return records

        def missing() -> list[Any]:
            absent = (k for k in members.tolist() if shard.first + k not in self._shelf.places)
            return [shard.record(k)._replace(id=shard.first + k) for k in absent]

        if missing():
            with self._shelf.lock:  # One task at a time, on all threads, so that no target is prepared twice.
                self.prepared_in_steps(put, missing(), threads)

    def prepare(self, query: Any, round_number: int, limits: Limits) -> PreparedVectors:
        one_sided, (steps, summary) = self.one_sided.prepare(query, round_number, limits), self._described([query])[0]
        if self.stores and self.encoder:  # Whoever pays for such an index wants what no profile would pick.
            one_sided = one_sided._replace(ungapped=None)
        vectors = VectorQuery(steps * self.scorer.head.signs, self.scorer.open_gap_score, self.scorer.extend_gap_score)
        return PreparedVectors(one_sided, vectors, summary)

    def _passes(self, limits: Limits) -> int:
        """Each costs a reading unless it is stored. In a large database, `context` needs a profile's support anyway."""
        if self.stores or self.encoder:
            return _GAPPED_PASSES
        return min(max(_GAPPED_PASSES * _LARGE // max(limits.prefiltered, 1), _FEWEST_PASSES), _GAPPED_PASSES)

    def _promising(self, prepared: PreparedVectors, shard: VectorShard, scanned: Scanned, limits: Limits) -> Integers:
        """Return the places of the members to score two-sided."""
        open_to_doubt, threshold = scanned.log_counts > _BEYOND_DOUBT, passing_log_count(self._passes(limits), limits)
        passed = scanned.log_counts <= threshold
        if self.stores and not passed.all():
            targets, summaries = self._vectors(shard, scanned.members, limits.threads)
            bits = ROUGH_GAIN * prepared.query.rough_scores(targets) + one_sided_bonus(scanned.log_counts)
            intercepts, slopes = self.statistics.lines(prepared.summary, summaries, bits)
            passed |= intercepts - slopes * bits <= threshold
        return np.flatnonzero(open_to_doubt & passed)

    def _scan_two_sided(
        self, prepared: PreparedVectors, shard: VectorShard, first: Scanned, places: Integers, threads: int
    ) -> Scanned:
        (targets, summaries), query = self._vectors(shard, first.members[places], threads), prepared.query
        bits = query.scores(targets)
        lines = self.statistics.lines(prepared.summary, summaries, bits + one_sided_bonus(first.log_counts[places]))

        def align(chosen: Integers) -> tuple[list[Integers], Floats]:
            paths = query.paths(targets, chosen)
            return paths, backwards_loss(query, targets, chosen, paths, lines, _CHANCE_BACKWARDS[bool(self.encoder)])

        return with_bonus(first, places, bits, lines, align)

    def compare(self, prepared: PreparedVectors, shard: VectorShard, limits: Limits) -> list[Hit]:
        first = scan_one_sided(prepared.one_sided, shard, limits)
        places = self._promising(prepared, shard, first, limits)
        second = self._scan_two_sided(prepared, shard, first, places, limits.threads) if len(places) else None
        return better_hits(prepared.one_sided.record, shard, limits, first, second)

    def close(self) -> None:
        self._shelf.close()
