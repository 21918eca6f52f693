"""Sequences or alignments against sequences, with scores from the query's side alone."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.database import Arrays
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.homology.comparisons import Comparison, Limits
from bio_ctxscore.homology.hits import Hit
from bio_ctxscore.homology.letters import STEPS_PER_BIT, LetterQuery, SequenceShard, gap_steps
from bio_ctxscore.homology.shards import Shard, sequence_arrays
from bio_ctxscore.homology.statistics import Gumbel, bundled_null_model, describe, ungapped_gumbel
from bio_ctxscore.scoring.sides import Scorer

_CHEAPEST_OPENING_BITS = 4.5
_GREATEST_OFFSET = 0.1
UNGAPPED_PASSES = 15_000  # Random targets that get through the first prefilter. Of real ones, three times as many do.
_LEAST_SAVING = 0.5  # A prefilter that passes a greater share is left out.
_HEADROOM = 30  # A prefilter passes this many times the share of targets that are to be reported.


def passing_log_count(passes: float, limits: Limits) -> float:
    """Return the threshold of a prefilter that lets about `passes` chance hits through. It is infinite when idle."""
    if not limits.prefiltered:
        return math.inf
    threshold = max(math.log(passes / limits.prefiltered), limits.log_count + math.log(_HEADROOM))
    return threshold if threshold < math.log(_LEAST_SAVING) else math.inf


class Calibrated(NamedTuple):
    """`ungapped` is the distribution of the first prefilter's scores, if that is in use."""

    record: SequenceRecord
    query: Any
    gumbel: Gumbel
    ungapped: Gumbel | None = None


class Scanned(NamedTuple):
    """The scores of some `members` of a shard, as log counts. `slopes` are in nats a bit.

    `paths` takes indices into `members`, and returns their paths and the bits that each loses to repeats.
    """

    members: Integers
    log_counts: Floats
    slopes: Floats
    paths: Callable[[Integers], tuple[list[Integers], Floats]]

    @classmethod
    def of(cls, members: Integers, bits: Floats, lines: Any, paths: Any) -> Self:
        """`lines` (2, members) are the intercepts and slopes of the log counts."""
        return cls(members, np.where(bits > 0, lines[0] - lines[1] * bits, np.inf), lines[1], paths)

    def aligned(self, chosen: Integers) -> tuple[list[Integers], Floats]:
        paths, explained = self.paths(chosen)
        return paths, self.log_counts[chosen] + self.slopes[chosen] * explained

    def hits(self, record: SequenceRecord, shard: Shard, limits: Limits, reported: Any = np.asarray) -> list[Hit]:
        """Align the members that may be significant. `reported` turns log counts into those of the hits."""
        chosen = np.flatnonzero((reported(self.log_counts) <= limits.log_count) & (self.log_counts < np.inf))
        paths, log_counts = self.aligned(chosen)
        return [
            Hit.of_path(record, shard.record(k), shard.first + k, path, count, limits.size)
            for k, path, count in zip(self.members[chosen].tolist(), paths, reported(log_counts).tolist(), strict=True)
            if count <= limits.log_count
        ]


def scan_one_sided(prepared: Calibrated, shard: SequenceShard, limits: Limits) -> Scanned:
    """Score the targets that pass the first prefilter."""
    _, query, gumbel, ungapped = prepared
    members = np.arange(len(shard.lengths))
    if ungapped is not None:
        log_counts = ungapped.log_counts(query.ungapped_scores(shard), shard.lengths)
        members = members[log_counts <= passing_log_count(UNGAPPED_PASSES, limits)]
    lines = gumbel.at(shard.lengths[members])
    return Scanned.of(members, query.scores(shard, members), lines, lambda chosen: query.paths(shard, members[chosen]))


class SequenceComparison(Comparison):
    """One-sided scores on the byte scan."""

    shard_residues = 1 << 22
    cells_a_second = 2e10
    prepares_targets = False

    def __init__(self, scorer: Scorer) -> None:
        assert scorer.open_gap_score is not None and scorer.extend_gap_score is not None
        self.scorer, self.gaps = scorer, (scorer.open_gap_score, scorer.extend_gap_score)
        open_cost, extend_cost = (gap_steps(score, scorer.bits_per_unit) for score in self.gaps)
        # Past these limits chance alignments grow with the sequences, and no E-value holds.
        if not (open_cost >= _CHEAPEST_OPENING_BITS * STEPS_PER_BIT and 1 <= extend_cost <= open_cost):
            raise SettingError(
                f"a search needs gaps that cost at least {_CHEAPEST_OPENING_BITS} bits to open, and from "
                f"{1 / STEPS_PER_BIT} bits up to that to extend; lower the gap scores"
            )
        if getattr(scorer, "offset", 0) > _GREATEST_OFFSET:
            raise SettingError(f"a search needs a score offset of at most {_GREATEST_OFFSET} bits")

    def shard_arrays(self, targets: Sequence[Any], threads: int = 1) -> Arrays:
        return sequence_arrays(targets)

    def open_shard(self, arrays: Arrays, first: int) -> SequenceShard:
        return SequenceShard(arrays, first)

    def prepare(self, query: Any, _round: int, limits: Limits) -> Calibrated:
        letters = LetterQuery(self.scorer.prepare_query(query), self.scorer.bits_per_unit, *self.gaps)
        record = SequenceRecord(query.id, query.description, query.letters)
        ungapped = None if passing_log_count(UNGAPPED_PASSES, limits) == math.inf else ungapped_gumbel(letters)
        return Calibrated(record, letters, bundled_null_model("sequences").gumbel(describe(letters)), ungapped)

    def compare(self, prepared: Calibrated, shard: SequenceShard, limits: Limits) -> list[Hit]:
        return scan_one_sided(prepared, shard, limits).hits(prepared.record, shard, limits)
