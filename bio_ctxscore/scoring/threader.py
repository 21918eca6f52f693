"""The threading scorer: a query's predicted structure against a template's true one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.neural import NeuralProvider
from bio_ctxscore.context.providers import load_provider
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.arrays import as_group, named_group, read_model, write_model
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.kernels.structural import gap_terms
from bio_ctxscore.scoring.calibration import WEIGHTS, Calibration
from bio_ctxscore.scoring.features import Features, feature_set, split_weights
from bio_ctxscore.scoring.one_sided import close_channels
from bio_ctxscore.scoring.sides import Channel, Comparison, Side
from bio_ctxscore.scoring.two_sided import TwoSidedScorer

_CALIBRATION, _PROVIDER = "calibration_", "provider_"
_LOCAL_RANK = 20
_END_REACH, _CHEAPEST_END_GAP = 8, (-3, -1)  # Cheaper gaps near an end would strand its last few residues.


def _with_dear_ends(gaps: Floats) -> Floats:
    for inner in slice(1, min(_END_REACH + 1, len(gaps) - 1)), slice(max(len(gaps) - 1 - _END_REACH, 1), -1):
        gaps[inner, :2] = np.minimum(gaps[inner, :2], _CHEAPEST_END_GAP)
    return gaps


@dataclass(frozen=True, eq=False, repr=False)
class ThreadingScorer:
    """Learned match and gap scores in half-bits, for the feature set `name`.

    Training on related pairs alone leaves every match a bonus, so local alignment and search take off `centres`
    (2, width), the mean values of a template's and a query's positions, and add the two-sided vectors. `shares` are
    the weights of the centred scores and of the vectors, and the share of a protein's own mean in its centre.
    """

    name: str
    weights: Floats
    centres: Floats | None = None
    calibration: Calibration | None = None
    provider: Any = None
    shares: Sequence[float] = (0.15, 0.85, 0.3)

    def __post_init__(self) -> None:
        if self.weights.shape != (self.features.match_size + 2 * self.features.gap_mask.size,):
            raise InputError(f"the feature set '{self.name}' does not have {self.weights.size} weights; train again")

    @cached_property
    def features(self) -> Features:
        return feature_set(self.name, self.provider)

    @cached_property
    def _tables(self) -> tuple[Any, Floats]:
        tables, gaps = split_weights(self.features, self.weights)
        return self.features.compact(tables), gaps

    @cached_property
    def _two_sided(self) -> TwoSidedScorer:
        return self.features.two_sided or TwoSidedScorer(load_provider("context"))  # type: ignore[arg-type]

    def sides(self, is_query: bool, records: Sequence[Any]) -> list[Side]:
        (tables, gap_weights), features = self._tables, self.features
        arrays = features.query_arrays if is_query else features.target_arrays
        return [
            Side(**arrays(tables, match), gaps=_with_dear_ends(gap_terms(gap_weights[int(is_query)], *gaps)))
            for _, match, gaps in map(features.query if is_query else features.target, records)
        ]

    def _local_sides(self, is_query: bool, records: Sequence[Any]) -> list[Side]:
        assert self.centres is not None
        (learned, of_vectors, own_mean), sides = self.shares, []
        for side, vectors in zip(self.sides(is_query, records), self._two_sided.vectors(records), strict=True):
            centred = side.values - own_mean * side.values.mean(axis=0) - (1 - own_mean) * self.centres[int(is_query)]
            weights = (learned, of_vectors * self._two_sided.head.weights) if is_query else (1, 1)
            sides.append(Side(np.hstack([weights[0] * centred[:, :_LOCAL_RANK], weights[1] * vectors], dtype="f")))
        return sides

    def channels(self, comparison: Comparison) -> Sequence[Channel]:
        if comparison.target != "structure":
            raise SettingError("threading needs a structure as the target; give a Template, or choose another scorer")
        if comparison.purpose == "global" or self.centres is None:
            queries, targets = partial(self.sides, True), partial(self.sides, False)
            own: Any = {"null": None, "calibration": self.calibration if self.centres is None else None}
            return [Channel("threading", queries, targets, 0.5, None, None, **own)]
        own = {"encode_queries": partial(self._local_sides, True), "encode_targets": partial(self._local_sides, False)}
        remote = replace(self._two_sided.remote_channel(), name="threading", **own, calibration=self.calibration)
        return [*close_channels(self._two_sided.provider, comparison, self._two_sided.settings["priors"]), remote]

    @classmethod
    def read(cls, path: PathLike) -> Self:
        arrays = read_model(path)[1]
        own = named_group(arrays, _PROVIDER)
        provider = NeuralProvider.from_arrays(own, load_provider("crf")) if own else None
        calibration = Calibration.from_arrays(named_group(arrays, _CALIBRATION))
        weights, shares = arrays["weights"].astype(np.float32), tuple(arrays.get("shares", cls.shares))
        return cls(str(arrays["features"]), weights, arrays.get("centres"), calibration, provider, shares)

    def save(self, path: PathLike) -> None:
        arrays = {"features": self.name, "weights": self.weights, "shares": np.array(self.shares)}
        if self.centres is not None:
            arrays["centres"] = self.centres
        if self.calibration:
            arrays |= as_group(self.calibration._asdict(), _CALIBRATION)
        if self.features.two_sided:  # The weights suit these very vectors, so the file holds their provider too.
            arrays |= as_group(self.features.two_sided.provider.arrays(), _PROVIDER)
        write_model(path, "threading", arrays)

    def __repr__(self) -> str:
        return f"<ThreadingScorer: {self.name} features>"


@cache
def bundled_threader(name: str) -> ThreadingScorer:
    return ThreadingScorer.read(WEIGHTS / f"{name}.npz")
