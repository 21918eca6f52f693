"""HMM-HMM comparison behind the interface of `pairwise.Query`, in half-bits."""

from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.records import MSA
from bio_ctxscore.hmm.comparison import HMMScorer, PreparedHMM
from bio_ctxscore.hmm.model import ProfileHMM, is_pyhmmer_hmm
from bio_ctxscore.inputs import as_alignment
from bio_ctxscore.profiles import Profile
from bio_ctxscore.scoring.one_sided import MatrixScorer, ProfileScorer
from bio_ctxscore.scoring.pairwise import path_through
from bio_ctxscore.scoring.scorers import load_scorer
from bio_ctxscore.scoring.sides import Side
from bio_ctxscore.scoring.two_sided import TwoSidedScorer


def is_model(value: Any) -> bool:
    """Whether a target asks for HMM-HMM comparison."""
    if isinstance(value, Profile):
        return not value.is_single_sequence
    return isinstance(value, ProfileHMM | MSA) or is_pyhmmer_hmm(value) or as_alignment(value) is not None


def hmm_scorer(scorer: Any) -> HMMScorer:
    """Return the HMM-HMM settings for a scorer, or for the provider behind it."""
    if isinstance(scorer, HMMScorer):
        return scorer
    if scorer is None:
        return HMMScorer()
    loaded = load_scorer(scorer)
    loaded = loaded.one_sided if isinstance(loaded, TwoSidedScorer) else loaded
    if not isinstance(loaded, ProfileScorer | MatrixScorer) or vars(loaded) != vars(type(loaded)(loaded.provider)):
        raise SettingError("HMM-HMM comparison takes a provider, or an HMMScorer for other settings")
    return HMMScorer(loaded.provider)


def corners_of(pairs: Integers, ends: tuple[int, int] | None = None) -> Integers:
    """Return the path through these pairs. With `ends`, it runs from the start of both sides to there."""
    breaks = np.flatnonzero((pairs[1:] - pairs[:-1] != 1).any(axis=1)).tolist()
    blocks = zip([0, *(k + 1 for k in breaks)], [*breaks, -1], strict=True) if len(pairs) else ()
    runs = [(pairs[first].tolist(), (pairs[last] + 1).tolist()) for first, last in blocks]
    return (
        path_through(runs, ([0, 0], list(ends)))
        if ends
        else path_through(runs, (runs[0][0], runs[-1][1]) if runs else None)
    )


class HMMSide:
    def __init__(self, scorer: HMMScorer, value: Any) -> None:
        self.scorer, self.model = scorer, scorer.prepare(value)
        self.side = Side(self.model.letters, self.model.columns[1:])

    def _path(self, found: Any, target: PreparedHMM, local: bool) -> tuple[float, Integers]:
        ends = None if local else (len(target.letters), len(self.model.letters))
        return found.bits / self.scorer.bits_per_unit, corners_of(found.pairs, ends)

    def score(self, target: "HMMSide", local: bool) -> float:
        return self.scorer.viterbi(target.model, self.model, local).bits / self.scorer.bits_per_unit

    def path(self, target: "HMMSide", local: bool) -> tuple[float, Integers]:
        return self.paths(target, local, 1)[0]

    def paths(self, target: "HMMSide", local: bool, count: int) -> list[tuple[float, Integers]]:
        found = self.scorer.alternatives(target.model, self.model, count, local)
        return [self._path(each, target.model, local) for each in found]

    def match_scores(self, target: "HMMSide") -> Floats:
        return np.log2(self.scorer.match_odds(target.model, self.model) + 1e-30) / self.scorer.bits_per_unit

    def posteriors(self, target: "HMMSide", local: bool, _bits_per_unit: float) -> Floats:
        return self.scorer.posteriors(target.model, self.model, local)
