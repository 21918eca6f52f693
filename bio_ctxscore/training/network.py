"""Fit a `Network` whose outputs are groups of softmax classes."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.mixture import softmax
from bio_ctxscore.context.network import Network, taps
from bio_ctxscore.homology.shards import portions
from bio_ctxscore.kernels.adam import adam_step
from bio_ctxscore.training.epochs import State, run_epochs


class Example(NamedTuple):
    """`counts` (length, outputs) are the observed classes, all zero where unknown. `offsets` add to the outputs.

    `unchanged` adds to the probabilities: the odds that a class was seen only because nothing had changed yet.
    """

    inputs: Floats
    counts: Floats
    offsets: Floats | None = None
    unchanged: Floats | None = None


def padded(parts: Sequence[Floats | None], lengths: Sequence[int], gap: int, width: int) -> Floats:
    """Lay proteins' rows end to end, with `gap` rows of zeros after each. None stands for zeros."""
    joined, start = np.zeros((sum(lengths) + gap * len(lengths), width), np.float32), 0
    for part, length in zip(parts, lengths, strict=True):
        if part is not None:
            joined[start : start + length] = part
        start += length + gap
    return joined


def batch_forward(
    network: Network, inputs: Sequence[Floats], dropout: float, rng: np.random.Generator | None
) -> tuple[Floats, list[Any], int]:
    """Return the outputs of proteins laid end to end, the tape for `backward`, and the gap between the proteins."""
    lengths, gap = [len(each) for each in inputs], max([network.reach, *network.dilations])
    joined = padded(inputs, lengths, gap, inputs[0].shape[1])
    if dropout and rng:
        # Whole channels of a protein, because neighbouring positions would make up for single values.
        kept = (rng.random((len(inputs), joined.shape[1]), np.float32) >= dropout) / np.float32(1 - dropout)
        joined *= np.repeat(kept, np.add(lengths, gap), axis=0)
    tape: list[Any] = []
    mask = padded([np.ones((1, 1))] * len(inputs), lengths, gap, 1)
    hidden = active = joined
    for number, layer in enumerate(network.layers[:-1]):
        seen = taps(active, 1, network.dilations[number - 1]) if number else taps(joined, network.reach)
        change = seen @ layer[:-1]
        change += layer[-1]
        hidden = np.add(hidden, change, out=change) if number else change
        active = np.maximum(hidden, 0)
        active *= mask
        tape.append((seen, active))
    return active @ network.layers[-1][:-1] + network.layers[-1][-1], [*tape, active], gap


def backward(network: Network, tape: list[Any], slopes: Floats) -> list[Floats]:
    """Return each layer's gradient, from the slopes with respect to the outputs."""
    *tape, active = tape
    gradients = [np.vstack([active.T @ slopes, slopes.sum(axis=0)])]
    if not tape:
        return gradients
    through_active, through_hidden = slopes @ network.layers[-1][:-1].T, np.zeros_like(active)
    for number in reversed(range(len(tape))):
        seen, active = tape[number]
        through_active *= active > 0
        through_hidden += through_active
        gradients.append(np.vstack([seen.T @ through_hidden, through_hidden.sum(axis=0)]))
        if number:
            step = network.dilations[number - 1]
            by_tap = (through_hidden @ network.layers[number][:-1].T).reshape(len(active), 3, -1)
            through_active = by_tap[:, 1].copy()
            through_active[:-step] += by_tap[step:, 0]
            through_active[step:] += by_tap[:-step, 2]
    return gradients[::-1]


def likelihood_gradient(
    network: Network,
    examples: Sequence[Example],
    groups: Sequence[slice],
    dropout: float = 0,
    rng: np.random.Generator | None = None,
) -> list[Floats]:
    """Return the gradient of sum(counts * ln probabilities) for each layer."""
    inputs, *labels = zip(*examples, strict=True)
    logits, tape, gap = batch_forward(network, inputs, dropout, rng)
    counts, offsets, unchanged = (padded(parts, list(map(len, inputs)), gap, logits.shape[1]) for parts in labels)
    slopes = np.empty_like(logits)
    for group in groups:
        predicted = softmax(logits[:, group] + offsets[:, group]) + 1e-12
        own = counts[:, group] * predicted / (predicted + unchanged[:, group])
        slopes[:, group] = own - own.sum(axis=1, keepdims=True) * predicted
    return backward(network, tape, slopes)


def _orthogonal(matrix: Floats) -> Floats:
    """Bring a tall matrix's singular values near 1, by the Newton-Schulz iteration of the Muon optimiser."""
    matrix = matrix / (np.linalg.norm(matrix) + np.float32(1e-12))
    for _ in range(4):
        gram = matrix.T @ matrix
        matrix = 3.4445 * matrix + matrix @ (2.0315 * gram @ gram - 4.775 * gram)
    return matrix


def climb(layer: Floats, slopes: Floats, moments: Floats, rate: float, step: int, orthogonal: bool) -> None:
    """Take one step of Adam, or an orthogonal one of about the same size, which learns more from each batch."""
    if not orthogonal:
        adam_step(layer.ravel(), slopes.ravel(), *moments, rate, step)
        return
    mean = moments[0].reshape(layer.shape)
    mean *= 0.9
    mean += slopes
    layer += np.float32(0.2 * rate * np.sqrt(len(layer))) * _orthogonal(0.9 * mean + slopes)


def fit_network(
    examples: Sequence[Example],
    groups: Sequence[slice],
    judge: Callable[[Network], float],
    *,
    width: int,
    reach: int,
    dilations: Sequence[int],
    learning_rate: float,
    decay: float,
    epochs: int,
    initial: Network | None = None,
    dropout: float = 0,
    batch_residues: int = 1500,
    **run: Any,
) -> Network:
    """Train with weight decay and a falling rate. An epoch is one pass. `run` goes to `run_epochs`."""
    shapes = [((2 * reach + 1) * examples[0].inputs.shape[1] + 1, width), *[(3 * width + 1, width)] * len(dilations)]
    shapes.append((width + 1, examples[0].counts.shape[1]))

    def network_of(state: State) -> Network:
        return Network([state[f"layer{k}"] for k in range(len(shapes))], reach, dilations)

    def start(rng: np.random.Generator) -> State:
        state: State = {"steps": 0}
        for k, shape in enumerate(shapes):
            state[f"layer{k}"] = rng.normal(0, (0.3 if k else 1.5) / np.sqrt(shape[0]), shape).astype(np.float32)
            if initial:
                state[f"layer{k}"][:] = initial.layers[k]
            state[f"moments{k}"] = np.zeros((2, shape[0] * shape[1]), np.float32)
        return state

    def advance(state: State, number: int, rng: np.random.Generator) -> float:
        network, shuffled = network_of(state), (examples[k] for k in rng.permutation(len(examples)))
        batches = list(portions(shuffled, lambda example: len(example.inputs), batch_residues))
        for done, batch in enumerate(batches):
            state["steps"] = step = int(state["steps"]) + 1
            rate = learning_rate * min(step / 50, 1 - (number + done / len(batches)) / epochs)
            for k, slopes in enumerate(likelihood_gradient(network, batch, groups, dropout, rng)):
                network.layers[k] *= np.float32(1 - rate * decay)
                climb(network.layers[k], slopes, state[f"moments{k}"], rate, step, k < len(shapes) - 1)
        return judge(network)

    digest = hashlib.sha256()
    for example in examples:
        digest.update(example.counts.tobytes())
    settings = {"data": digest.hexdigest(), "shapes": shapes, "rates": [learning_rate, decay]}
    return network_of(run_epochs(start, advance, epochs=epochs, settings=settings, **run))
