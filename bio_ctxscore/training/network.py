"""Fit a `Network` whose outputs are groups of softmax classes."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.mixture import softmax
from bio_ctxscore.context.network import Network
from bio_ctxscore.homology.shards import portions
from bio_ctxscore.kernels.adam import adam_step
from bio_ctxscore.training.rounds import State, run_rounds

_BATCH_RESIDUES = 1500


class Example(NamedTuple):
    """`counts` (length, outputs) are the observed classes, all zero where unknown. `offsets` add to the outputs."""

    inputs: Floats
    counts: Floats
    offsets: Floats | None = None


def _batch(examples: Sequence[Example], gap: int) -> tuple[Floats, Floats, Floats, Floats]:
    total = sum(len(example.inputs) + gap for example in examples)
    inputs, mask = np.zeros((total, examples[0].inputs.shape[1]), np.float32), np.zeros((total, 1), np.float32)
    counts, offsets = np.zeros((2, total, examples[0].counts.shape[1]), np.float32)
    start = 0
    for example in examples:
        rows = slice(start, start + len(example.inputs))
        inputs[rows], counts[rows], mask[rows] = example.inputs, example.counts, 1
        offsets[rows] = 0 if example.offsets is None else example.offsets
        start = rows.stop + gap
    return inputs, counts, offsets, mask


def likelihood_gradient(network: Network, examples: Sequence[Example], groups: Sequence[slice]) -> list[Floats]:
    """Return the gradient of sum(counts * ln probabilities) for each layer."""
    inputs, counts, offsets, mask = _batch(examples, max(network.reach, *network.dilations))
    tape: list[Any] = []
    logits = network.forward(inputs, mask, tape)
    active = tape[-1][1]
    slopes = np.hstack(
        [counts[:, g] - counts[:, g].sum(1, keepdims=True) * softmax((logits + offsets)[:, g]) for g in groups]
    )
    gradients = [np.vstack([active.T @ slopes, slopes.sum(axis=0)])]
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
    rounds: int,
    initial: Network | None = None,
    **run: Any,
) -> Network:
    """Adam with weight decay and a falling rate. A round is one pass. `run` goes to `run_rounds`."""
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
        batches = list(portions(shuffled, lambda example: len(example.inputs), _BATCH_RESIDUES))
        for done, batch in enumerate(batches):
            state["steps"] = step = int(state["steps"]) + 1
            rate = learning_rate * min(step / 50, 1 - (number + done / len(batches)) / rounds)
            for k, slopes in enumerate(likelihood_gradient(network, batch, groups)):
                network.layers[k] *= np.float32(1 - rate * decay)
                adam_step(network.layers[k].ravel(), slopes.ravel(), *state[f"moments{k}"], rate, step)
        return judge(network)

    digest = hashlib.sha256()
    for example in examples:
        digest.update(example.counts.tobytes())
    settings = {"data": digest.hexdigest(), "shapes": shapes, "rates": [learning_rate, decay]}
    return network_of(run_rounds(start, advance, rounds=rounds, settings=settings, **run))
