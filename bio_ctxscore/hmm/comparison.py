"""Comparing two profile HMMs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import BACKGROUND, Floats, Integers
from bio_ctxscore.context.neural import NeuralProvider
from bio_ctxscore.context.providers import load_provider
from bio_ctxscore.context.structure_prediction import Prediction, predict_structure
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.hmm.model import as_hmm
from bio_ctxscore.hmm.transitions import GAP_EXTEND, GAP_OPEN, with_transition_pseudocounts
from bio_ctxscore.kernels import hmm as kernels
from bio_ctxscore.kernels.hmm_posteriors import posteriors
from bio_ctxscore.profiles.profile import check_admixture
from bio_ctxscore.structure.template import clean_states, three_state_codes

MAX_CELLS = 100_000_000
_STATE_SHARES = np.array([0.35, 0.22, 0.43])  # Helix, strand and coil.
_MEAN_ACCESSIBILITY = 0.27
_BLOCKED_MARGIN = 4  # Columns to either side of an earlier path.


class PreparedHMM(NamedTuple):
    """`columns` is as the kernels take it, with Neff last. `composition` (20,) is the model's half of the null."""

    columns: Floats
    composition: Floats

    @property
    def length(self) -> int:
        return len(self.columns) - 1


class Viterbi(NamedTuple):
    """`bits` includes the correlation term and `structure_bits`. `pairs` (k, 2) are (target, query) columns."""

    bits: float
    structure_bits: float
    pairs: Integers


@dataclass(frozen=True)
class FiveStateModel:
    """The settings of five-state HMM-HMM comparison (Soeding 2005).

    `shift` is added to every pair of columns, in bits. `gap_factor` scales the logarithms of opening and
    extending gaps. `structure_weight` and `exposure_weight` scale the agreement of secondary structure and of
    predicted accessibility. `own_null` is the share of the two models' own composition in the null.
    A search realigns its hits for accuracy with `precision`, unless that is None, and reports up to `alignments`
    domains of each target. With `two_sided`, its E-values also weigh `context`'s vectors of the two profiles.
    """

    provider: Any = "context"
    admixture: float = 0.7
    half_neff: float = 10.0
    shift: float = -0.06
    correlation_weight: float = 0.07
    structure_weight: float = 0.16
    exposure_weight: float = 6.0
    gap_open: float = GAP_OPEN
    gap_extend: float = 0.6
    gap_factor: float = 0.55
    own_null: float = 0.6
    precision: float | None = 0.35
    alignments: int | None = None
    two_sided: bool = True

    def __post_init__(self) -> None:
        check_admixture(self.admixture, self.half_neff)
        weights = self.correlation_weight, self.structure_weight, self.exposure_weight, self.gap_factor
        if not (0 < self.gap_open < 0.5 and 0 < self.gap_extend < 1 and 0 <= self.own_null <= 1):
            raise SettingError("gap_open, gap_extend and own_null are probabilities, and gap_open is below 0.5")
        if not (all(0 <= weight < np.inf for weight in weights) and np.isfinite(self.shift)):
            raise SettingError("the weights must be 0 or more, and the shift finite")
        if not (0 <= (self.precision or 0) < 1 and (self.alignments is None or self.alignments >= 1)):
            raise SettingError("precision must be at least 0 and below 1, and alignments 1 or more")

    @classmethod
    def hhsuite(cls, **changes: Any) -> Self:
        """HH-suite's parameters, without secondary structure. Its admixture equals ours at these values."""
        own: dict[str, Any] = {
            "admixture": 0.72,
            "half_neff": 4.0,
            "shift": -0.03,
            "correlation_weight": 0.1,
            "own_null": 1.0,
        }
        gaps: dict[str, Any] = {"gap_open": GAP_OPEN, "gap_extend": GAP_EXTEND, "gap_factor": 0.6}
        own |= {"structure_weight": 0.0, "exposure_weight": 0.0, "two_sided": False}
        return cls(**own | gaps | changes)

    @cached_property
    def loaded_provider(self) -> Any:
        return load_provider(self.provider)

    def _structure_features(self, source: Any) -> Floats:
        is_own = isinstance(self.loaded_provider, NeuralProvider) and not isinstance(source, Prediction)
        prediction = predict_structure(source, predictor=self.loaded_provider if is_own else None)
        states, known = prediction.states, prediction.profile.annotations.get("ss_dssp")
        if known:
            codes = three_state_codes(clean_states(known.replace("-", "?"), len(states), f"'{prediction.id}'"))
            states = np.where(codes[:, None] < 0, states, 0.8 * np.eye(3)[codes] + 0.2 * states)
        agreement = (states - _STATE_SHARES) * np.sqrt(self.structure_weight / _STATE_SHARES)
        return np.column_stack(
            [agreement, (prediction.accessibility - _MEAN_ACCESSIBILITY) * np.sqrt(self.exposure_weight)]
        )

    def prepare(self, value: Any) -> PreparedHMM:
        model = as_hmm(value)
        emissions = model.with_pseudocounts(
            self.loaded_provider, admixture=self.admixture, half_neff=self.half_neff
        ).profile.frequencies
        columns = np.zeros((len(model) + 1, kernels.WIDTH), np.float32)
        columns[1:, :20] = emissions
        if self.structure_weight or self.exposure_weight:
            columns[1:, 20 : kernels.FEATURES] = self._structure_features(
                value if isinstance(value, Prediction) else model.profile
            )
        moves = with_transition_pseudocounts(model.transitions, model.state_neffs, self.gap_open, self.gap_extend)
        factors = np.where([0, 1, 1, 0, 1, 0, 1], self.gap_factor, 1)
        columns[:, kernels.M_M : kernels.D_D + 1] = np.where(moves > 0, np.log2(moves + 1e-30) * factors, -100)
        columns[:, -1] = model.neff
        return self.with_composition(columns)

    def with_composition(self, columns: Floats) -> PreparedHMM:
        composition = columns[1:, :20].sum(axis=0) + BACKGROUND * 100 / columns[-1, -1]
        composition = self.own_null * composition / composition.sum() + (1 - self.own_null) * BACKGROUND
        return PreparedHMM(columns, composition.astype(np.float32))

    def viterbi_many(
        self, query: PreparedHMM, columns: Floats, starts: Integers, stops: Integers, compositions: Floats,
        local: bool = True, blocked: Any = None,
    ) -> tuple[Floats, Floats, list[Integers]]:  # fmt: skip
        """Return the bits, structure bits and pairs of the targets columns[starts[k]:stops[k]]."""
        _check_size(query.length, int((stops - starts).max()) - 1)
        inverse_nulls = 2 / (compositions + query.composition)
        sums, paths = kernels.viterbi(
            query.columns, columns, starts, stops, inverse_nulls, self.shift, None if local else True, blocked
        )
        return sums[:, 0] + self.correlation_weight * sums[:, 2], sums[:, 1], paths

    def viterbi(self, target: PreparedHMM, query: PreparedHMM, local: bool = True, blocked: Any = None) -> Viterbi:
        """Return the best path that has no pair in `blocked` (target length, query length)."""
        starts, stops = np.array([[0], [len(target.columns)]])
        bits, structure, paths = self.viterbi_many(
            query, target.columns, starts, stops, target.composition[None], local, blocked
        )
        return Viterbi(float(bits[0]), float(structure[0]), paths[0])

    def alternatives(self, target: PreparedHMM, query: PreparedHMM, count: int, local: bool = True) -> list[Viterbi]:
        """Return up to `count` paths, each clear of those before it, as repeats give."""
        found = [self.viterbi(target, query, local)]
        blocked = np.zeros((target.length, query.length), bool)
        while len(found) < count:
            block_path(blocked, found[-1].pairs)
            if not len((path := self.viterbi(target, query, local, blocked)).pairs):
                break
            found.append(path)
        return found

    def match_odds(self, target: PreparedHMM, query: PreparedHMM) -> Floats:
        """Return 2 to the score of each pair of columns: (target length, query length)."""
        first, second = target.columns[1:], query.columns[1:]
        _check_size(len(first), len(second))
        odds = (first[:, :20] * 2 / (target.composition + query.composition)) @ second[:, :20].T
        return odds * np.exp2(first[:, 20 : kernels.FEATURES] @ second[:, 20 : kernels.FEATURES].T + self.shift)

    def posteriors(self, target: PreparedHMM, query: PreparedHMM, local: bool = True, blocked: Any = None) -> Floats:
        """Return the probability that each pair of columns is aligned: (target length, query length)."""
        sides = [side._replace(columns=side.columns.astype(float)) for side in (target, query)]
        odds = self.match_odds(*sides)
        if blocked is not None:
            odds[blocked] = 0
        return posteriors(odds, *(np.exp2(side.columns[:, kernels.M_M : kernels.D_D + 1]) for side in sides), local)


def block_path(blocked: Any, pairs: Integers) -> None:
    for step in range(-_BLOCKED_MARGIN, _BLOCKED_MARGIN + 1):
        blocked[pairs[:, 0], (pairs[:, 1] + step).clip(0, blocked.shape[1] - 1)] = True


def _check_size(m: int, n: int) -> None:
    if m * n > MAX_CELLS:
        raise InputError(f"models of {m:,} and {n:,} columns are past the limit of {MAX_CELLS:,} pairs; split one")
