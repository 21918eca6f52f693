"""Calibrate the E-values of a two-sided scorer, on proteins that its vectors were not trained on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Integers
from bio_ctxscore.homology.vector_search import DECOY_COUNT, DECOY_LENGTH, decoy_targets, pair_features, summarise
from bio_ctxscore.homology.vectors import VectorQuery, VectorTargets, with_offset
from bio_ctxscore.scoring.two_sided import EXTEND_GAP_SCORE, OPEN_GAP_SCORE
from bio_ctxscore.training.null_model import fit_to_pairs

_TAIL = 0.003  # Unrelated folds share motifs, so the far tail is much heavier than the bulk foretells.
_MOST_TARGETS = 2500
_LENGTHS = 6, 2500
_SEVERAL_DOMAINS, _CHANCE_SPAN = 1000, 75  # Residues.


class Piece(NamedTuple):
    """A protein's vectors, and the folds that it holds."""

    steps: Integers
    folds: frozenset[str]


def _variant(pieces: Sequence[Piece], length: int, rng: np.random.Generator) -> Piece:
    """A fragment, or several pieces end to end."""
    parts = list[Piece]()
    while sum(len(part.steps) for part in parts) < length:
        parts.append(pieces[int(rng.integers(len(pieces)))])
    steps = np.concatenate([part.steps for part in parts])
    start = rng.integers(len(steps) - length + 1)
    return Piece(steps[start : start + length], frozenset().union(*(part.folds for part in parts)))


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


def fit_pair_statistics(
    signs: Integers, offset: float, held_out: Sequence[Piece], trained_on: Sequence[Piece], rng: np.random.Generator
) -> dict[str, Any]:
    """Fit a null model to the held-out domains against those of other folds."""
    decoys, parts = decoy_targets(_cut_decoys(trained_on, rng)), []
    domains = [*held_out, *(trained_on[k] for k in rng.permutation(len(trained_on)))][:_MOST_TARGETS]
    targets = _with_variants(domains, offset, rng)
    everything = VectorTargets.of([piece.steps for piece in targets])
    summaries = np.array([summarise(piece.steps, signs, decoys) for piece in targets])
    for steps, folds in _with_variants(held_out, offset, rng):
        unrelated = np.flatnonzero([folds.isdisjoint(piece.folds) for piece in targets])
        bits = VectorQuery(steps * signs, OPEN_GAP_SCORE, EXTEND_GAP_SCORE).scores(everything)[unrelated]
        parts.append(
            (pair_features(summarise(steps, signs, decoys), summaries[unrelated]), summaries[unrelated, -1], bits)
        )
    features, log_lengths, bits = (np.concatenate(column) for column in zip(*parts, strict=True))
    model = fit_to_pairs(features, log_lengths, bits, max(_TAIL, 200 / (len(bits) + 1000)), rng)
    return model._asdict() | {"decoys": decoys.vectors}
