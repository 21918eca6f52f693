"""Make a `NeuralProvider` a two-sided scorer too."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.neural import NeuralProvider
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.homology.shards import portions
from bio_ctxscore.scoring.two_sided import PairHead, as_steps, with_pair_heads
from bio_ctxscore.training.null_model import fold_of
from bio_ctxscore.training.pair_head import fit_pair_heads
from bio_ctxscore.training.pair_statistics import Piece, fit_pair_statistics, local_offset
from bio_ctxscore.training.proteins import Reference
from bio_ctxscore.training.rounds import Report, require_positive

_STEP_RESIDUES = 20_000
_WIDTH = 96


def features_of(provider: NeuralProvider, proteins: Iterable[Any]) -> dict[str, Floats]:
    steps = portions(sorted({protein.letters for protein in proteins}, key=len), len, _STEP_RESIDUES)
    read = (zip(step, provider.read_sequences(step), strict=True) for step in steps)
    return {letters: reading.features.astype(np.float16) for step in read for letters, reading in step}


def _pieces(head: PairHead, features: dict[str, Floats], domains: Sequence[Any]) -> list[Piece]:
    described = ((each.letters, frozenset([fold_of(each.description)])) for each in domains)
    return [Piece(letters, as_steps(head.vectors(features[letters]), letters), folds) for letters, folds in described]


def calibrated(
    provider: NeuralProvider, local: PairHead, whole: PairHead, features: dict[str, Floats], held_out: Sequence[Any],
    domains: Sequence[Any], seed: int,
) -> NeuralProvider:  # fmt: skip
    rng, unseen = np.random.default_rng(seed), _pieces(local, features, held_out)
    local = replace(local, offset=local_offset(local.signs, unseen, rng))
    statistics = fit_pair_statistics(provider, local, unseen, _pieces(local, features, domains), rng)
    return with_pair_heads(provider, local, whole, statistics.arrays())


def train_scorer(
    provider: Any,
    references: Sequence[Reference],
    domains: Iterable[Any],
    held_out: Iterable[Any],
    *,
    decoys: Iterable[Any] = (),
    width: int | None = None,
    rounds: int = 3,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    report: Report | None = None,
) -> NeuralProvider:
    """Return the provider with vectors trained on `references` and on the SCOP classes of `domains`.

    E-values are fitted to `held_out` domains of other folds. `decoys` are whole proteins, which are taken for
    unrelated; they bring the membrane helices and disorder that domains lack. `width` is that of a hidden
    layer, which heads on ESM-2 do without by default. `report` gets the mean probability of the reference pairs.
    """
    require_positive(rounds=rounds)
    if not isinstance(provider, NeuralProvider):
        raise SettingError(f"a scorer is trained on a network or on ESM-2 heads, not on {provider!r}")
    domains, held_out = ([each for each in group if fold_of(each.description)] for group in (domains, held_out))
    if len({fold_of(each.description) for each in held_out}) < 2:
        raise InputError("calibration needs held-out proteins of several folds, with a SCOP class after each id")
    decoys, aligned = list(decoys), (side for reference in references for side in reference[:2])
    features = features_of(provider, [*aligned, *domains, *held_out, *decoys])
    if width is None:
        width = 0 if provider.encoder else _WIDTH
    run: dict[str, Any] = {"rounds": rounds, "seed": seed, "checkpoint": checkpoint, "report": report}
    local, whole = fit_pair_heads(features, references, domains, decoys, width=width, **run)
    return calibrated(provider, local, whole, features, held_out, domains, seed)
