"""The two-sided scorer: each position of both proteins is a short vector, and a match is their dot product."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import cached

from bio_ctxscore.alphabet import PLAIN_CODE, UNKNOWN, Floats, Integers, encode, offsets_of
from bio_ctxscore.context.network import Network, bounds
from bio_ctxscore.context.neural import NeuralProvider, Reading
from bio_ctxscore.context.providers import counted
from bio_ctxscore.formats.arrays import as_group, named_group
from bio_ctxscore.inputs import as_alignment, as_sequence
from bio_ctxscore.kernels.dot_scan import LARGEST
from bio_ctxscore.kernels.network import window_means
from bio_ctxscore.profiles import as_profile
from bio_ctxscore.scoring.one_sided import ProfileScorer, plain_target
from bio_ctxscore.scoring.sides import STEPS_PER_UNIT, Side, to_grid
from bio_ctxscore.structure.template import is_structure

WIDTH = 32
OPEN_GAP_SCORE, EXTEND_GAP_SCORE = -10.0, -1.0
CENTRING_REACH = 60  # Residues to either side, about a domain in all.
_LONGEST_STEPS = 175  # Keeps every dot product within 16 bits.
_PROFILE_SCALE, _PROFILE_OFFSET = 7 / 16, 0.5  # Of each side, and in half-bits.
_WHOLE, _LEANING = 110, 1.5  # Residues under which a protein counts as a fragment, and how far it then leans.
_CAUTION = (150, 400), (0, 1.0)  # By length. The two sides' product is taken off, in half-bits.
_IS_UNKNOWN = PLAIN_CODE == UNKNOWN
_RESIDUE_OF_CODE = (PLAIN_CODE[:, None] == np.arange(20)).astype(np.float32)
_LOCAL, _GLOBAL, _NULL = "local_", "global_", "null_"


def as_steps(vectors: Floats, letters: str) -> Integers:
    """Round (length, WIDTH - 1) learned components to bytes, after a constant one that scores X against anything."""
    steps = np.ones((len(vectors), WIDTH), np.float32)
    steps[:, 1:] = vectors
    steps[_IS_UNKNOWN[encode(letters)], 1:] = 0
    steps *= np.minimum(_LONGEST_STEPS / np.sqrt(np.square(steps).sum(axis=1, keepdims=True)), STEPS_PER_UNIT)
    return np.rint(steps, out=steps).clip(-LARGEST, LARGEST, out=steps).astype(np.int8)


@dataclass(frozen=True, eq=False)
class PairHead:
    """From a provider's reading to vectors.

    `network`'s outputs lose the share `centring` of their local mean, which is mostly composition, and are turned
    by `rotation` so that the weightiest come first. A query's components are multiplied by `signs` (WIDTH,).
    `offset` is added to every pair. Matches are `gain` times half-bits.
    """

    network: Network
    centring: Floats
    rotation: Floats
    signs: Integers
    offset: float
    gain: float = 1.0

    @cached_property
    def _turn(self) -> Network:
        return Network([np.pad(self.rotation, ((0, 1), (0, 0)))], 0, ())

    def vectors(self, features: Floats, offsets: Integers | None = None) -> Floats:
        outputs = np.ascontiguousarray(self.network.forward(features))
        outputs -= self.centring * window_means(outputs, bounds(outputs, offsets), CENTRING_REACH)
        return self._turn.forward(outputs)

    def arrays(self) -> dict[str, Any]:
        return self.network.arrays() | {each.name: getattr(self, each.name) for each in fields(self)[1:]}

    @classmethod
    def from_arrays(cls, arrays: Any) -> Self:
        return cls(Network.from_arrays(arrays), *(arrays[each.name] for each in fields(cls)[1:]))


@cached(WeakKeyDictionary(), key=lambda provider: provider)
def _heads_of(provider: NeuralProvider) -> dict[str, PairHead]:
    """Scorers of one provider share its heads, which take longer to lay out than a short pair takes to align."""
    return {name: PairHead.from_arrays(named_group(provider.pair_arrays, name)) for name in (_LOCAL, _GLOBAL)}


class TwoSidedScorer:
    """Scores from the context of both proteins.

    Global alignment takes the proteins' kinship for granted. `local` has other vectors, which also test it, and
    scores in half-bits.
    """

    is_symmetric = True

    def __init__(
        self,
        provider: NeuralProvider,
        *,
        open_gap_score: float = OPEN_GAP_SCORE,
        extend_gap_score: float = EXTEND_GAP_SCORE,
        is_local: bool = False,
    ) -> None:
        self.provider, self.is_local = provider, is_local
        self.head = _heads_of(provider)[_LOCAL if is_local else _GLOBAL]
        self.open_gap_score, self.extend_gap_score = open_gap_score, extend_gap_score
        self.bits_per_unit = 0.5 / float(np.sqrt(self.head.gain))  # The gain is for matches only.
        self.null_model = named_group(provider.pair_arrays, _NULL)

    @property
    def gap_settings(self) -> dict[str, Any]:
        return {"open_gap_score": self.open_gap_score, "extend_gap_score": self.extend_gap_score}

    @property
    def is_calibrated(self) -> bool:
        """Whether the null model holds. With dearer gaps than it was fitted for, it errs on the safe side."""
        dear = (
            self.open_gap_score <= OPEN_GAP_SCORE and self.open_gap_score <= self.extend_gap_score <= EXTEND_GAP_SCORE
        )
        return bool(self.null_model) and dear

    @cached_property
    def local(self) -> "TwoSidedScorer":
        return self if self.is_local else TwoSidedScorer(self.provider, **self.gap_settings, is_local=True)

    @cached_property
    def one_sided(self) -> ProfileScorer:
        return ProfileScorer(self.provider, **self.gap_settings)

    def for_query(self, query: Any) -> Any:
        """An alignment or HMM says more about its columns than one sequence's context does."""
        if as_sequence(query, "query") or is_structure(query):
            return self
        is_alignment = (rows := as_alignment(query, "query")) is not None and len(rows.matches) > 1
        return self.one_sided if is_alignment or not as_profile(counted(query)).is_single_sequence else self

    def steps(self, sequences: Sequence[str]) -> list[Integers]:
        """Return each sequence's vectors as a target, in bytes of 1 / STEPS_PER_UNIT."""
        offsets, features = offsets_of(sequences), self.provider.read_joined(sequences).features
        joined = as_steps(self.head.vectors(features, offsets), "".join(sequences))
        return [joined[start:stop] for start, stop in pairwise(offsets.tolist())]

    def _vector_values(self, letters: str, reading: Reading, is_query: bool) -> Floats:
        signs, offset = (self.head.signs, to_grid(self.head.offset)) if is_query else (1, 1)
        values = np.empty((len(letters), WIDTH + 1), np.float32)
        values[:, :-1] = as_steps(self.head.vectors(reading.features), letters) * (signs / np.float32(STEPS_PER_UNIT))
        values[:, -1] = offset * ~_IS_UNKNOWN[encode(letters)]
        return values

    def vector_side(self, letters: str, is_query: bool) -> Side:
        """The vectors alone, and the offset."""
        return Side(letters, self._vector_values(letters, self.provider.read_joined([letters]), is_query))

    def _side(self, letters: str, is_query: bool) -> Side:
        """Add each protein's profile against the other's residues, which tells close homologues' registers apart.

        A fragment shows too little context for its vectors, so it leans on that more. Where both
        proteins may have several domains, local matches lose a little, so that they stop at unrelated ones.
        """
        codes, reading = encode(letters), self.provider.read_joined([letters])
        trust, vectors = min(max(len(letters) / _WHOLE, 0.3), 1), self._vector_values(letters, reading, is_query)
        half_bits, residues = reading.log_odds * (2 / math.log(2)) + _PROFILE_OFFSET, _RESIDUE_OF_CODE.take(codes, 0)
        weight, ones = _PROFILE_SCALE * (1 + _LEANING * (1 - trust)), np.ones((len(letters), 1), np.float32)
        profile = [weight * half_bits, weight * residues][:: 1 if is_query else -1]
        caution = float(np.interp(len(letters), *_CAUTION)) * self.is_local * (-1 if is_query else 1)
        # The first two columns take 1 off where either residue is an X, and cancel elsewhere.
        values = np.concatenate([vectors[:, :1], ones, trust * vectors, *profile, caution * ones], axis=1)
        values[_IS_UNKNOWN[codes], 1:] = 0
        return Side(letters, to_grid(values))

    def prepare_query(self, query: Any) -> Side:
        return self._side(as_profile(counted(query)).letters, True)

    def prepare_target(self, target: Any) -> Side:
        return self._side(plain_target(target).letters, False)

    def __repr__(self) -> str:
        return f"TwoSidedScorer({self.provider!r})"


def with_pair_heads(
    provider: NeuralProvider, local: PairHead, whole: PairHead, null_model: dict[str, Any]
) -> NeuralProvider:
    arrays = as_group(local.arrays(), _LOCAL) | as_group(whole.arrays(), _GLOBAL) | as_group(null_model, _NULL)
    return NeuralProvider(provider.network, provider.encoder, provider.for_alignments, arrays)
