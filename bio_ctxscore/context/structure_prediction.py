"""Predicted secondary structure and accessibility of a query."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from bio_ctxscore.alphabet import BACKGROUND, Floats
from bio_ctxscore.context.mixture import softmax
from bio_ctxscore.context.network import Network
from bio_ctxscore.context.neural import BURIAL, STATES, NeuralProvider
from bio_ctxscore.context.providers import add_pseudocounts, load_provider
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.arrays import kind_of_model, read_model, write_model
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.profiles import Profile, as_profile
from bio_ctxscore.structure.template import (
    THREE_STATES,
    accessibility_classes,
    clean_accessibility,
    clean_states,
    three_state_codes,
)

_CLASS_ACCESSIBILITY = np.array([0.01, 0.1, 0.22, 0.4, 0.65])  # The mean of each class.
_USUAL_CONFIDENCE = 0.8


def context_log_odds(profile: Profile, provider: Any = "crf") -> Floats:
    """Return the (length, 20) natural log odds of a profile with pseudocounts."""
    return np.log(add_pseudocounts(profile, load_provider(provider)) / BACKGROUND + 0.02).astype(np.float32)


def predictor_inputs(profile: Profile, log_odds: Floats) -> Floats:
    return np.column_stack([2 * profile.frequencies, log_odds / 2, np.log(profile.neff) / 2, np.ones(len(profile))])


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """A query with its predicted structure. It can stand wherever a query does.

    `states` is (length, 3), the probabilities of helix, strand and coil. `burial` is (length, 5), those of the
    accessibility classes from buried to exposed. `provider` supplies the context profile that goes with them.
    """

    profile: Profile
    states: Floats
    burial: Floats
    provider: Any

    id = property(lambda self: self.profile.id)
    description = property(lambda self: self.profile.description)
    letters = property(lambda self: self.profile.letters)

    @cached_property
    def log_odds(self) -> Floats:
        return context_log_odds(self.profile, self.provider)

    @property
    def secondary_structure(self) -> str:
        return "".join(THREE_STATES[code] for code in self.states.argmax(axis=1))

    @property
    def accessibility(self) -> Floats:
        """The expected relative accessibility, from 0 to 1."""
        return self.burial @ _CLASS_ACCESSIBILITY

    def __repr__(self) -> str:
        return f"<Prediction {self.id!r}: {len(self.letters)} residues>"


class StructurePredictor:
    """A predictor that is quick to train from a few structures, because it builds on `crf`."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def predict(self, profile: Profile) -> Prediction:
        logits = self.network.forward(predictor_inputs(profile, context_log_odds(profile)))
        return Prediction(profile, softmax(logits[:, STATES]), softmax(logits[:, BURIAL]), "crf")

    @classmethod
    def read(cls, path: PathLike) -> Self:
        kind, arrays = read_model(path)
        if kind != "predictor":
            raise InputError(f"{path}: the file holds a {kind}, not a structure predictor")
        return cls(Network.from_arrays(arrays))

    def save(self, path: PathLike) -> None:
        write_model(path, "predictor", self.network.arrays())


def _own_prediction(profile: Profile, predictor: Any) -> Prediction:
    if isinstance(predictor, str | os.PathLike) and kind_of_model(predictor) == "predictor":
        return StructurePredictor.read(predictor).predict(profile)
    if not isinstance(provider := load_provider(predictor), NeuralProvider):
        raise SettingError(f"{predictor!r} does not predict structure; use 'context', 'esm2' or a predictor's file")
    probabilities = provider.read(profile).probabilities
    return Prediction(profile, probabilities[:, STATES].copy(), probabilities[:, BURIAL].copy(), provider)


def _overridden(own: Floats, classes: Any, confidence: Any) -> Floats:
    """Probabilities that give each known class its confidence, and share the rest as `own` does."""
    chosen = np.eye(own.shape[1])[classes]
    others = (own + 1e-6) * (1 - chosen)
    given = chosen * confidence + others / others.sum(axis=1, keepdims=True) * (1 - confidence)
    return np.where(classes[:, None] < 0, own, given)


def predict_structure(
    query: Any, *, secondary_structure: Any = None, accessibility: Any = None, predictor: Any = None
) -> Prediction:
    """Predict the structure of a sequence or an alignment's first row.

    Your own `secondary_structure` (letters, or (length, 3) probabilities of helix, strand and coil) and
    `accessibility` (fractions) replace ours, and so does an A3M's ss_pred. `predictor` is a name, such as
    'esm2', or a model file.
    """
    if isinstance(query, Prediction) and secondary_structure is None and accessibility is None and predictor is None:
        return query
    profile = as_profile(query)
    own = _own_prediction(profile, predictor or "context")
    states, burial, place = own.states, own.burial, f"'{profile.id}'"
    confidence: Any = _USUAL_CONFIDENCE
    if secondary_structure is None and "ss_pred" in profile.annotations:
        secondary_structure, digits = profile.annotations["ss_pred"], profile.annotations.get("ss_conf", "")
        if digits.isascii() and digits.isdigit():
            confidence = 0.45 + 0.058 * np.array(list(digits), int)[:, None]
    if isinstance(secondary_structure, str):
        states = _overridden(
            states, three_state_codes(clean_states(secondary_structure, len(profile), place)), confidence
        )
    elif secondary_structure is not None:
        states = np.array(secondary_structure, float)
        if states.shape != own.states.shape or not (states.min() >= 0 and abs(states.sum(axis=1) - 1).max() < 0.05):
            raise InputError(f"{place}: secondary structure needs {own.states.shape} probabilities whose rows sum to 1")
    if accessibility is not None:
        burial = _overridden(
            burial, accessibility_classes(clean_accessibility(accessibility, len(profile), place)), 0.6
        )
    return Prediction(profile, states, burial, own.provider)
