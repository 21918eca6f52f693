"""Scoring many sequences with one row of scores a query position."""

from functools import cached_property

import numpy as np

from bio_ctxscore.alphabet import BACKGROUND, Floats, Integers, offsets_of
from bio_ctxscore.homology.lanes import Lanes, byte_profile
from bio_ctxscore.homology.shards import Shard
from bio_ctxscore.kernels import ungapped
from bio_ctxscore.kernels.network import window_means
from bio_ctxscore.kernels.repeats import repeat_bits
from bio_ctxscore.kernels.scan import SATURATED
from bio_ctxscore.scoring.one_sided import letter_scores
from bio_ctxscore.scoring.pairwise import Gaps, Query, Targets
from bio_ctxscore.scoring.sides import Side

STEPS_PER_BIT = 4
_COMPOSITION_SHARE = 0.7  # How far the null moves to the query's own composition, in log space.
_MOST_UNCORRECTED_BITS = 0.15  # What a plentiful residue may keep of its advantage.
_COMPOSITION_REACH = 40  # Residues to either side.
_REGISTER_GAIN = 1.3
_CHANCE_REPEAT_BITS = 7.0  # What `repeat_bits` finds in ordinary alignments.


def correct_composition(bits: Floats) -> Floats:
    """Rescore (length, letters) log odds against a null that leans to the profile's own local composition."""
    probabilities = BACKGROUND * np.exp2(bits[:, :20])
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    local = window_means(probabilities, offsets_of([bits]), _COMPOSITION_REACH)
    excess = np.log2((local + 1e-8) / BACKGROUND)
    null = BACKGROUND * np.exp2(np.maximum(_COMPOSITION_SHARE * excess, excess - _MOST_UNCORRECTED_BITS))
    shift = letter_scores(null / null.sum(axis=1, keepdims=True), BACKGROUND)
    return bits - shift * (bits.max(axis=1, keepdims=True) > 0)  # An X still gains nothing.


class SequenceShard(Shard):
    @cached_property
    def targets(self) -> Targets:
        return Targets(self.codes[:, None], None, None, self.offsets)

    @cached_property
    def lanes(self) -> Lanes:
        return Lanes.pack(self.codes, self.offsets)


class LetterQuery:
    """A query's corrected scores in whole steps, which both the byte scan and the pair kernel sum exactly."""

    def __init__(self, side: Side, bits_per_unit: float, open_score: float, extend_score: float) -> None:
        assert side.values is not None
        self.letters = side.letters
        self.steps = np.rint(correct_composition(side.values * bits_per_unit) * STEPS_PER_BIT).clip(-127, 127)
        self.profile = byte_profile(self.steps)
        self.open_cost, self.extend_cost = (gap_steps(score, bits_per_unit) for score in (open_score, extend_score))

    @cached_property
    def odds(self) -> Floats:
        """(letters, length)"""
        return np.exp2(np.ascontiguousarray(self.steps.T, np.float32) / STEPS_PER_BIT)

    @cached_property
    def _query(self) -> Query:
        return Query(Side(self.letters, self.steps), Gaps.with_free_ends(-self.open_cost, -self.extend_cost))

    @cached_property
    def _spread(self) -> Integers:
        return ungapped.spread(self.profile)

    def ungapped_scores(self, shard: SequenceShard) -> Floats:
        """Return about every target's best score without gaps, in bits."""
        return ungapped.ungapped_scores(self._spread, shard.codes, shard.offsets) / STEPS_PER_BIT

    def scores(self, shard: SequenceShard, members: Integers | None = None) -> Floats:
        """Return the Smith-Waterman score of every target, or of the `members`, in bits."""
        members = np.arange(len(shard.lengths)) if members is None else members
        lanes = shard.lanes if len(members) == len(shard.lengths) else Lanes.pack(shard.codes, shard.offsets, members)
        steps = lanes.scan(self.profile, self.open_cost, self.extend_cost)
        if len(unknown := np.flatnonzero(steps == SATURATED)):
            steps[unknown] = self._query.local_scores(shard.targets, members[unknown])
        return steps / STEPS_PER_BIT

    def paths(self, shard: SequenceShard, chosen: Integers) -> tuple[list[Integers], Floats]:
        """Return the chosen targets' paths, and the bits of each that repeats or biased composition explain."""
        if not (paths := self._query.local_paths(shard.targets, chosen)):
            return [], np.zeros(0)
        explained = repeat_bits(self.odds, shard.codes, shard.offsets, chosen, np.concatenate(paths), offsets_of(paths))
        return paths, _repeat_penalty(explained)


def _repeat_penalty(bits: Floats) -> Floats:
    """Nothing for what chance gives, and then more than the bits, because a repeat can pick its best register."""
    return np.clip(2 * (bits - _CHANCE_REPEAT_BITS), 0, _REGISTER_GAIN * bits)


def gap_steps(score: float, bits_per_unit: float) -> int:
    return round(min(-score * bits_per_unit * STEPS_PER_BIT, 127))
