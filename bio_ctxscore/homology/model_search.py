"""Anything against alignments or HMMs."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import BACKGROUND, Floats, Integers, offsets_of
from bio_ctxscore.context.structure_prediction import Prediction
from bio_ctxscore.formats.a3m import parse_a3m, write_a3m
from bio_ctxscore.formats.arrays import named_group, read_model
from bio_ctxscore.formats.database import Arrays
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.hmm.comparison import HMMScorer, PreparedHMM, block_path
from bio_ctxscore.hmm.model import ProfileHMM, as_hmm
from bio_ctxscore.homology.comparisons import Comparison, Limits
from bio_ctxscore.homology.hits import Hit, ModelDetails
from bio_ctxscore.homology.lanes import Lanes
from bio_ctxscore.homology.letters import STEPS_PER_BIT, LetterQuery
from bio_ctxscore.homology.model_vectors import ModelVectors
from bio_ctxscore.homology.shards import Shard, sequence_arrays
from bio_ctxscore.homology.statistics import WEIGHTS, Gumbel, NullModel, bundled_null_model, describe, peptide_caution
from bio_ctxscore.homology.vector_statistics import Described, PairStatistics
from bio_ctxscore.homology.vectors import VectorTargets
from bio_ctxscore.kernels.hmm import FEATURES
from bio_ctxscore.scoring.hmm_pair import corners_of
from bio_ctxscore.scoring.one_sided import letter_scores
from bio_ctxscore.scoring.pairwise import aligned_pairs, most_accurate_path
from bio_ctxscore.scoring.sides import Side

TOGETHER = "together_"
_PREFILTER_PVALUE = 0.2
_REALIGNED_PVALUE = 1e-3
_LATER_ADMIXTURE = 0.5  # Of the first round's.


class _Calibration(NamedTuple):
    null_model: NullModel
    homology: Floats
    vectors: ModelVectors


@cache
def _calibration() -> _Calibration:
    arrays = read_model(WEIGHTS / "models.npz")[1]
    vectors = ModelVectors(PairStatistics.from_arrays(named_group(arrays, TOGETHER)))
    return _Calibration(bundled_null_model("models"), arrays["homology"], vectors)


@dataclass(frozen=True)
class ModelTarget:
    """A target model's master sequence. `alignment` holds the rows that the database keeps of it, if any."""

    id: str
    description: str
    letters: str
    rows: bytes = field(repr=False, default=b"")

    @cached_property
    def alignment(self) -> MSA | None:
        return parse_a3m(self.rows.decode(), self.id, self.id)[0] if self.rows else None


def summary(model: PreparedHMM) -> Floats:
    """What a model's chance scores depend on: length, diversity, information, bias and predicted structure."""
    emissions, structure = model.columns[1:, :20], model.columns[1:, 20:FEATURES]
    information = np.log((np.square(emissions) / model.composition).sum(axis=1)).mean()
    bias = np.square(model.composition - BACKGROUND) @ (1 / BACKGROUND)
    own = np.log(len(emissions)), np.log(model.neff), information, np.sqrt(bias), structure.std()
    return np.array([*own, *structure[:, :2].mean(axis=0)], np.float32)


def pair_features(queries: Floats, targets: Floats) -> Floats:
    """Return the null model's inputs, but for the target's length. One side is a summary, the other a row a pair.

    Of a target only Neff is used. Its composition and structure are evidence of homology, not chance.
    """
    queries, targets = np.broadcast_arrays(queries.astype(float), targets)
    return np.column_stack([np.zeros(len(queries)), queries, np.exp(-queries[:, 0] / 2), targets[:, 1]])


def viterbi_log_counts(null_model: NullModel, queries: Floats, targets: Floats, bits: Floats) -> Floats:
    """Take summaries as `pair_features` does."""
    own, log_lengths = (side[:, 0].astype(float) for side in np.broadcast_arrays(queries, targets))
    intercept, slope = null_model.lines(pair_features(queries, targets), log_lengths)
    return intercept - slope * bits + peptide_caution(own + log_lengths)


class PreparedTarget(NamedTuple):
    record: SequenceRecord
    model: PreparedHMM
    rows: bytes
    described: Described | None


def model_arrays(targets: Sequence[PreparedTarget]) -> Arrays:
    records, models, rows, described = zip(*targets, strict=True)
    emissions = np.vstack([model.columns[1:, :20] for model in models])
    arrays = sequence_arrays(records) | {
        "columns": np.vstack([model.columns for model in models]),
        "compositions": np.array([model.composition for model in models]),
        "summaries": np.array([summary(model) for model in models]),
        "consensus": (emissions / np.sqrt(BACKGROUND)).argmax(axis=1).astype(np.uint8),
        "rows": np.frombuffer(b"".join(rows), np.uint8),
        "row_offsets": offsets_of(rows),
    }
    if described[0] is None:
        return arrays
    steps, summaries = zip(*described, strict=True)
    return arrays | {
        "vectors": np.vstack(steps),
        "vector_summaries": np.array(summaries),
        "mark": _calibration().vectors.mark,
    }


class ModelShard(Shard):
    @cached_property
    def lanes(self) -> Lanes:
        return Lanes.pack(self.arrays["consensus"], self.offsets)

    @cached_property
    def starts(self) -> Integers:
        """Each model has one more row than it has columns."""
        return self.offsets + np.arange(len(self.offsets))

    @cached_property
    def vectors(self) -> VectorTargets:
        return VectorTargets(self.arrays["vectors"], self.offsets)

    def model(self, k: int) -> PreparedHMM:
        columns = self.arrays["columns"][self.starts[k] : self.starts[k + 1]]
        return PreparedHMM(super().record(k).letters, columns, self.arrays["compositions"][k], self.neff(k))

    def neff(self, k: int) -> float:
        return math.exp(self.arrays["summaries"][k, 1])

    def record(self, k: int) -> Any:
        start, stop = self.arrays["row_offsets"][k : k + 2]
        return ModelTarget(*super().record(k), self.arrays["rows"][start:stop].tobytes())


class PreparedModel(NamedTuple):
    record: SequenceRecord
    model: PreparedHMM
    summary: Floats
    prefilter: tuple[LetterQuery, Gumbel] | None
    described: Described | None


class ModelComparison(Comparison):
    shard_residues = 1 << 18
    cells_a_second = 1e9

    def __init__(self, scorer: HMMScorer) -> None:
        self.scorer = scorer

    @property
    def provider(self) -> Any:
        return self.scorer.loaded_provider

    def _described(self, model: ProfileHMM) -> Described | None:
        return _calibration().vectors.describe(model.profile) if self.scorer.two_sided else None

    def prepare_target(self, target: Any) -> PreparedTarget:
        model, text = as_hmm(target), io.StringIO()
        if model.profile.alignment is not None:
            write_a3m(text, replace(model.profile.alignment, annotations={}))
        record = SequenceRecord(target.id, target.description, target.letters)
        rows = text.getvalue().encode("utf-8", "replace")
        return PreparedTarget(record, self.scorer.prepare(model), rows, self._described(model))

    def shard_arrays(self, targets: Sequence[Any], threads: int = 1) -> Arrays:
        return model_arrays(self.prepared(self.prepare_target, targets, threads))

    def open_shard(self, arrays: Arrays, first: int) -> ModelShard:
        return ModelShard(arrays, first)

    def prepare(self, query: Any, round_number: int, limits: Limits) -> PreparedModel:
        scorer = (
            self.scorer
            if round_number == 1
            else replace(self.scorer, admixture=self.scorer.admixture * _LATER_ADMIXTURE)
        )
        counted = as_hmm(query)
        model, prefilter = scorer.prepare(query if isinstance(query, Prediction) else counted), None
        if limits.prefiltered:
            letters = LetterQuery(Side(model.letters, letter_scores(model.columns[1:, :20], BACKGROUND)), 1, -5, -0.5)
            prefilter = letters, bundled_null_model("sequences").gumbel(describe(letters))
        record = SequenceRecord(query.id, query.description, query.letters)
        return PreparedModel(record, model, summary(model), prefilter, self._described(counted))

    def candidates(self, prepared: PreparedModel, shard: ModelShard) -> Integers:
        """Return the targets worth comparing, longest first. The prefilter scans their consensus sequences."""
        chosen = np.argsort(-shard.lengths, kind="stable")
        if prepared.prefilter is None:
            return chosen
        query, gumbel = prepared.prefilter
        bits = shard.lanes.scan(query.profile, query.open_cost, query.extend_cost) / STEPS_PER_BIT
        return chosen[gumbel.log_counts(bits, shard.lengths)[chosen] <= math.log(_PREFILTER_PVALUE)]

    def scores(self, query: PreparedHMM, shard: ModelShard, chosen: Integers) -> tuple[Floats, Floats, list[Integers]]:
        rows = shard.starts[chosen], shard.starts[chosen + 1]
        return self.scorer.viterbi_many(query, shard.arrays["columns"], *rows, shard.arrays["compositions"][chosen])

    def _log_counts(self, prepared: PreparedModel, shard: ModelShard, chosen: Integers, bits: Floats) -> Floats:
        return viterbi_log_counts(_calibration().null_model, prepared.summary, shard.arrays["summaries"][chosen], bits)

    def _with_vectors(
        self, prepared: PreparedModel, shard: ModelShard, chosen: Integers, bits: Floats, limit: float
    ) -> Floats:
        """Return the log counts of these Viterbi scores, with the two-sided ones if both sides have vectors."""
        (null_model, _, vectors), log_counts = _calibration(), self._log_counts(prepared, shard, chosen, bits)
        if prepared.described is None or not np.array_equal(shard.arrays.get("mark", ()), vectors.mark):
            return log_counts
        swapped = viterbi_log_counts(null_model, shard.arrays["summaries"][chosen], prepared.summary, bits)
        targets, summaries = shard.vectors.only(chosen), shard.arrays["vector_summaries"][chosen]
        return vectors.log_counts(prepared.described, targets, summaries, np.array([log_counts, swapped]), limit)

    def _hit(
        self, prepared: PreparedModel, shard: ModelShard, k: int, found: Any, size: float, blocked: Any = None
    ) -> Hit:
        bits, structure_bits, pairs, log_count = found
        corners, expected = corners_of(pairs), None
        if self.scorer.precision is not None and log_count <= math.log(_REALIGNED_PVALUE):
            posteriors = self.scorer.posteriors(shard.model(k), prepared.model, True, blocked, near=pairs)
            if len(realigned := most_accurate_path(posteriors, self.scorer.precision, True)):
                corners, expected = realigned, float(posteriors[aligned_pairs(realigned)].sum())
        offset, weight = _calibration().homology
        probability = 1 / (1 + math.exp(min(-offset + weight * log_count, 700)))
        details = ModelDetails(bits, structure_bits, probability, expected, prepared.model.neff, shard.neff(k))
        return Hit.of_path(prepared.record, shard.record(k), shard.first + k, corners, log_count, size, details)

    def _repeats(self, prepared: PreparedModel, shard: ModelShard, k: int, least: float, limits: Limits) -> list[Hit]:
        first, *others = self.scorer.alternatives(shard.model(k), prepared.model, self.scorer.alignments)
        blocked, hits = np.zeros((shard.lengths[k], len(prepared.model.letters)), bool), []
        block_path(blocked, first.pairs)
        for path in others:
            log_count = max(float(self._log_counts(prepared, shard, np.array([k]), np.array(path.bits))[0]), least)
            if log_count <= limits.log_count:
                hits.append(self._hit(prepared, shard, k, (*path, log_count), limits.size, blocked))
            block_path(blocked, path.pairs)
        return hits

    def compare(self, prepared: PreparedModel, shard: ModelShard, limits: Limits) -> list[Hit]:
        max_log_count, size = limits.log_count, limits.size
        if not len(chosen := self.candidates(prepared, shard)):
            return []
        bits, structure_bits, paths = self.scores(prepared.model, shard, chosen)
        log_counts, hits = self._with_vectors(prepared, shard, chosen, bits, max_log_count), []
        for n in np.flatnonzero(log_counts <= max_log_count).tolist():
            found = float(bits[n]), float(structure_bits[n]), paths[n], float(log_counts[n])
            hits.append(self._hit(prepared, shard, int(chosen[n]), found, size))
            if self.scorer.alignments > 1:
                hits += self._repeats(prepared, shard, int(chosen[n]), found[-1], limits)
        return hits
