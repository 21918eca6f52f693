"""The threading scorer: a query's predicted structure against a template's true one."""

from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.structure_prediction import predict_structure
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.arrays import read_model, write_model
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.kernels.structural import gap_terms
from bio_ctxscore.profiles import as_profile
from bio_ctxscore.scoring.features import feature_set, split_weights
from bio_ctxscore.scoring.sides import Side
from bio_ctxscore.structure.template import as_template

WEIGHTS = Path(__file__).parent / "weights"
_NULL = "null_"
# Local scores, tuned for fold recognition.
_OWN_CENTRE = 0.3  # The share of a protein's own mean in the centre that is subtracted.
_LEARNED_SHARE, _PROFILE_SHARE = 0.25, 0.7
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
        self, features: str, weights: Floats, centres: Floats | None = None, null_model: dict[str, Any] | None = None
    ) -> None:
        self.name, self.weights, self.centres, self.null_model = features, weights, centres, null_model
        self.features = feature_set(features)
        if weights.shape != (self.features.match_size + 2 * self.features.gap_mask.size,):
            raise InputError(
                f"the feature set '{features}' does not have {weights.size} weights; train the model again"
            )
        tables, self._gaps = split_weights(self.features, weights)
        self._tables = self.features.compact(tables)

    def prepare_query(self, query: Any) -> Side:
        letters, match, gaps = self.features.query(predict_structure(query))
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
        null_model = {name.removeprefix(_NULL): array for name, array in arrays.items() if name.startswith(_NULL)}
        return cls(
            str(arrays["features"]), arrays["weights"].astype(np.float32), arrays.get("centres"), null_model or None
        )

    def save(self, path: PathLike) -> None:
        null_model = {_NULL + name: array for name, array in (self.null_model or {}).items()}
        centres = {} if self.centres is None else {"centres": self.centres}
        write_model(path, "threading", {"features": self.name, "weights": self.weights} | centres | null_model)

    def __repr__(self) -> str:
        return f"<ThreadingScorer: {self.name} features>"


class _LocalThreader:
    """Scores that unrelated stretches lose by.

    Training on related pairs alone leaves every match a bonus, and residue identity too little weight to tell
    a homologue from a protein of like secondary structure. So we centre, and add the query's context profile.
    """

    bits_per_unit = 0.5
    open_gap_score = extend_gap_score = None

    def __init__(self, scorer: ThreadingScorer, centres: Floats) -> None:
        self.scorer, self.centres = scorer, centres

    @staticmethod
    def _shifted(side: Side, centre: Floats, scale: float, residues: Floats, last: float) -> Side:
        assert side.values is not None and side.gaps is not None
        learned = side.values - _OWN_CENTRE * side.values.mean(axis=0) - (1 - _OWN_CENTRE) * centre
        values = np.column_stack([scale * learned[:, :_LOCAL_RANK], residues, np.full(len(learned), last)])
        usual = side.gaps[1:-1].mean(axis=0) if len(side.gaps) > 2 else side.gaps
        return Side(side.letters, values.astype(np.float32), gaps=_GAP_SHARE * (side.gaps - usual) + _LOCAL_GAP_TERMS)

    def prepare_query(self, query: Any) -> Side:
        prediction = predict_structure(query)
        composition = np.log(np.exp(prediction.log_odds).mean(axis=0))
        profile = _PROFILE_SHARE * (prediction.log_odds - 0.7 * composition) / np.log(2) / self.bits_per_unit
        side = self.scorer.prepare_query(prediction)
        return self._shifted(side, self.centres[1], _LEARNED_SHARE, profile, _LOCAL_OFFSET)

    def prepare_target(self, target: Any) -> Side:
        side = self.scorer.prepare_target(target)
        return self._shifted(side, self.centres[0], 1, as_profile(side.letters).frequencies, 1)


@cache
def bundled_threader() -> ThreadingScorer:
    return ThreadingScorer.read(WEIGHTS / "threading.npz")
