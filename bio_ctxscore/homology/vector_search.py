"""Sequences against sequences, with a two-sided scorer.

Vectors are trained for remote kinship, and undervalue a short, close match or what an alignment knows. So each
pair is also scored one-sided. Each way has a share of the false hits allowed, and the better one is reported.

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
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.homology.comparisons import Comparison, Limits
from bio_ctxscore.homology.hits import Hit
from bio_ctxscore.homology.letters import SequenceShard
from bio_ctxscore.homology.sequence_search import (
    Calibrated,
    SequenceComparison,
    one_sided_hits,
    passing_log_count,
    significant_hits,
)
from bio_ctxscore.homology.shards import sequence_arrays
from bio_ctxscore.homology.statistics import NullModel
from bio_ctxscore.homology.vectors import NEARLY_ALL, VectorQuery, VectorTargets, with_offset
from bio_ctxscore.scoring.two_sided import EXTEND_GAP_SCORE, OPEN_GAP_SCORE, WIDTH, TwoSidedScorer

_GAPPED_PASSES = 2000  # Chance hits that get through the second prefilter, out of a whole database.
ROUGH_GAIN = 1.15  # The leading components give less of a homologue's score than all do.
_ONE_SIDED_SHARE = 0.4
_BEYOND_DOUBT = -30.0  # A one-sided log count that needs no second opinion.
_CHANCE_BACKWARDS = -4.0  # A log count. What a hit scores backwards beyond this, it loses with a gain.
_BACKWARDS_GAIN = 2.0
DECOY_COUNT, DECOY_LENGTH = 48, 100
SUMMARY = 3


def summarise(steps: Integers, signs: Integers, decoys: VectorTargets) -> Floats:
    """Return what a protein's chance scores depend on: ln of two quantiles of its scores against decoys, and length."""
    bits = np.sort(VectorQuery(steps * signs, OPEN_GAP_SCORE, EXTEND_GAP_SCORE).scores(decoys))
    # Not the very best, which may be relatives.
    usual, high = bits[: len(bits) * 2 // 3].mean(), bits[len(bits) * 2 // 3 : len(bits) * 19 // 20].mean()
    return np.log([usual + 1, high + 1, len(steps)], dtype=np.float32)


def pair_features(query: Floats, targets: Floats) -> Floats:
    """Return the null model's inputs, but for the target's length. The first is a usual score in bits."""
    own = np.broadcast_to(query, targets.shape)
    usual = np.exp(own[:, 0]) + np.exp(targets[:, 0])
    return np.column_stack(
        [usual / 2, own[:, 0], own[:, 1] - own[:, 0], own[:, 2], targets[:, 0], targets[:, 1] - targets[:, 0]]
    )


def decoy_targets(vectors: Integers) -> VectorTargets:
    return VectorTargets(vectors, np.arange(0, len(vectors) + 1, DECOY_LENGTH))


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
        self.null_model = NullModel(*(scorer.null_model[name] for name in NullModel._fields))
        self.decoys, self._shelf = decoy_targets(scorer.null_model["decoys"]), _Shelf()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.scorer, self.stores)

    def _described(self, record: Any) -> tuple[Integers, Floats]:
        steps = with_offset(self.scorer.steps([record.letters])[0], self.scorer.head.offset)
        return steps, summarise(steps, self.scorer.head.signs, self.decoys)

    def shard_arrays(self, targets: Sequence[Any], threads: int = 1) -> Arrays:
        if not self.stores:
            return sequence_arrays(targets)
        steps, summaries = zip(*self.prepared(self._described, targets, threads), strict=True)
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
        def put(record: SequenceRecord) -> None:
            self._shelf.put(record.id, *self._described(record))  # type: ignore[arg-type]

        def missing() -> list[Any]:
            absent = (k for k in members.tolist() if shard.first + k not in self._shelf.places)
            return [shard.record(k)._replace(id=shard.first + k) for k in absent]

        if missing():
            with self._shelf.lock:  # One task at a time, on all threads, so that no target is prepared twice.
                self.prepared(put, missing(), threads)

    def prepare(self, query: Any, round_number: int, limits: Limits) -> PreparedVectors:
        one_sided, (steps, summary) = self.one_sided.prepare(query, round_number, limits), self._described(query)
        if self.stores and self.encoder:  # Whoever pays for such an index wants what no profile would pick.
            one_sided = one_sided._replace(ungapped=None)
        vectors = VectorQuery(steps * self.scorer.head.signs, self.scorer.open_gap_score, self.scorer.extend_gap_score)
        return PreparedVectors(
            one_sided._replace(gumbel=one_sided.gumbel.times(1 / _ONE_SIDED_SHARE)), vectors, summary
        )

    def _lines(self, prepared: PreparedVectors, summaries: Floats) -> Floats:
        gumbel = self.null_model.gumbel(pair_features(prepared.summary, summaries), summaries[:, -1])
        # The last digits of a matrix product depend on how many rows it has.
        return np.array(gumbel.times(1 / (1 - _ONE_SIDED_SHARE)), np.float32).astype(float)

    def _promising(
        self, prepared: PreparedVectors, shard: VectorShard, members: Integers, log_counts: Floats, limits: Limits
    ) -> Integers:
        """Choose the members to score two-sided, given their one-sided `log_counts`."""
        open_to_doubt, threshold = log_counts > _BEYOND_DOUBT, passing_log_count(_GAPPED_PASSES, limits)
        if threshold == np.inf:
            return members[open_to_doubt]
        passed = log_counts <= threshold
        if self.stores and len(members):
            targets, summaries = self._vectors(shard, members, limits.threads)
            intercepts, slopes = self._lines(prepared, summaries)
            passed |= intercepts - slopes * ROUGH_GAIN * prepared.query.rough_scores(targets) <= threshold
        return members[open_to_doubt & passed]

    def _two_sided_hits(
        self, prepared: PreparedVectors, shard: VectorShard, members: Integers, limits: Limits
    ) -> list[Hit]:
        (targets, summaries), query = self._vectors(shard, members, limits.threads), prepared.query
        lines = self._lines(prepared, summaries)

        def align(chosen: Integers) -> tuple[list[Integers], Floats]:
            paths, (intercepts, slopes) = query.paths(targets, chosen), lines[:, chosen]
            excess = query.backwards_scores(targets, chosen, paths) - (intercepts - _CHANCE_BACKWARDS) / slopes
            return paths, _BACKWARDS_GAIN * np.maximum(excess, 0)

        return significant_hits(prepared.one_sided.record, shard, members, query.scores(targets), lines, align, limits)

    def compare(self, prepared: PreparedVectors, shard: VectorShard, limits: Limits) -> list[Hit]:
        members, log_counts, hits = one_sided_hits(prepared.one_sided, shard, limits)
        best = {hit.target_index: hit for hit in hits}
        if len(members := self._promising(prepared, shard, members, log_counts, limits)):
            for hit in self._two_sided_hits(prepared, shard, members, limits):
                if hit.log_pvalue < best.setdefault(hit.target_index, hit).log_pvalue:
                    best[hit.target_index] = hit
        return list(best.values())

    def close(self) -> None:
        self._shelf.close()
