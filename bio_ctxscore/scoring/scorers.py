"""Finding a scorer by name or path, and what kind of thing it is to compare."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bio_ctxscore.context.matrices import SubstitutionMatrix, is_matrix_name
from bio_ctxscore.context.providers import BUNDLED, load_provider, registered
from bio_ctxscore.context.structure_prediction import Prediction
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.arrays import kind_of_model
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.inputs import is_instance
from bio_ctxscore.profiles import Profile
from bio_ctxscore.scoring.one_sided import ArrayScorer, MatrixScorer, ProfileScorer
from bio_ctxscore.scoring.sides import Channel, Comparison, Kind, Scorer
from bio_ctxscore.scoring.threader import ThreadingScorer, bundled_threader
from bio_ctxscore.scoring.two_sided import TwoSidedScorer, has_vectors
from bio_ctxscore.structure import Template

_GAP_OPTIONS = "open_gap_score", "extend_gap_score"


def kind_of(record: Any, role: str = "query") -> Kind:
    """An alignment of one row is a sequence as the query, and as a target it is a model like those beside it."""
    if isinstance(record, SequenceRecord):
        return "sequence"
    if isinstance(record, Template):
        return "structure"
    if isinstance(record, Profile | Prediction):
        profile = record if isinstance(record, Profile) else record.profile
        return "sequence" if profile.is_single_sequence and role == "query" else "model"
    return "sequence" if isinstance(record, MSA) and len(record.matches) == 1 and role == "query" else "model"


def default_scorer(target: Kind) -> str:
    return "threading" if target == "structure" else "context"


@dataclass(frozen=True)
class WithGaps:
    """A scorer with other gap scores. Without `scorer`, it stands for whichever one the targets call for."""

    scorer: Any = None
    open_gap_score: float | None = None
    extend_gap_score: float | None = None

    def __post_init__(self) -> None:
        for name in _GAP_OPTIONS:
            if (score := getattr(self, name)) is not None and not score <= 0:
                raise SettingError(f"{name} is 0 or negative, such as -11, not {score}")

    def channels(self, comparison: Comparison) -> Sequence[Channel]:
        scorer = load_scorer(default_scorer(comparison.target) if self.scorer is None else self.scorer)
        return [each.with_gaps(self.open_gap_score, self.extend_gap_score) for each in scorer.channels(comparison)]


def _named(scorer: Any) -> Any:
    """Return the scorer that a name or a path stands for, unless that is a provider."""
    if isinstance(scorer, str | os.PathLike) and kind_of_model(scorer) == "threading":
        return ThreadingScorer.read(scorer)
    if isinstance(scorer, str) and scorer.lower() in ("threading", "threading-esm2"):
        return bundled_threader(scorer.lower())
    if isinstance(scorer, str) and scorer not in BUNDLED and not is_matrix_name(scorer):
        return registered("scorers", scorer) or scorer
    if isinstance(scorer, np.ndarray) and not is_instance(scorer, "Bio.Align.substitution_matrices", "Array"):
        return ArrayScorer(scorer)
    is_function = callable(scorer) and not hasattr(scorer, "predict") and not hasattr(scorer, "channels")
    return MatrixScorer.of_function(scorer) if is_function else scorer


def load_scorer(scorer: Any = "context", **options: Any) -> Scorer:
    """Return the scorer for a name, a model file's path, a provider, a scorer, a function of two letters or an array.

    `options` are those of `ProfileScorer`. With `admixture`, `half_neff` or `offset`, any provider becomes one.
    """
    if isinstance(scorer, list):
        scorer = np.array(scorer)
    scorer, gaps = _named(scorer), {name: options[name] for name in _GAP_OPTIONS if name in options}
    if not hasattr(scorer, "channels"):
        provider: Any = load_provider(scorer)
        if options != gaps or not (isinstance(provider, SubstitutionMatrix) or has_vectors(provider)):
            scorer = ProfileScorer(provider, **{name: options[name] for name in options.keys() - gaps.keys()})
        else:
            scorer = TwoSidedScorer(provider) if has_vectors(provider) else MatrixScorer(provider)
    elif options != gaps:
        raise SettingError(
            f"{scorer!r} has its scores already and cannot take {', '.join(options.keys() - gaps.keys())}"
        )
    return WithGaps(scorer, **gaps) if gaps else scorer
