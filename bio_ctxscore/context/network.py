"""A small residual network of dilated convolutions along a sequence."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.errors import InputError
from bio_ctxscore.kernels import network as kernels
from bio_ctxscore.kernels.host import aligned


def taps(values: Floats, reach: int, dilation: int = 1) -> Floats:
    """Return each row beside its neighbours, (length, (2 * reach + 1) * width), with zeros past the ends."""
    length, width = values.shape
    if not reach:
        return np.asarray(values, np.float32)
    joined = np.empty((length, 2 * reach + 1, width), np.float32)
    for k in range(-reach, reach + 1):
        step = min(abs(k) * dilation, length)
        if k < 0:
            joined[:step, k + reach], joined[step:, k + reach] = 0, values[: length - step]
        else:
            joined[: length - step, k + reach], joined[length - step :, k + reach] = values[step:], 0
    return joined.reshape(length, -1)


def bounds(rows: Floats, offsets: Integers | None) -> Integers:
    """Without `offsets`, all rows are one protein's."""
    return np.array([0, len(rows)]) if offsets is None else offsets


def _convolved(inputs: Floats, offsets: Integers | None, weights: Floats, terms: Floats) -> Floats:
    if inputs.shape[1] != weights.shape[2]:
        raise InputError(f"the model has a layer of {weights.shape[2]} inputs where {inputs.shape[1]} are given")
    return kernels.convolve(np.ascontiguousarray(inputs, np.float32), bounds(inputs, offsets), weights, terms)


class Network:
    """`layers` are (inputs + 1, outputs), the bias last: an entry layer, one for each dilation, and a read-out.

    With a read-out alone, the network is linear. `in_bytes` rounds the dilated layers' weights and inputs, which
    is three times as fast and moves the outputs by about 1% of their spread.
    """

    def __init__(self, layers: Sequence[Floats], reach: int, dilations: Sequence[int], in_bytes: bool = False) -> None:
        self.layers, self.reach, self.dilations, self.in_bytes = list(layers), reach, list(dilations), in_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.layers, self.reach, self.dilations, self.in_bytes)  # Another host has another layout.

    @cached_property
    def _entry(self) -> tuple[Any, Any]:
        return kernels.lay_out(self.layers[0], 2 * self.reach + 1)

    @cached_property
    def _dilated(self) -> tuple[Any, ...]:
        laid = (kernels.lay_out(layer, 3, self._entry[1].shape[1], self.in_bytes) for layer in self.layers[1:-1])
        weights, terms = map(np.array, zip(*laid, strict=True))
        return aligned(weights), terms, np.array(self.dilations)

    @cached_property
    def _read_out(self) -> tuple[Any, Any]:
        return kernels.lay_out(self.layers[-1], 1)

    def forward(self, inputs: Floats, offsets: Integers | None = None) -> Floats:
        """Return (length, outputs) for (length, inputs). `offsets` divide the rows among several proteins."""
        return self.read_out(self.last_hidden(inputs, offsets))

    def read_out(self, active: Floats) -> Floats:
        return _convolved(active, None, *self._read_out)[: len(active), : self.layers[-1].shape[1]]

    def last_hidden(self, inputs: Floats, offsets: Integers | None = None) -> Floats:
        """Return (length, width)."""
        if len(self.layers) == 1:
            return inputs
        hidden = _convolved(inputs, offsets, *self._entry)
        if self.dilations:
            scales = np.zeros(len(hidden) + 2 * max(self.dilations), np.float32) if self.in_bytes else None
            kernels.add_residual_layers(hidden, bounds(inputs, offsets), *self._dilated, scales)
        return np.maximum(hidden[: len(inputs), : self.layers[0].shape[1]], 0)

    def arrays(self) -> dict[str, Any]:
        layers = {f"layer{k}": layer.astype(np.float16) for k, layer in enumerate(self.layers)}
        return layers | {"reach": self.reach, "dilations": np.array(self.dilations, int)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        dilations = arrays["dilations"].tolist()
        count = len(dilations) + 2 if "layer1" in arrays else 1
        layers = [arrays[f"layer{k}"].astype(np.float32) for k in range(count)]
        width = layers[0].shape[1]
        if min(dilations, default=1) < 1 or any(layer.shape != (3 * width + 1, width) for layer in layers[1:-1]):
            raise InputError("the model's layers do not fit each other")  # The kernels check no bounds.
        return cls(layers, int(arrays["reach"]), dilations)
