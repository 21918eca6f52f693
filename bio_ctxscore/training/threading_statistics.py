"""Calibrate the E-values of fold recognition."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bio_ctxscore.homology.comparisons import EVERYTHING
from bio_ctxscore.homology.prepared_search import LONGEST_CALIBRATED, PreparedComparison
from bio_ctxscore.homology.sequence_search import scan_one_sided
from bio_ctxscore.homology.together import one_sided_bonus
from bio_ctxscore.structure import Template
from bio_ctxscore.training.null_model import Exceedances, fit_null_model, fold_of, tail_of
from bio_ctxscore.training.proteins import Reference

_FEWEST_FOLDS = 50
_QUERIES = 450
_TAIL = 0.03
# Template length: how many are drawn.
_LENGTHS = {12: 200, 45: 400, 90: 400, 150: 300, 260: 160, 600: 50, LONGEST_CALIBRATED: 20}


def _piece(domains: Sequence[tuple[Template, str]], length: int, rng: np.random.Generator) -> tuple[Template, set[str]]:
    """Return a stretch of one domain, or of several end to end if few are that long, and their folds."""
    long_enough = [entry for entry in domains if len(entry[0]) >= length]
    pool = long_enough if len(long_enough) >= 100 else domains
    parts: list[tuple[Template, str]] = []
    while (total := sum(len(template) for template, _ in parts)) < length:
        parts.append(pool[int(rng.integers(len(pool)))])
    rows = slice(start := rng.integers(total - length + 1), start + length)
    letters, states = ("".join(getattr(t, name) for t, _ in parts) for name in ("letters", "secondary_structure"))
    accessibility = np.concatenate([template.accessibility for template, _ in parts])
    return Template.from_annotation(letters[rows], states[rows], accessibility[rows]), {fold for _, fold in parts}


def train_threading_statistics(scorer: Any, references: Sequence[Reference], seed: int) -> dict[str, Any] | None:
    """Fit a null model to pairs across SCOP folds, taken from templates' descriptions or from groups.

    Returns None if too few folds are known. Searches then calibrate on decoys alone, more cautiously.
    """
    known = {
        id(t): (t, fold) for t, _, _, group in references if (fold := fold_of(t.description) or fold_of(f"{group}.0"))
    }
    domains, rng = list(known.values()), np.random.default_rng(seed)
    if len({fold for _, fold in domains}) < _FEWEST_FOLDS:
        return None
    comparison, targets, tails = PreparedComparison(scorer, structured=True), [], []
    for length, count in _LENGTHS.items():
        templates, folds = zip(*(_piece(domains, length, rng) for _ in range(count)), strict=True)
        targets.append((comparison.shard_of(templates), folds))
    for number in range(_QUERIES):
        template, fold = domains[int(rng.integers(len(domains)))]
        own = {fold}
        if number % 6 == 0:
            template, own = _piece(domains, int(np.exp(rng.uniform(2, np.log(2 * LONGEST_CALIBRATED)))), rng)
        query = comparison.query_of(template.letters)
        features = comparison.describe(query)
        one_sided = comparison.one_sided and comparison.one_sided.prepare(template.profile, 1, EVERYTHING)
        for shard, folds in targets:
            scores = query.scores(shard)
            if one_sided:
                scores += one_sided_bonus(scan_one_sided(one_sided, shard.sequences, EVERYTHING).log_counts)
            scores = scores[np.array([own.isdisjoint(theirs) for theirs in folds])]
            if len(scores) >= 8:
                threshold = tail_of(scores, max(_TAIL, 3 / len(scores)), 0)
                log_length = float(np.log(shard.lengths[0]))
                tails.append(
                    Exceedances(features, log_length, False, len(scores), threshold, scores[scores > threshold])
                )
    return fit_null_model(tails, rng)._asdict()
