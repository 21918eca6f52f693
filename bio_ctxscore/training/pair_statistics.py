"""Calibrate the E-values of a two-sided scorer, on proteins that its vectors were not trained on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.homology.comparisons import EVERYTHING
from bio_ctxscore.homology.sequence_search import SequenceComparison, scan_one_sided
from bio_ctxscore.homology.together import one_sided_bonus
from bio_ctxscore.homology.vector_statistics import DECOY_COUNT, DECOY_LENGTH, PairStatistics
from bio_ctxscore.homology.vectors import VectorQuery, VectorTargets, with_offset
from bio_ctxscore.scoring.one_sided import ProfileScorer
from bio_ctxscore.scoring.two_sided import EXTEND_GAP_SCORE, OPEN_GAP_SCORE, PairHead
from bio_ctxscore.training.null_model import fit_to_pairs

_TAIL = 0.003  # Unrelated folds share motifs, so the far tail is much heavier than the bulk foretells.
_MOST_TARGETS = 2500
_LENGTHS = 6, 2500
_SEVERAL_DOMAINS, _CHANCE_SPAN = 1000, 75  # Residues.


class Piece(NamedTuple):
    """A protein's residues and vectors, and the folds that it holds."""

    letters: str
    steps: Integers
    folds: frozenset[str]


def _variant(pieces: Sequence[Piece], length: int, rng: np.random.Generator) -> Piece:
    """A fragment, or several pieces end to end."""
    parts = list[Piece]()
    while sum(len(part.steps) for part in parts) < length:
        parts.append(pieces[int(rng.integers(len(pieces)))])
    steps = np.concatenate([part.steps for part in parts])
    rows = slice(start := rng.integers(len(steps) - length + 1), start + length)
    letters = "".join(part.letters for part in parts)
    return Piece(letters[rows], steps[rows], frozenset().union(*(part.folds for part in parts)))


def _with_variants(pieces: Sequence[Piece], offset: float, rng: np.random.Generator) -> list[Piece]:
    variants = (
        _variant(pieces, int(np.exp(rng.uniform(*np.log(_LENGTHS)))), rng) for _ in range(len(pieces) // 12 + 10)
    )
    return [piece._replace(steps=with_offset(piece.steps, offset)) for piece in [*pieces, *variants]]


def local_offset(signs: Integers, pieces: Sequence[Piece], rng: np.random.Generator) -> float:
    """Return the mildest offset under which a chance alignment of long proteins stays short."""
    folds = sorted({piece.folds for piece in pieces}, key=sorted)
    sides = [[piece for piece in pieces if piece.folds in set(folds[side::2])] for side in (0, 1)]
    pairs = [[_variant(side, _SEVERAL_DOMAINS, rng).steps for side in sides] for _ in range(40)]

    def chance_span(first: Integers, second: Integers, offset: float) -> int:
        query = VectorQuery(with_offset(first, offset) * signs, OPEN_GAP_SCORE, EXTEND_GAP_SCORE)
        (path,) = query.paths(VectorTargets.of([with_offset(second, offset)]), np.zeros(1, int))
        return int(path[-1, 0] - path[0, 0]) if len(path) else 0

    offsets = (-np.arange(0, 17) / 8).tolist()
    return next((o for o in offsets if np.mean([chance_span(a, b, o) for a, b in pairs]) <= _CHANCE_SPAN), offsets[-1])


def _cut_decoys(pieces: Sequence[Piece], rng: np.random.Generator) -> Integers:
    steps = np.concatenate([pieces[k].steps for k in rng.permutation(len(pieces))])
    return steps[(rng.integers(len(steps), size=(DECOY_COUNT, 1)) + np.arange(DECOY_LENGTH)).ravel() % len(steps)]


def _line(bits: Floats, tail: float) -> Floats:
    """The intercept and slope of the best share `tail`, from quantiles, which a few homologues hardly move."""
    start, further = np.quantile(bits, [1 - tail, 1 - tail / 20])
    slope = np.log(20) / max(further - start, 2)
    return np.array([np.log(tail) + slope * start, slope])


def fitted(statistics: PairStatistics, parts: Sequence[tuple[Floats, ...]], rng: np.random.Generator) -> PairStatistics:
    """Each part has the features, the targets' log lengths and the bits of some unrelated pairs."""
    features, log_lengths, bits = (np.concatenate(column) for column in zip(*parts, strict=True))
    tail = max(_TAIL, min(1500 / len(bits), 0.2))
    null_model = fit_to_pairs(features, log_lengths, bits, tail, rng)
    return statistics._replace(line=_line(bits - 2 * features[:, 0], tail), null_model=null_model)


def fit_pair_statistics(
    provider: Any, head: PairHead, held_out: Sequence[Piece], trained_on: Sequence[Piece], rng: np.random.Generator
) -> PairStatistics:
    """Fit a null model to the held-out domains against those of other folds."""
    statistics = PairStatistics.of(_cut_decoys(trained_on, rng), provider.encoder is not None)
    domains = [*held_out, *(trained_on[k] for k in rng.permutation(len(trained_on)))][:_MOST_TARGETS]
    targets, parts = _with_variants(domains, head.offset, rng), []
    everything = VectorTargets.of([piece.steps for piece in targets])
    summaries = statistics.summarise([piece.steps * head.signs for piece in targets])
    one_sided = SequenceComparison(ProfileScorer(provider))
    shard = one_sided.open_shard(one_sided.shard_arrays([SequenceRecord("", "", each.letters) for each in targets]), 0)
    for letters, steps, folds in _with_variants(held_out, head.offset, rng):
        unrelated = np.flatnonzero([folds.isdisjoint(piece.folds) for piece in targets])
        scanned = scan_one_sided(one_sided.prepare(SequenceRecord("", "", letters), 1, EVERYTHING), shard, EVERYTHING)
        bits = VectorQuery(steps * head.signs, OPEN_GAP_SCORE, EXTEND_GAP_SCORE).scores(everything)
        bits += one_sided_bonus(scanned.log_counts)
        features = statistics.features(statistics.summarise([steps * head.signs])[0], summaries[unrelated])
        parts.append((features, summaries[unrelated, -1], bits[unrelated]))
    return fitted(statistics, parts, rng)
