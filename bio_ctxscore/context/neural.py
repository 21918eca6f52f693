"""Providers that are networks: the bundled `context`, and heads on an encoder such as ESM-2."""

import hashlib
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from cachetools import LRUCache

from bio_ctxscore.alphabet import BACKGROUND, LETTERS, Floats, Integers, encode, offsets_of
from bio_ctxscore.context.encoders import Encoder, embed, load_encoder
from bio_ctxscore.context.esm import ESM2_PREFIX, ESM2Encoder
from bio_ctxscore.context.network import Network
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.arrays import as_group, named_group, write_model
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.kernels.network import softmax_groups
from bio_ctxscore.profiles import Profile, as_profile

# The network's outputs. Shapes are the 20 states of the 3Di structural alphabet.
STATES, BURIAL, SHAPES, RESIDUES = OUTPUTS = slice(0, 3), slice(3, 8), slice(8, 28), slice(28, 48)
_EDGES = np.array([0, *(group.stop for group in OUTPUTS)])
_PER_BACKGROUND = (1 / BACKGROUND).astype(np.float32)
LOG_ODDS_FLOOR = 0.02
_REMEMBERED_BYTES = 1 << 27
_PAIR = "pair_"


def network_inputs(profile: Profile, embedding: Floats | None = None, kind: Any = np.float32) -> Floats:
    own = [2 * profile.frequencies, np.log(profile.neff)[:, None] / 2, np.ones((len(profile), 1))]
    return np.hstack(own if embedding is None else [*own, embedding], dtype=kind)


_INPUTS_OF_CODE = network_inputs(as_profile(LETTERS + "A"))  # A final * would be dropped.


def sequence_inputs(letters: str, embedding: Floats | None = None) -> Floats:
    own = _INPUTS_OF_CODE.take(encode(letters), axis=0)
    return own if embedding is None else np.hstack([own, embedding], dtype=np.float32)


class Reading(NamedTuple):
    """What a network makes of one protein. `probabilities` has a column for each of OUTPUTS' classes."""

    inputs: Floats
    hidden: Floats
    probabilities: Floats

    @property
    def log_odds(self) -> Floats:
        """(length, 20), natural logarithms"""
        return np.log(self.probabilities[:, RESIDUES] * _PER_BACKGROUND + LOG_ODDS_FLOOR)

    @property
    def features(self) -> Floats:
        """Everything that is known of each position."""
        return np.hstack([self.inputs, self.hidden, self.probabilities[:, : RESIDUES.start], self.log_odds])


class NeuralProvider:
    """Predicts each position's substitutions and structure, from residues or from what `encoder` sees in them.

    `for_alignments` predicts the substitutions of an alignment, whose master sequence is read otherwise.
    `pair_arrays` are what makes the model a two-sided scorer too, if it was trained as one.
    """

    admixture = 1.0

    def __init__(
        self,
        network: Network,
        encoder: Encoder | None = None,
        for_alignments: Any = None,
        pair_arrays: Mapping[str, Any] | None = None,
    ) -> None:
        # Heads cost little beside their encoder.
        self.network = Network(network.layers, network.reach, network.dilations, in_bytes=encoder is None)
        self.encoder, self.for_alignments = encoder, for_alignments
        self.pair_arrays = dict(pair_arrays or {})
        self._lock = threading.Lock()
        self._remembered: LRUCache[str, Reading] = LRUCache(
            _REMEMBERED_BYTES // (32 if encoder is None else 1), lambda reading: sum(a.nbytes for a in reading)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.network, self.encoder, self.for_alignments, self.pair_arrays)

    def read_inputs(self, inputs: Floats, offsets: Integers | None = None) -> Reading:
        hidden = self.network.last_hidden(inputs, offsets)
        if (logits := self.network.read_out(hidden)).shape[1] != RESIDUES.stop:
            raise InputError(f"a provider's network has {RESIDUES.stop} outputs, not {logits.shape[1]}")
        return Reading(inputs, hidden, softmax_groups(np.ascontiguousarray(logits), _EDGES))

    def read_sequences(self, sequences: Iterable[str]) -> list[Reading]:
        """Read several at once, which lets the encoder batch them. The latest readings are remembered."""
        sequences = list(sequences)
        with self._lock:
            found: dict[str, Any] = {letters: self._remembered.get(letters) for letters in sequences}
        new = [letters for letters, reading in found.items() if reading is None]
        width = (len(self.network.layers[0]) - 1) // (2 * self.network.reach + 1) - _INPUTS_OF_CODE.shape[1]
        embeddings: Sequence[Any] = [None] * len(new) if self.encoder is None else embed(self.encoder, new, width)
        for letters, embedding in zip(new, embeddings, strict=True):
            found[letters] = reading = self.read_inputs(sequence_inputs(letters, embedding))
            self._remember(letters, reading)
        return [found[letters] for letters in sequences]

    def read_joined(self, sequences: Sequence[str]) -> Reading:
        """Return one reading with the rows of each sequence in turn."""
        if len(sequences) == 1:
            return self.read_sequences(sequences)[0]
        if self.encoder is not None:
            return Reading(*map(np.vstack, zip(*self.read_sequences(sequences), strict=True)))
        return self.read_inputs(sequence_inputs("".join(sequences)), offsets_of(sequences))

    def _remember(self, key: str, reading: Reading) -> Reading:
        if self._remembered.getsizeof(reading) <= self._remembered.maxsize:
            with self._lock:
                self._remembered[key] = reading
        return reading

    def read(self, profile: Profile) -> Reading:
        if self.encoder is not None or profile.is_single_sequence:
            return self.read_sequences([profile.letters])[0]
        key = hashlib.sha256((inputs := network_inputs(profile)).tobytes()).hexdigest()
        with self._lock:
            known = self._remembered.get(key)
        return known or self._remember(key, self.read_inputs(inputs))

    def predict(self, query: Any) -> Floats:
        """Return (length, 20) substitution probabilities for a sequence, an alignment or a profile."""
        profile = as_profile(query)
        if self.for_alignments and not profile.is_single_sequence:
            return self.for_alignments.predict(profile)
        return self.read_sequences([profile.letters])[0].probabilities[:, RESIDUES].copy()

    def arrays(self) -> dict[str, Any]:
        encoder = {} if self.encoder is None else {"encoder_name": self.encoder.name}
        return self.network.arrays() | encoder | as_group(self.pair_arrays, _PAIR)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], for_alignments: Any, encoder: Encoder | None = None) -> Self:
        """`encoder` stands in for the one that the arrays name, if they name one."""
        network, pair = Network.from_arrays(arrays), named_group(arrays, _PAIR)
        if "encoder_name" in arrays:
            name = str(arrays["encoder_name"])
        elif "encoder" in arrays:  # Format version 1.
            name = ESM2_PREFIX + str(arrays["encoder"])
        else:
            return cls(network, None, for_alignments, pair)
        return cls(network, load_encoder(name if encoder is None else encoder), None, pair)

    def with_encoder(self, encoder: Encoder) -> Self:
        return type(self)(self.network, encoder, None, self.pair_arrays)

    def on(
        self, model: str | os.PathLike[str] | None = None, device: str | None = None, bits: int | None = None
    ) -> Self:
        """Return these heads on another copy of their ESM-2 model. `device` and `bits` are as in `ESM2Encoder`."""
        if self.encoder is None:
            raise SettingError("this model has no language model to move")
        if not (name := self.encoder.name).startswith(ESM2_PREFIX):
            raise SettingError(f"only ESM-2 can be moved or quantised; set up '{name}' yourself and pass encoder=")
        return self.with_encoder(ESM2Encoder(model or name.removeprefix(ESM2_PREFIX), device, bits))

    @cached_property
    def fingerprint(self) -> str:
        """Tells models apart, wherever their files and their encoder lie."""
        arrays = [*self.network.layers, *(array for _, array in sorted(self.pair_arrays.items()))]
        return hashlib.sha256(b"".join(np.asarray(array, np.float16).tobytes() for array in arrays)).hexdigest()[:16]

    def save(self, path: PathLike) -> None:
        write_model(path, "network", self.arrays())

    def __repr__(self) -> str:
        size = sum(layer.size for layer in self.network.layers)
        return f"<NeuralProvider: {size:,} weights{'' if self.encoder is None else f' on {self.encoder.name}'}>"
