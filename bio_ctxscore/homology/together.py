"""One-sided evidence beside a score that is trained for remote kinship.

Such a score undervalues identical residues. So each pair is also scored one-sided, which earns it a bonus. A short,
close match may do better on that alone. Each way has a share of the false hits allowed, and the better is reported.
"""

from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.homology.comparisons import Limits
from bio_ctxscore.homology.hits import Hit
from bio_ctxscore.homology.sequence_search import Scanned
from bio_ctxscore.homology.shards import Shard

TOGETHER_SHARE = 0.7  # Of the false hits allowed.
_CHANCE_ONE_SIDED = -2.0  # A log count. Each nat beyond it adds to the bonus.
_BITS_A_NAT = 2.75
_STANDS_ALONE = -14.0  # A log count. Weaker one-sided hits get ever less of their share.


def one_sided_bonus(log_counts: Floats) -> Floats:
    return _BITS_A_NAT * np.maximum(_CHANCE_ONE_SIDED - log_counts, 0)


def standing_alone(log_counts: Floats) -> Floats:
    """Return the log counts that one-sided hits are reported with."""
    return log_counts - np.log(1 - TOGETHER_SHARE) + np.maximum(log_counts - _STANDS_ALONE, 0) / 2


def with_bonus(first: Scanned, places: Integers, bits: Floats, lines: Floats, paths: Any) -> Scanned:
    """Add the bonus from the one-sided scan `first` to the `bits` of its members at `places`."""
    bonus = one_sided_bonus(first.log_counts[places])

    def align(chosen: Integers) -> tuple[list[Integers], Floats]:
        (found, lost), helped = paths(chosen), np.flatnonzero(bonus[chosen])
        lost[helped] += bonus[chosen[helped]] - one_sided_bonus(first.aligned(places[chosen[helped]])[1])
        return found, lost

    return Scanned.of(first.members[places], np.where(bits > 0, bits + bonus, 0), lines, align)


def better_hits(
    record: SequenceRecord, shard: Shard, limits: Limits, first: Scanned, second: Scanned | None
) -> list[Hit]:
    best = {hit.target_index: hit for hit in first.hits(record, shard, limits, standing_alone)}
    for hit in second.hits(record, shard, limits) if second else ():
        if hit.log_pvalue < best.setdefault(hit.target_index, hit).log_pvalue:
            best[hit.target_index] = hit
    return list(best.values())
