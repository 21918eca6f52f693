"""Search with any scorer that prepares its targets, such as threading, on the pair kernels."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import BACKGROUND, Floats, Integers, decode
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.database import Arrays
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.homology.comparisons import Comparison, Limits
from bio_ctxscore.homology.hits import Hit
from bio_ctxscore.homology.letters import SequenceShard
from bio_ctxscore.homology.sequence_search import Calibrated, Scanned, SequenceComparison, scan_one_sided
from bio_ctxscore.homology.shards import Shard, sequence_arrays
from bio_ctxscore.homology.statistics import DECOY_LENGTH, LOG_LENGTHS, Gumbel, NullModel, peptide_caution
from bio_ctxscore.homology.together import TOGETHER_SHARE, better_hits, with_bonus
from bio_ctxscore.scoring.one_sided import ProfileScorer
from bio_ctxscore.scoring.pairwise import Gaps, Query, Target, Targets
from bio_ctxscore.scoring.sides import for_local_mode
from bio_ctxscore.structure import Template

LONGEST_CALIBRATED = 1500
_DECOY_COUNT = 64
_DECOY_LENGTHS = np.array([DECOY_LENGTH // 4, DECOY_LENGTH, DECOY_LENGTH * 4])
_TAIL_ALLOWANCE = 1.5  # Real unrelated proteins spread this much wider than decoys, at most.


def _decoy(length: int, structured: bool, rng: np.random.RandomState) -> Any:
    letters = decode(rng.choice(20, length, p=BACKGROUND))
    if not structured:
        return letters
    states, helical = "", rng.random_sample()
    while len(states) < length:
        states += "C" * rng.randint(2, 9) + (
            "H" * rng.randint(5, 20) if rng.random_sample() < helical else "E" * rng.randint(3, 9)
        )
    return Template.from_annotation(letters, states[:length])


class PreparedShard(Shard):
    @cached_property
    def targets(self) -> Targets:
        return Targets(self.arrays.get("rows"), self.arrays.get("weights"), self.arrays.get("gap_rows"), self.offsets)

    @cached_property
    def sequences(self) -> SequenceShard:
        return SequenceShard(self.arrays, self.first)

    @cached_property
    def widest_code(self) -> int:
        return int(self.arrays["rows"].max())

    def record(self, k: int) -> Any:
        record, rows = super().record(k), slice(self.offsets[k], self.offsets[k + 1])
        if "states" not in self.arrays:
            return record
        numbers, states = (
            self.arrays["numbers"][rows].astype(str).tolist(),
            self.arrays["states"][rows].tobytes().decode(),
        )
        return Template(*record, states, self.arrays["accessibility"][rows], numbers)


class PreparedQuery:
    def __init__(self, query: Query, bits_per_unit: float) -> None:
        self.query, self.bits_per_unit = query, bits_per_unit

    def scores(self, shard: PreparedShard) -> Floats:
        """Return every target's local score in bits, scaled down where both are longer than calibration reaches."""
        shrink = np.minimum(1, LONGEST_CALIBRATED / np.minimum(shard.lengths, self.query.length))
        return self.query.local_scores(shard.targets, np.arange(len(shard.lengths))) * self.bits_per_unit * shrink

    def paths(self, shard: PreparedShard, chosen: Integers) -> tuple[list[Integers], Floats]:
        return self.query.local_paths(shard.targets, chosen), np.zeros(len(chosen))


class PreparedComparison(Comparison):
    """A scorer that rests on two-sided vectors is used `together` with their provider's one-sided scores."""

    shard_residues = 1 << 15
    cells_a_second = 1e9

    def __init__(self, scorer: Any, structured: bool) -> None:
        self.scorer, self.structured = for_local_mode(scorer), structured
        self.gaps = Gaps.with_free_ends(self.scorer.open_gap_score, self.scorer.extend_gap_score)
        self.null_model = NullModel(**scorer.null_model) if getattr(scorer, "null_model", None) else None
        provider = getattr(getattr(self.scorer, "two_sided", None), "provider", None)
        self.one_sided: Any = provider and SequenceComparison(ProfileScorer(provider))
        self._widest: Target | None = None
        self._decoys: dict[int, PreparedShard] = {}

    def shard_of(self, targets: Sequence[Any]) -> PreparedShard:
        return PreparedShard(self.shard_arrays(targets))

    def shard_arrays(self, targets: Sequence[Any], threads: int = 1) -> Arrays:
        prepared = self.prepared(lambda target: Target(self.scorer.prepare_target(target)), targets, threads)
        self._widest = max([*prepared, self._widest or prepared[0]], key=lambda target: target.width)
        arrays = {name: array for name, array in Targets.of(prepared)._asdict().items() if array is not None}
        if self.structured:
            arrays["states"] = np.frombuffer("".join(t.secondary_structure for t in targets).encode(), np.uint8)
            arrays["accessibility"] = np.concatenate([t.accessibility for t in targets], dtype=np.float32)
            arrays["numbers"] = np.array(
                [number.encode("ascii", "replace") for t in targets for number in t.residue_numbers]
            )
        return arrays | sequence_arrays(targets)

    def open_shard(self, arrays: Arrays, first: int) -> PreparedShard:
        return PreparedShard(arrays, first)

    def _decoy_scores(self, query: PreparedQuery, length: int) -> Floats:
        if length not in self._decoys:
            rng = np.random.RandomState(length)
            decoys = [_decoy(length, self.structured, rng) for _ in range(_DECOY_COUNT)]
            records = decoys if self.structured else [SequenceRecord("", "", letters) for letters in decoys]
            self._decoys[length] = self.shard_of(records)
        assert self._widest is not None
        query.query.check(self._widest)
        return query.scores(self._decoys[length])

    def query_of(self, query: Any) -> PreparedQuery:
        return PreparedQuery(Query(self.scorer.prepare_query(query), self.gaps), self.scorer.bits_per_unit)

    def describe(self, query: PreparedQuery) -> Floats:
        """Return a query's features for the null model. The first is its mean score against the decoys, in bits."""
        chance, length = self._decoy_scores(query, DECOY_LENGTH), query.query.length
        return np.array([chance.mean(), chance.mean(), chance.std(), np.log(length), length**-0.5])

    def _simulated_gumbel(self, query: PreparedQuery) -> Gumbel:
        """Without a null model: the moments of the decoys' scores, widened, and extrapolated generously."""
        scores = np.array([self._decoy_scores(query, length) for length in _DECOY_LENGTHS.tolist()])
        logs, means = np.log(_DECOY_LENGTHS), scores.mean(axis=1)
        further = 2 * np.maximum(LOG_LENGTHS - logs[-1], 0) * max(means[-1] - means[-2], 0) / (logs[-1] - logs[-2])
        spread = np.interp(LOG_LENGTHS, logs, np.maximum.accumulate(scores.std(axis=1))).clip(1)
        slope = np.pi / np.sqrt(6) / (spread * _TAIL_ALLOWANCE)
        return Gumbel(slope * (np.interp(LOG_LENGTHS, logs, means) + further), slope)

    def prepare(self, query: Any, round_number: int, limits: Limits) -> tuple[Calibrated, Calibrated | None]:
        prepared = self.query_of(query)
        gumbel = (
            self.null_model.gumbel(self.describe(prepared)) if self.null_model else self._simulated_gumbel(prepared)
        )
        if self.structured:
            gumbel = gumbel.times(np.exp(peptide_caution(np.log(prepared.query.length) + LOG_LENGTHS)))
        one_sided = self.one_sided and self.one_sided.prepare(query, round_number, limits)._replace(ungapped=None)
        return Calibrated(SequenceRecord(query.id, query.description, query.letters), prepared, gumbel), one_sided

    def compare(
        self, prepared: tuple[Calibrated, Calibrated | None], shard: PreparedShard, limits: Limits
    ) -> list[Hit]:
        (record, query, gumbel, _), one_sided = prepared
        if shard.targets.rows is not None and shard.widest_code >= query.query.values.shape[1]:
            raise SettingError("the scorer prepared a query and a target that do not fit each other")
        members, bits, paths = np.arange(len(shard.lengths)), query.scores(shard), partial(query.paths, shard)
        if one_sided is None:
            return Scanned.of(members, bits, gumbel.at(shard.lengths), paths).hits(record, shard, limits)
        first = scan_one_sided(one_sided, shard.sequences, limits)
        scored = members, bits, np.array(gumbel.times(1 / TOGETHER_SHARE).at(shard.lengths)), paths
        # Decoys tell nothing of the bonus, so it needs a null model.
        second = with_bonus(first, *scored) if self.null_model else Scanned.of(*scored)
        return better_hits(record, shard, limits, first, second)
