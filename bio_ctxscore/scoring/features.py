"""The feature sets of threading: the four of Yu, Joachims, Elber and Pillardy, and our own.

A match scores linearly in the weights, and so does each of a side's four gap terms.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, PLAIN_CODE, Floats, Integers, encode
from bio_ctxscore.context.network import taps
from bio_ctxscore.context.providers import load_provider
from bio_ctxscore.context.structure_prediction import Prediction, predict_structure
from bio_ctxscore.errors import SettingError
from bio_ctxscore.kernels import structural
from bio_ctxscore.scoring.two_sided import TwoSidedScorer, has_vectors, pair_head_of
from bio_ctxscore.structure.template import Template, accessibility_classes, three_state_codes

_SIZES = 21, 3, 5  # Residues with X, states, and accessibility classes.
_RESIDUE_CLASSES = ("KRH", "DE", "IVML", "C", "PSAGTX", "FWY", "NQ")
_CLASS_OF_CODE = np.array([[letter in group for group in _RESIDUE_CLASSES].index(True) for letter in AMINO_ACIDS + "X"])
_TABLE = 7**3  # Codes of the largest lookup.
_MIDDLE_BURIAL = 2
_RANK = 32
_COMPONENTS = 31  # The leading ones of the two-sided vectors.
_VECTOR_SCALE = 4 / 3


class Described(NamedTuple):
    """One side's features. `match` has a row a residue, and `gaps` is (indices, values) with a row a boundary."""

    letters: str
    match: Any
    gaps: tuple[Integers, Floats]


def _one_hot(codes: Integers, size: int) -> Floats:
    return (codes[:, None] == np.arange(size)).astype(np.float32)


class PaperFeatures:
    """Indicator features of hard classes. A match is a sum of table lookups."""

    two_sided = None

    def __init__(self, *, simple: bool, anova: bool, window: bool) -> None:
        combinations = np.array(list(product(*map(range, _SIZES)))).T
        singles = [_one_hot(codes, size) for codes, size in zip(combinations, _SIZES, strict=True)]
        doubles = [
            _one_hot(combinations[a] * _SIZES[b] + combinations[b], _SIZES[a] * _SIZES[b])
            for a, b in ((0, 1), (1, 2), (2, 0))
        ]
        self.basis = np.hstack(singles * simple + doubles * anova)  # (combinations, features)
        self.sides = [self.basis.shape[1], *([7**3, 3**3, 5**3] * window)]
        self.match_size = sum(side**2 for side in self.sides)
        # Equation 11: the two residues around a gap and the one that faces it, then a constant.
        dyads, monads = sum(size**2 for size in _SIZES), sum(_SIZES)
        self.gap_mask = np.array([(1, 0, 0, 0)] * dyads + [(0, 0, 1, 0)] * monads + [(1, 1, 0, 0)], np.float32)

    def _describe(self, letters: str, states: Integers, burial: Integers) -> Described:
        states, burial = np.where(states < 0, 2, states), np.where(burial < 0, _MIDDLE_BURIAL, burial)
        classes = np.column_stack([PLAIN_CODE[encode(letters)], states, burial])
        padded = np.pad(classes, ((1, 1), (0, 0)), mode="edge")
        coarse, bases = np.column_stack([_CLASS_OF_CODE[padded[:, 0]], padded[:, 1:]]), np.array([7, 3, 5])
        windows = (coarse[:-2] * bases + coarse[1:-1]) * bases + coarse[2:]
        codes = np.column_stack([np.ravel_multi_index(classes.T, _SIZES), windows])[:, : len(self.sides)]
        starts = np.cumsum([0, *np.square(_SIZES), *_SIZES])
        indices = (
            np.column_stack([padded[:-1] * _SIZES + padded[1:], padded[1:], np.zeros(len(padded) - 1, int)]) + starts
        )
        return Described(
            letters, codes.astype(np.uint16), (indices.astype(np.uint16), np.ones(indices.shape, np.float32))
        )

    def query(self, query: Any) -> Described:
        query = predict_structure(query)
        return self._describe(query.letters, query.states.argmax(axis=1), accessibility_classes(query.accessibility))

    def target(self, template: Template) -> Described:
        states, burial = three_state_codes(template.secondary_structure), accessibility_classes(template.accessibility)
        return self._describe(template.letters, states, burial)

    def zeros(self) -> Floats:
        return np.zeros((len(self.sides), _TABLE, _TABLE), np.float32)

    def tables(self, weights: Floats) -> Floats:
        """Return (lookups, template code, query code)."""
        tables, known = self.zeros(), len(self.basis)
        parts = np.split(weights, np.cumsum(np.square(self.sides))[:-1])
        first, *windows = (part.reshape(side, side) for part, side in zip(parts, self.sides, strict=True))
        tables[0, :known, :known] = self.basis @ first @ self.basis.T
        for table, part in zip(tables[1:], windows, strict=True):
            table[: len(part), : len(part)] = part
        return tables

    def flatten(self, counts: Floats) -> Floats:
        """The transpose of `tables`."""
        known = len(self.basis)
        windows = (table[:side, :side].ravel() for table, side in zip(counts[1:], self.sides[1:], strict=True))
        return np.concatenate([(self.basis.T @ counts[0, :known, :known] @ self.basis).ravel(), *windows])

    match_scores = staticmethod(structural.sum_lookups)
    count = staticmethod(structural.count_lookups)

    def compact(self, tables: Floats) -> Any:
        return tables

    def query_arrays(self, tables: Floats, match: Integers) -> dict[str, Any]:
        return {"values": np.hstack([table.T[codes] for table, codes in zip(tables, match.T, strict=True)])}

    def target_arrays(self, _tables: Floats, match: Integers) -> dict[str, Any]:
        return {"codes": match + _TABLE * np.arange(match.shape[1])}


class ContextFeatures:
    """Context profiles and predicted probabilities of both sides, and the template's true environment.

    A match is a bilinear form. With a `two_sided` scorer, its provider predicts and its vectors are features too.
    """

    def __init__(self, two_sided: TwoSidedScorer | None = None) -> None:
        self.two_sided, self.rank = None, _RANK if two_sided is None else _RANK + 16
        # The shapes need no language model.
        template = Template.from_annotation("A", "C")
        target, query = self.target(template), self.query(template)
        self.two_sided, added = two_sided, 0 if two_sided is None else _COMPONENTS
        self.shape = target.match.shape[1] + added, query.match.shape[1] + added
        self.match_size = self.shape[0] * self.shape[1]
        self.gap_mask = np.ones((target.gaps[1].shape[1], 4), np.float32)

    def _predict(self, query: Any) -> Prediction:
        is_ours = self.two_sided is None or isinstance(query, Prediction)
        return predict_structure(query, predictor=None if is_ours else self.two_sided.provider)  # type: ignore[union-attr]

    def _shared(self, prediction: Prediction) -> list[Floats]:
        profile = prediction.profile
        predicted = np.column_stack([prediction.states - 1 / 3, 4 * prediction.accessibility - 1])
        neighbours = taps(predicted, 4).reshape(len(profile), 9, -1)[:, [0, 2, 3, 5, 6, 8]].reshape(len(profile), -1)
        # The factors set how strongly each kind of feature is regularised.
        return [
            np.ones((len(profile), 1)),
            profile.frequencies - 0.05,
            0.5 * (prediction.log_odds - prediction.log_odds.mean(axis=1, keepdims=True)),
            1.5 * predicted,
            1.5 * (prediction.burial - 0.2),
            0.6 * neighbours,
            *self._vectors(profile.letters),
        ]

    def _vectors(self, letters: str) -> list[Floats]:
        if self.two_sided is None:
            return []
        head = pair_head_of(self.two_sided.provider, "global_")
        vectors = head.vectors(self.two_sided.provider.read_joined([letters]).features, encode(letters))
        scaled = (vectors * (_VECTOR_SCALE * np.sqrt(np.abs(head.weights))))[:, 1 : 1 + _COMPONENTS]
        return [np.pad(scaled, ((0, 0), (0, _COMPONENTS - scaled.shape[1])))]

    @staticmethod
    def _describe(letters: str, match: list[Floats], states: Floats, exposure: Floats) -> Described:
        codes = PLAIN_CODE[encode(letters)]
        flexible = np.isin(codes, encode("GPDNS"))
        own = np.column_stack([states, exposure, flexible])
        around = taps(np.vstack([own, own[-1:]]), 2)[:, : 4 * own.shape[1]]  # Two residues to each side of a boundary.
        from_end = np.minimum(np.arange(len(around)), np.arange(len(around))[::-1])
        values = 2 * np.column_stack([np.full(len(around), 2.0), around, np.exp(-from_end / 8)])
        indices = np.tile(np.arange(values.shape[1], dtype=np.uint16), (len(values), 1))
        return Described(letters, np.hstack(match, dtype=np.float32), (indices, values.astype(np.float32)))

    def query(self, query: Any) -> Described:
        query = self._predict(query)
        return self._describe(query.letters, self._shared(query), query.states[:, :2], 3 * query.accessibility - 1)

    def target(self, template: Template) -> Described:
        prediction = self._predict(template.profile)
        # Predictions stand in for whatever the structure does not show.
        codes, classes = three_state_codes(template.secondary_structure), accessibility_classes(template.accessibility)
        states = np.where(codes[:, None] < 0, prediction.states, _one_hot(codes, 3))
        burial = np.where(classes[:, None] < 0, prediction.burial, _one_hot(classes, 5))
        exposure = 3 * np.where(classes < 0, prediction.accessibility, template.accessibility) - 1
        details = np.array(list(template.secondary_structure))[:, None] == np.array(list("GBTS"))
        own = np.column_stack([states - 1 / 3, exposure])
        true = [0.3 * taps(own, 4), 0.7 * np.column_stack([own, burial - 0.2, details])]
        return self._describe(template.letters, self._shared(prediction) + true, states[:, :2], exposure)

    def zeros(self) -> Floats:
        return np.zeros(self.shape, np.float32)

    def tables(self, weights: Floats) -> Floats:
        return weights.reshape(self.shape)

    def flatten(self, counts: Floats) -> Floats:
        return counts.ravel()

    @staticmethod
    def match_scores(tables: Floats, target: Floats, query: Floats) -> Floats:
        return (target @ tables) @ query.T

    @staticmethod
    def count(counts: Floats, target: Floats, query: Floats, pairs: Integers, amount: float) -> None:
        counts += (np.float32(amount) * target[pairs[:, 0]]).T @ query[pairs[:, 1]]

    def compact(self, tables: Floats) -> Any:
        """Factor the form, so that the kernels take short vectors."""
        left, strengths, right = np.linalg.svd(tables.astype(float), full_matrices=False)
        return (left * strengths)[:, : self.rank].astype(np.float32), right[: self.rank].T.astype(np.float32)

    def query_arrays(self, factors: Any, match: Floats) -> dict[str, Any]:
        return {"values": match @ factors[1]}

    def target_arrays(self, factors: Any, match: Floats) -> dict[str, Any]:
        return {"values": match @ factors[0]}


Features = PaperFeatures | ContextFeatures
FEATURE_SETS = ("simple", "anova2", "simple+anova2", "simple+anova2+window3", "context", "vectors", "esm2")


def feature_set(name: str, provider: Any = None) -> Features:
    """`provider` has the vectors of the set 'vectors', and is 'context' by default. 'esm2' is short for its own."""
    if name not in FEATURE_SETS:
        raise SettingError(f"'{name}' is not a feature set; use one of {', '.join(FEATURE_SETS)}")
    if name in ("vectors", "esm2"):
        provider = load_provider(provider or ("esm2" if name == "esm2" else "context"))
        if not has_vectors(provider):
            raise SettingError(f"{provider!r} has no vectors; train them with 'ctxscore train scorer'")
        return ContextFeatures(TwoSidedScorer(provider))
    if name == "context":
        return ContextFeatures()
    return PaperFeatures(simple="simple" in name, anova="anova2" in name, window="window3" in name)


def split_weights(features: Features, weights: Floats) -> tuple[Floats, Floats]:
    """Return the match tables, and the gap weights (2, features, 4) with the template's first."""
    return features.tables(weights[: features.match_size]), weights[features.match_size :].reshape(2, -1, 4)
