"""A small residual network of dilated convolutions along a sequence."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from bio_ctxscore.alphabet import Floats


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


class Network:
    """`layers` are (inputs + 1, outputs), the bias last: an entry layer, one for each dilation, and a read-out.

    With a read-out alone, the network is linear.
    """

    def __init__(self, layers: Sequence[Floats], reach: int, dilations: Sequence[int]) -> None:
        self.layers, self.reach, self.dilations = list(layers), reach, list(dilations)

    def forward(self, inputs: Floats, mask: Floats | None = None, tape: list[Any] | None = None) -> Floats:
        """Return (length, outputs) for (length, inputs)."""
        return self.read_out(self.last_hidden(inputs, mask, tape))

    def read_out(self, active: Floats) -> Floats:
        return active @ self.layers[-1][:-1] + self.layers[-1][-1]

    def last_hidden(self, inputs: Floats, mask: Floats | None = None, tape: list[Any] | None = None) -> Floats:
        """Return (length, width).

        `mask` (length, 1) is 0 in the padding between proteins. `tape` collects what training needs.
        """
        hidden = active = inputs
        for number, layer in enumerate(self.layers[:-1]):
            seen = taps(inputs, self.reach) if number == 0 else taps(active, 1, self.dilations[number - 1])
            change = seen @ layer[:-1]
            change += layer[-1]
            hidden = change if number == 0 else np.add(hidden, change, out=change)
            active = np.maximum(hidden, 0)
            if mask is not None:
                active *= mask
            if tape is not None:
                tape.append((seen, active))
        return active

    def arrays(self) -> dict[str, Any]:
        layers = {f"layer{k}": layer.astype(np.float16) for k, layer in enumerate(self.layers)}
        return layers | {"reach": self.reach, "dilations": np.array(self.dilations, int)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        dilations = arrays["dilations"].tolist()
        count = len(dilations) + 2 if "layer1" in arrays else 1
        return cls([arrays[f"layer{k}"].astype(np.float32) for k in range(count)], int(arrays["reach"]), dilations)
