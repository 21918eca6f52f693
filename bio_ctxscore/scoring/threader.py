"""The threading scorer: a query's predicted structure against a template's true one."""

from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.neural import NeuralProvider
from bio_ctxscore.context.providers import load_provider
from bio_ctxscore.context.structure_prediction import predict_structure
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.arrays import as_group, named_group, read_model, write_model
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.kernels.structural import gap_terms
from bio_ctxscore.profiles import as_profile
from bio_ctxscore.scoring.features import feature_set, split_weights
from bio_ctxscore.scoring.sides import Side
from bio_ctxscore.structure.template import as_template

WEIGHTS = Path(__file__).parent / "weights"
_NULL, _PROVIDER = "null_", "provider_"
# Local scores, tuned for fold recognition.
_OWN_CENTRE = 0.3  # The share of a protein's own mean in the centre that is subtracted.
_LEARNED_SHARE, _PROFILE_SHARE, _VECTOR_SHARE = 0.25, 0.7, 0.8
_GAP_SHARE = 0.5  # Of the learned variation in gap scores.
_LOCAL_RANK = 20
_LOCAL_OFFSET = -0.2
_LOCAL_GAP_TERMS = np.array([-10, -1, 0, 0], np.float32)


class ThreadingScorer:
    """Learned match and gap scores in half-bits.

    `centres` (2, width) are the mean values of a template's and a query's positions. With them, local
    alignment and search get scores that unrelated stretches lose by. `null_model` calibrates E-values.
    """

    bits_per_unit = 0.5
    open_gap_score = extend_gap_score = None

    def __init__(
        self,
        features: str,
        weights: Floats,
        centres: Floats | None = None,
        null_model: dict[str, Any] | None = None,
        provider: Any = None,
    ) -> None:
        self.name, self.weights, self.centres, self.null_model = features, weights, centres, null_model
        self.features = feature_set(features, provider)
        self.provider = self.features.two_sided and self.features.two_sided.provider
        if weights.shape != (self.features.match_size + 2 * self.features.gap_mask.size,):
            raise InputError(
                f"the feature set '{features}' does not have {weights.size} weights; train the model again"
            )
        tables, self._gaps = split_weights(self.features, weights)
        self._tables = self.features.compact(tables)

    def prepare_query(self, query: Any) -> Side:
        letters, match, gaps = self.features.query(query)
        return Side(letters, **self.features.query_arrays(self._tables, match), gaps=gap_terms(self._gaps[1], *gaps))

    def prepare_target(self, target: Any) -> Side:
        template = as_template(target)
        if template is None:
            raise SettingError("threading needs a structure as the target; give a Template, or choose another scorer")
        letters, match, gaps = self.features.target(template)
        return Side(letters, **self.features.target_arrays(self._tables, match), gaps=gap_terms(self._gaps[0], *gaps))

    @cached_property
    def local(self) -> Any:
        return self if self.centres is None else _LocalThreader(self, self.centres)

    @classmethod
    def read(cls, path: PathLike) -> Self:
        arrays = read_model(path)[1]
        null_model = named_group(arrays, _NULL)
        own = named_group(arrays, _PROVIDER)
        provider = NeuralProvider.from_arrays(own, load_provider("crf")) if own else None
        weights = arrays["weights"].astype(np.float32)
        return cls(str(arrays["features"]), weights, arrays.get("centres"), null_model or None, provider)

    def save(self, path: PathLike) -> None:
        # The weights suit these very vectors, so the file holds their provider too.
        parts = as_group(self.null_model or {}, _NULL) | as_group(
            self.provider.arrays() if self.provider else {}, _PROVIDER
        )
        centres = {} if self.centres is None else {"centres": self.centres}
        write_model(path, "threading", {"features": self.name, "weights": self.weights} | centres | parts)

    def __repr__(self) -> str:
        return f"<ThreadingScorer: {self.name} features>"


class _LocalThreader:
    """Scores that unrelated stretches lose by.

    Training on related pairs alone leaves every match a bonus, and residue identity too little weight to tell
    a homologue from a protein of like secondary structure. So we centre, and add the two-sided
    scores that were trained to do that, or without those the query's context profile.
    """

    bits_per_unit = 0.5
    open_gap_score = extend_gap_score = None

    def __init__(self, scorer: ThreadingScorer, centres: Floats) -> None:
        self.scorer, self.centres, self.provider = scorer, centres, scorer.provider
        self.two_sided: Any = scorer.features.two_sided and scorer.features.two_sided.local

    @staticmethod
    def _shifted(side: Side, centre: Floats, scale: float, residues: Floats, last: float) -> Side:
        assert side.values is not None and side.gaps is not None
        learned = side.values - _OWN_CENTRE * side.values.mean(axis=0) - (1 - _OWN_CENTRE) * centre
        values = np.column_stack([scale * learned[:, :_LOCAL_RANK], residues, np.full(len(learned), last)])
        usual = side.gaps[1:-1].mean(axis=0) if len(side.gaps) > 2 else side.gaps
        return Side(side.letters, values.astype(np.float32), gaps=_GAP_SHARE * (side.gaps - usual) + _LOCAL_GAP_TERMS)

    def prepare_query(self, query: Any) -> Side:
        if self.two_sided:
            side = self.scorer.prepare_query(query)
            vectors = _VECTOR_SHARE * self.two_sided.vector_side(side.letters, True).values
            return self._shifted(side, self.centres[1], _LEARNED_SHARE, vectors, _LOCAL_OFFSET)
        prediction = predict_structure(query)
        composition = np.log(np.exp(prediction.log_odds).mean(axis=0))
        profile = _PROFILE_SHARE * (prediction.log_odds - 0.7 * composition) / np.log(2) / self.bits_per_unit
        side = self.scorer.prepare_query(prediction)
        return self._shifted(side, self.centres[1], _LEARNED_SHARE, profile, _LOCAL_OFFSET)

    def prepare_target(self, target: Any) -> Side:
        side = self.scorer.prepare_target(target)
        own = (
            self.two_sided.vector_side(side.letters, False).values
            if self.two_sided
            else as_profile(side.letters).frequencies
        )
        return self._shifted(side, self.centres[0], 1, own, 1)


@cache
def bundled_threader(name: str) -> ThreadingScorer:
    return ThreadingScorer.read(WEIGHTS / f"{name}.npz")
