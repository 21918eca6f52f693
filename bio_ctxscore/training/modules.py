"""Our networks as torch modules, on a GPU if there is one, and training them from checkpoint to checkpoint."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.network import Network
from bio_ctxscore.errors import SettingError
from bio_ctxscore.training.epochs import State, run_epochs

try:
    import torch
    from torch.nn import functional
    from torch.optim import Muon as Muon  # Absent before 2.9.
except ImportError as error:
    raise SettingError(
        'training a network needs torch 2.9 or later; in a clone, run: pip install ".[train]"'
    ) from error

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_HAS_HALVES = torch.cuda.is_bf16_supported() if DEVICE.type == "cuda" else get_host_cpu_features().get("avx512bf16")
_FACTOR_TYPE = torch.bfloat16 if _HAS_HALVES else torch.float32
_ROW_STEP = 512  # Torch prepares its kernels anew for each shape, so batches come in few.


def on_device(array: Any) -> Any:
    return torch.from_numpy(np.ascontiguousarray(array)).to(DEVICE)


def as_array(tensor: Any) -> Any:
    return tensor.detach().to("cpu", copy=True).numpy()


class Layout:
    """Proteins end to end, with `gap` rows of zeros after each so that no convolution reaches from one to the next.

    Each row has one of the `proteins` and one of its `positions`, and is `inside` it or in the gap that follows.
    """

    def __init__(self, lengths: Sequence[int], gap: int) -> None:
        starts = np.cumsum([0, *np.add(lengths, gap)])
        self.parts = [slice(start, stop - gap) for start, stop in pairwise(starts.tolist())]
        self.size = int(starts[-1] + -starts[-1] % _ROW_STEP)
        self.proteins = np.repeat(np.arange(len(lengths)), np.diff(starts[:-1], append=self.size))
        self.positions = np.arange(self.size) - starts[self.proteins]
        self.inside = self.positions < np.take(lengths, self.proteins)
        self.mask = on_device(self.inside[:, None])

    def joined(self, arrays: Sequence[Floats]) -> Any:
        rows = np.zeros((self.size, arrays[0].shape[1]), arrays[0].dtype)
        for part, array in zip(self.parts, arrays, strict=True):
            rows[part] = array
        return on_device(rows)

    def dropped(self, rows: Any, share: float, rng: np.random.Generator) -> Any:
        """Drop whole channels of a protein, because neighbouring positions would make up for single values."""
        if not share:
            return rows
        kept = (rng.random((len(self.parts), rows.shape[1]), np.float32) >= share) / np.float32(1 - share)
        return rows * on_device(kept).to(rows.dtype)[on_device(self.proteins)]


def _convolved(rows: Any, layer: Any, reach: int, dilation: int = 1) -> Any:
    rows, layer = rows.to(_FACTOR_TYPE), layer.to(_FACTOR_TYPE)
    if not reach:
        return torch.addmm(layer[-1], rows, layer[:-1])
    # As an image of one line with its channels last, which needs no copy.
    kernel = layer[:-1].view(1, 2 * reach + 1, -1, layer.shape[1]).permute(3, 2, 0, 1)
    image = rows[None, None].permute(0, 3, 1, 2)
    return functional.conv2d(image, kernel, layer[-1], padding=(0, reach * dilation), dilation=(1, dilation))[0, :, 0].T


class NetworkModule(torch.nn.Module):
    """A `Network` that can be trained."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.layers = torch.nn.ParameterList(on_device(layer.astype(np.float32)) for layer in network.layers)
        self.reach, self.dilations = network.reach, network.dilations
        self.gap = max([self.reach, *self.dilations])

    def last_hidden(self, inputs: Any, layout: Layout) -> Any:
        if len(self.layers) == 1:
            return inputs
        hidden, mask = _convolved(inputs, self.layers[0], self.reach), layout.mask.to(_FACTOR_TYPE)
        for number, dilation in enumerate(self.dilations, 1):
            hidden = hidden + _convolved(hidden.relu() * mask, self.layers[number], 1, dilation)
        return hidden.relu()

    def read_out(self, hidden: Any) -> Any:
        return _convolved(hidden, self.layers[-1], 0).float()

    def forward(self, inputs: Any, layout: Layout) -> Any:
        return self.read_out(self.last_hidden(inputs, layout))

    def network(self) -> Network:
        return Network([as_array(layer) for layer in self.layers], self.reach, self.dilations)


def random_network(
    inputs: int, width: int, outputs: int, reach: int, dilations: Sequence[int], rng: np.random.Generator
) -> Network:
    """A `width` of 0 makes it linear."""
    shapes = [((2 * reach + 1) * inputs + 1, width), *[(3 * width + 1, width)] * len(dilations)] if width else []
    gains = [1.5, *[0.3] * len(dilations)] if width else []
    sized = zip([*shapes, ((width or inputs) + 1, outputs)], [*gains, 0.3], strict=True)
    layers = [rng.normal(0, gain / np.sqrt(shape[0]), shape).astype(np.float32) for shape, gain in sized]
    return Network(layers, reach, dilations)


def take_step(optimisers: Sequence[Any], share: float) -> None:
    """Follow the gradients at this share of each group's first learning rate."""
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = share * optimiser.defaults["lr"]
        optimiser.step()
        optimiser.zero_grad()


def fit_module(
    module: Any, optimisers: Sequence[Any], run_epoch: Callable[[int, np.random.Generator], float], **run: Any
) -> None:
    """Train `module` in place. Checkpoints hold its weights and the optimisers' state. `run` goes to `run_epochs`."""

    def restore(state: State) -> None:
        for name, parameter in module.named_parameters():
            if name in state:
                parameter.data.copy_(torch.from_numpy(state[name]))
        for key in (key for key in state if key.startswith("moment ")):
            _, number, name, moment = key.split()
            saved = torch.tensor(state[key], device="cpu" if moment == "step" else DEVICE)
            optimisers[int(number)].state[module.get_parameter(name)][moment] = saved

    def advance(state: State, number: int, rng: np.random.Generator) -> float:
        restore(state)
        figure = run_epoch(number, rng)
        for name, parameter in module.named_parameters():
            state[name] = as_array(parameter)
            for k, optimiser in enumerate(optimisers):
                moments = optimiser.state.get(parameter, {})
                state.update({f"moment {k} {name} {moment}": as_array(value) for moment, value in moments.items()})
        return figure

    restore(run_epochs(lambda _: {}, advance, **run))
