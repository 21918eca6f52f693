"""Calibrate the E-values and the probability of homology of HMM-HMM search."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.arrays import as_group
from bio_ctxscore.formats.records import MSA
from bio_ctxscore.hmm.comparison import HMMScorer
from bio_ctxscore.hmm.model import as_hmm
from bio_ctxscore.homology.model_search import TOGETHER, ModelComparison, ModelShard, pair_features, viterbi_log_counts
from bio_ctxscore.homology.model_vectors import ModelVectors, viterbi_bonus
from bio_ctxscore.homology.together import standing_alone
from bio_ctxscore.homology.vectors import VectorTargets
from bio_ctxscore.training.null_model import fit_to_pairs, fold_of
from bio_ctxscore.training.pair_statistics import fitted

_TAIL = 0.04
_DEPTHS = (1, 5, 20)  # Rows that a family is cut to.


def _variant(msa: MSA, rng: np.random.Generator) -> MSA:
    """The alignment with fewer rows, and sometimes only a short stretch of it."""
    rows = _DEPTHS[rng.integers(len(_DEPTHS))]
    msa = msa.subset(np.union1d(1 + rng.permutation(len(msa.matches) - 1)[: rows - 1], [0]))
    if rng.random() < 0.25:
        length = min(int(rng.integers(5, 50)), msa.matches.shape[1])
        start = rng.integers(msa.matches.shape[1] - length + 1)
        return MSA(msa.id, "", msa.headers, np.ascontiguousarray(msa.matches[:, start : start + length]))
    return msa


def _logistic(log_counts: Floats, related: Floats) -> Floats:
    """Return the offset and weight in P(related) = 1 / (1 + exp(weight * log_count - offset)), by Newton's method."""
    inputs, values = np.column_stack([np.ones(len(related)), -log_counts.clip(-25)]), np.zeros(2)
    for _ in range(30):
        predicted = 1 / (1 + np.exp(-(inputs @ values).clip(-30, 30)))
        curvature = inputs.T @ (inputs * (predicted * (1 - predicted))[:, None]) + np.eye(2)
        values += np.linalg.solve(curvature, inputs.T @ (related - predicted) - values)
    return values


def train_model_statistics(alignments: Sequence[MSA], classes: Mapping[str, str], *, seed: int = 0) -> dict[str, Any]:
    """Compare every family with every other. `classes` gives SCOP classes by id; other families are passed over."""
    rng, comparison = np.random.default_rng(seed), ModelComparison(HMMScorer(two_sided=False))
    labelled = [msa for msa in alignments if fold_of(classes.get(msa.id, ""))]
    if len({fold_of(classes[msa.id]) for msa in labelled}) < 10:
        raise InputError("calibration needs alignments of at least ten folds, with their SCOP classes in a FASTA file")
    families = labelled + [_variant(msa, rng) for msa in labelled[::2]]
    shard = ModelShard(comparison.shard_arrays(families))
    names, folds = np.array([(msa.id, fold_of(classes[msa.id])) for msa in families]).T
    summaries, order, parts = shard.arrays["summaries"], np.argsort(-shard.lengths, kind="stable"), []
    vectors = ModelVectors()
    described = [vectors.describe(as_hmm(msa).profile) for msa in families]
    targets, own = VectorTargets.of([each.steps for each in described]), np.array([each.summary for each in described])
    for k in range(len(families)):
        chosen = order[names[order] != names[k]]
        scores = (
            comparison.scores(shard.model(k), shard, chosen)[0],
            vectors.query(described[k].steps).scores(targets)[chosen],
        )
        parts.append((np.full(len(chosen), k), chosen, *scores))
    first, second, bits, together = map(np.concatenate, zip(*parts, strict=True))
    sides, apart = (summaries[first], summaries[second]), folds[first] != folds[second]
    log_lengths = sides[1][:, 0]
    model = fit_to_pairs(pair_features(*sides)[apart], log_lengths[apart], bits[apart], _TAIL, rng)
    by_viterbi = np.array([viterbi_log_counts(model, a, b, bits) for a, b in (sides, sides[::-1])])
    together += viterbi_bonus(by_viterbi)
    features = vectors.statistics.features(own[first], own[second])
    statistics = fitted(vectors.statistics, [(features[apart], log_lengths[apart], together[apart])], rng)
    lines = statistics.lines_of(features, log_lengths, together)
    homology = _logistic(np.minimum(lines[0] - lines[1] * together, standing_alone(by_viterbi[0])), ~apart)
    return model._asdict() | {"homology": homology} | as_group(statistics.arrays(), TOGETHER)
