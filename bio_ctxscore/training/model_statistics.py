"""Calibrate the E-values and the probability of homology of HMM-HMM search."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.records import MSA
from bio_ctxscore.hmm.comparison import HMMScorer
from bio_ctxscore.homology.model_search import ModelComparison, ModelShard, pair_features
from bio_ctxscore.training.null_model import fit_to_pairs, fold_of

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
    rng, comparison = np.random.default_rng(seed), ModelComparison(HMMScorer())
    labelled = [msa for msa in alignments if fold_of(classes.get(msa.id, ""))]
    if len({fold_of(classes[msa.id]) for msa in labelled}) < 10:
        raise InputError("calibration needs alignments of at least ten folds, with their SCOP classes in a FASTA file")
    families = labelled + [_variant(msa, rng) for msa in labelled[::2]]
    shard = ModelShard(comparison.shard_arrays(families))
    names, folds = np.array([(msa.id, fold_of(classes[msa.id])) for msa in families]).T
    summaries, order, parts = shard.arrays["summaries"], np.argsort(-shard.lengths, kind="stable"), []
    for k in range(len(families)):
        chosen = order[names[order] != names[k]]
        bits = comparison.scores(shard.model(k), shard, chosen)[0]
        parts.append(
            (pair_features(summaries[k], summaries[chosen]), summaries[chosen, 0], bits, folds[chosen] == folds[k])
        )
    features, log_lengths, bits, related = (np.concatenate(column) for column in zip(*parts, strict=True))
    model = fit_to_pairs(features[~related], log_lengths[~related], bits[~related], _TAIL, rng)
    intercept, slope = model.gumbel(features, log_lengths)
    return model._asdict() | {"homology": _logistic(intercept - slope * bits, related)}
