"""Finding a scorer by name or path."""

import os
from typing import Any

from bio_ctxscore.context.matrices import SubstitutionMatrix, is_matrix_name
from bio_ctxscore.context.neural import NeuralProvider
from bio_ctxscore.context.providers import BUNDLED, load_provider, registered
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.arrays import kind_of_model
from bio_ctxscore.hmm.comparison import HMMScorer
from bio_ctxscore.scoring.one_sided import MatrixScorer, ProfileScorer
from bio_ctxscore.scoring.threader import ThreadingScorer, bundled_threader
from bio_ctxscore.scoring.two_sided import TwoSidedScorer


def load_scorer(scorer: Any = "context", **options: Any) -> Any:
    """Return the scorer for a name, a model file's path, a provider or a scorer.

    `options` are those of `ProfileScorer`. With `admixture`, `half_neff` or `offset`, any provider becomes one.
    """
    if isinstance(scorer, str | os.PathLike) and kind_of_model(scorer) == "threading":
        scorer = ThreadingScorer.read(scorer)
    elif isinstance(scorer, str) and scorer.lower() in ("threading", "threading-esm2"):
        scorer = bundled_threader(scorer.lower())
    elif isinstance(scorer, str) and scorer not in BUNDLED and not is_matrix_name(scorer):
        scorer = registered("scorers", scorer) or scorer
    if hasattr(scorer, "prepare_query") or isinstance(scorer, HMMScorer):
        if options:
            raise SettingError(f"{scorer!r} has its scores already and cannot take {', '.join(options)}")
        return scorer
    provider = load_provider(scorer)
    if options.keys() <= {"open_gap_score", "extend_gap_score"}:
        if isinstance(provider, SubstitutionMatrix):
            return MatrixScorer(provider, **options)
        if isinstance(provider, NeuralProvider) and provider.pair_arrays:
            return TwoSidedScorer(provider, **options)
    return ProfileScorer(provider, **options)
