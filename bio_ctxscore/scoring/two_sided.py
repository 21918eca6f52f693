"""The two-sided scorer: each position of both proteins is a short vector, and a match is their dot product."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from bio_ctxscore.alphabet import Integers, encode, offsets_of
from bio_ctxscore.context.neural import NeuralProvider
from bio_ctxscore.formats.arrays import named_group
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.portions import portions
from bio_ctxscore.profiles import as_profile
from bio_ctxscore.scoring.calibration import Calibration
from bio_ctxscore.scoring.one_sided import ProfileScorer, close_channels
from bio_ctxscore.scoring.pair_head import PairHead
from bio_ctxscore.scoring.sides import Channel, Comparison, Side

_BATCH_RESIDUES = 1500  # A batch's features then stay in the processor's cache.
# What model files of format version 1 leave unsaid. `priors` are those of the identical channel, the close one of a
# matrix or else of a model, and the remote one.
_VERSION_1 = {"gap_scores": (-10.0, -1.0), "precision": 0.35, "priors": (0.02, 0.015, 0.15, 0.965)}
_HEADS: WeakKeyDictionary[NeuralProvider, dict[str, PairHead]] = WeakKeyDictionary()


def has_vectors(provider: Any) -> bool:
    return isinstance(provider, NeuralProvider) and bool(provider.pair_arrays)


def pair_head_of(provider: NeuralProvider, version_1_group: str = "local_") -> PairHead:
    """Files of version 1 have two heads. A head takes longer to lay out than a pair to align, so scorers share it."""
    heads = _HEADS.setdefault(provider, {})
    if version_1_group not in heads:
        arrays = named_group(provider.pair_arrays, "head_") or named_group(provider.pair_arrays, version_1_group)
        heads[version_1_group] = PairHead.from_arrays(arrays)
    return heads[version_1_group]


class TwoSidedScorer:
    """The channels close, identical and remote, of which the last has the learned vectors."""

    def __init__(self, provider: NeuralProvider) -> None:
        self.provider, self.head = provider, pair_head_of(provider)
        self.settings = {
            name: np.array(provider.pair_arrays.get(name, old)).tolist() for name, old in _VERSION_1.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.provider,)

    def _sequence_vectors(self, sequences: Sequence[str]) -> list[Integers]:
        offsets, features = offsets_of(sequences), self.provider.read_joined(sequences).features
        joined = self.head.vectors(features, encode("".join(sequences)), offsets)
        return [joined[start:stop] for start, stop in pairwise(offsets.tolist())]

    def vectors(self, records: Sequence[Any]) -> list[Integers]:
        """Return (length, width) int8 for each sequence, alignment or model. A language model reads the master."""
        found, encoder = dict[int, Integers](), self.provider.encoder
        for k, record in enumerate(records):
            if not (
                encoder or isinstance(record, SequenceRecord) or (profile := as_profile(record)).is_single_sequence
            ):
                found[k] = self.head.vectors(self.provider.read(profile).features, profile.codes)
        lengths = {k: len(record.letters) for k, record in enumerate(records) if k not in found}
        size = encoder.batch_residues if encoder else _BATCH_RESIDUES
        for batch in portions(sorted(lengths, key=lengths.__getitem__), lengths.__getitem__, size):
            found.update(zip(batch, self._sequence_vectors([records[k].letters for k in batch]), strict=True))
        return [found[k] for k in range(len(records))]

    def _queries(self, records: Sequence[Any]) -> list[Side]:
        return [Side(vectors * self.head.weights) for vectors in self.vectors(records)]

    def _targets(self, records: Sequence[Any]) -> list[Side]:
        return [Side(vectors) for vectors in self.vectors(records)]

    def remote_channel(self) -> Channel:
        own: Any = {
            "prior": self.settings["priors"][-1],
            "precision": self.settings["precision"],
            "calibration": Calibration.from_arrays(named_group(self.provider.pair_arrays, "calibration_")),
            "encode_pssms": ProfileScorer(self.provider).pssms,
        }
        return Channel("remote", self._queries, self._targets, 0.5, *self.settings["gap_scores"], **own)

    def channels(self, comparison: Comparison) -> Sequence[Channel]:
        return [*close_channels(self.provider, comparison, self.settings["priors"]), self.remote_channel()]

    def __repr__(self) -> str:
        return f"TwoSidedScorer({self.provider!r})"
