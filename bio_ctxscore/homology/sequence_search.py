"""Sequences or alignments against sequences."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.database import Arrays
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.homology.hits import Hit
from bio_ctxscore.homology.letters import STEPS_PER_BIT, LetterQuery, SequenceShard, gap_steps
from bio_ctxscore.homology.shards import sequence_arrays
from bio_ctxscore.homology.statistics import Gumbel, bundled_null_model, describe
from bio_ctxscore.scoring.sides import Scorer

_CHEAPEST_OPENING_BITS = 4.5
_GREATEST_OFFSET = 0.1


class Calibrated(NamedTuple):
    record: SequenceRecord
    query: Any
    gumbel: Gumbel


def significant_hits(prepared: Calibrated, shard: Any, max_log_count: float, size: float) -> list[Hit]:
    """Score a shard, and align the targets that may be significant."""
    record, query, gumbel = prepared
    bits = query.scores(shard)
    chosen = np.flatnonzero((gumbel.log_counts(bits, shard.lengths) <= max_log_count) & (bits > 0))
    paths, explained = query.paths(shard, chosen)
    log_counts = gumbel.log_counts(bits[chosen] - explained, shard.lengths[chosen])
    return [
        Hit.of_path(record, shard.record(k), shard.first + k, path, log_count, size)
        for k, path, log_count in zip(chosen.tolist(), paths, log_counts.tolist(), strict=True)
        if log_count <= max_log_count
    ]


class SequenceComparison:
    """One-sided scores on the byte scan."""

    shard_residues = 1 << 21
    cells_a_second = 2e10
    compare = staticmethod(significant_hits)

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

    def prepare_target(self, target: Any) -> Any:
        return target

    def shard_arrays(self, targets: Sequence[Any]) -> Arrays:
        return sequence_arrays(targets)

    def open_shard(self, arrays: Arrays, first: int) -> SequenceShard:
        return SequenceShard(arrays, first)

    def prepare(self, query: Any, _round: int) -> Calibrated:
        letters = LetterQuery(self.scorer.prepare_query(query), self.scorer.bits_per_unit, *self.gaps)
        record = SequenceRecord(query.id, query.description, query.letters)
        return Calibrated(record, letters, bundled_null_model("sequences").gumbel(describe(letters)))
