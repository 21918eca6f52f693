"""Calibrate the E-values of sequence and profile search."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.homology.letters import STEPS_PER_BIT, LetterQuery, SequenceShard
from bio_ctxscore.homology.shards import sequence_arrays
from bio_ctxscore.homology.statistics import NullModel, describe
from bio_ctxscore.profiles import Profile
from bio_ctxscore.scoring.scorers import load_scorer
from bio_ctxscore.training.null_model import Exceedances, fit_null_model, fold_of, tail_of

_TAIL = 0.02
# Target length: how many are drawn.
_FORWARD_LENGTHS = {50: 1024, 100: 1024, 170: 1024, 280: 512}
_REVERSED_LENGTHS = {6: 512, 16: 512, 40: 512, 128: 512, 400: 384, 1200: 192, 6000: 64}


def _cut(letters: str, length: int, rng: np.random.Generator) -> str:
    start = rng.integers(len(letters) - length + 1)
    return letters[start : start + length]


def _shard(pieces: list[str]) -> SequenceShard:
    return SequenceShard(sequence_arrays([SequenceRecord("", "", piece) for piece in pieces]))


def _target_sets(
    domains: Sequence[SequenceRecord], proteins: Sequence[SequenceRecord], rng: np.random.Generator
) -> Iterator[tuple[SequenceShard, Any]]:
    """Yield shards of equally long targets with their folds, or with None if they are reversed."""
    for length, count in _FORWARD_LENGTHS.items():
        long_enough = [domain for domain in domains if len(domain.letters) >= length]
        chosen = [long_enough[k] for k in rng.permutation(len(long_enough))[:count]]
        if chosen:
            yield (
                _shard([_cut(d.letters, length, rng) for d in chosen]),
                np.array([fold_of(d.description) for d in chosen]),
            )
    backwards = "".join(protein.letters for protein in proteins)[::-1]
    for length, count in _REVERSED_LENGTHS.items():
        if length < len(backwards):
            yield _shard([_cut(backwards, length, rng) for _ in range(count)]), None


def _random_query(query: Any, rng: np.random.Generator) -> LetterQuery:
    """Prepare a query with the default settings, or with others that a user might choose."""
    name = rng.choice(["crf"] * 6 + ["library", "blosum62", "blosum62", "blosum45", "pam70"])
    options = {}
    if rng.random() < 0.25:
        options = {"admixture": rng.uniform(0.5, 1), "offset": rng.uniform(-0.2, 0.1)}
    scorer: Any = load_scorer(name, **options)
    gaps = np.array([scorer.open_gap_score, scorer.extend_gap_score])
    if rng.random() < 0.35:
        gaps = -np.array([rng.uniform(4.5, 9), rng.choice([0.25, 0.5, 0.5, 1, 1.5])]) / scorer.bits_per_unit
    return LetterQuery(scorer.prepare_query(query), scorer.bits_per_unit, *gaps)


def train_sequence_statistics(
    sequences: Sequence[SequenceRecord], profiles: Sequence[Profile], *, queries: int = 4000, seed: int = 0
) -> NullModel:
    """Fit the null model of one-sided scorers.

    Sequences with a SCOP class are compared across folds. The others, which should be whole proteins,
    serve as queries and, reversed, as targets. Profiles are queries too.
    """
    rng = np.random.default_rng(seed)
    domains = [record for record in sequences if fold_of(record.description)]
    proteins = [record for record in sequences if not fold_of(record.description)] or domains
    targets = list(_target_sets(domains, proteins, rng))
    pools: list[Sequence[Any]] = [pool for pool in (domains, domains, proteins, profiles) if pool]
    tails = []
    for number in range(queries):
        pool = pools[number % len(pools)]
        record = pool[int(rng.integers(len(pool)))]
        fold = fold_of(record.description)
        if pool is proteins and rng.random() < 0.04:
            record = "".join(proteins[k].letters for k in rng.integers(len(proteins), size=10))[:10_000]
        elif pool is not profiles and rng.random() < 0.12:
            record = _cut(record.letters, min(len(record.letters), int(np.exp(rng.uniform(1.3, 4)))), rng)
        query = _random_query(record, rng)
        features = describe(query)
        for shard, folds in targets:
            if folds is not None and not fold:
                continue
            unrelated = np.arange(len(shard.lengths)) if folds is None else np.flatnonzero(folds != fold)
            if len(unrelated) > 1 / _TAIL:
                scores = query.scores(shard)[unrelated]
                threshold = tail_of(scores, max(_TAIL, 4 / len(scores)), 1 / STEPS_PER_BIT)
                top = scores[scores > threshold] - query.paths(shard, unrelated[scores > threshold])[1]
                length = float(np.log(shard.lengths[0]))
                tails.append(Exceedances(features, length, folds is None, len(scores), threshold, top[top > threshold]))
    return fit_null_model(tails, rng)
