"""The head that turns a network's features into the vectors of a two-sided score."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from bio_ctxscore.alphabet import PLAIN_CODE, UNKNOWN, Codes, Floats, Integers
from bio_ctxscore.context.network import Network, bounds
from bio_ctxscore.kernels.network import window_means
from bio_ctxscore.scoring.sides import LARGEST_BYTE

CENTRING_REACH = 60  # Residues to either side, about a domain in all.
BASE_SCORE = -1.0  # Half-bits. The first component adds it to every pair, and it is all that an X scores.
_BASE_COMPONENT = 32
_IS_UNKNOWN = PLAIN_CODE == UNKNOWN


@dataclass(frozen=True, eq=False)
class PairHead:
    """vector = round((outputs - centring * their local mean) @ projection), where the local mean is mostly composition.

    `projection` is (outputs + 1, width), the bias last. Two positions score sum(weights * a * b) half-bits.
    """

    network: Network
    centring: Floats
    projection: Floats
    weights: Floats

    @classmethod
    def of_learned(cls, network: Network, centring: Floats, projection: Floats, weights: Floats) -> Self:
        """Put the constant component before the learned ones, and pad the width to a multiple of 4."""
        padding = 1, -(len(weights) + 1) % 4
        projection, weights = np.pad(projection, ((0, 0), padding)), np.pad(weights, padding)
        projection[-1, 0], weights[0] = _BASE_COMPONENT, BASE_SCORE / _BASE_COMPONENT**2
        return cls(network, centring, projection.astype(np.float32), weights.astype(np.float32))

    @cached_property
    def _projection(self) -> Network:
        return Network([self.projection], 0, ())

    def vectors(self, features: Floats, codes: Codes, offsets: Integers | None = None) -> Integers:
        """Return (length, width) int8. `offsets` divide the rows among several proteins."""
        outputs = np.ascontiguousarray(self.network.forward(features))
        outputs -= self.centring * window_means(outputs, bounds(outputs, offsets), CENTRING_REACH)
        vectors = np.rint(self._projection.forward(outputs)).clip(-LARGEST_BYTE, LARGEST_BYTE).astype(np.int8)
        vectors[_IS_UNKNOWN[codes], 1:] = 0
        return vectors

    def arrays(self) -> dict[str, Any]:
        own = {"centring": self.centring, "projection": self.projection, "weights": self.weights}
        return self.network.arrays() | own

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        if "rotation" in arrays:
            return cls._from_version_1(arrays)
        return cls(Network.from_arrays(arrays), arrays["centring"], arrays["projection"], arrays["weights"])

    @classmethod
    def _from_version_1(cls, arrays: Mapping[str, Any]) -> Self:
        """Those vectors were in sixteenths with a sign each, and a separate offset, which becomes a component."""
        projection = np.pad(16 * arrays["rotation"], ((0, 1), (0, 1)))
        projection[-1, -1] = _BASE_COMPONENT
        weights = np.append(arrays["signs"][1:] / 16**2, arrays["offset"] / _BASE_COMPONENT**2)
        return cls.of_learned(Network.from_arrays(arrays), arrays["centring"], projection, weights)
