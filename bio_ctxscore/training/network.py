"""Fit a `Network` whose outputs are groups of softmax classes. Torch is imported only when one is fitted."""

import hashlib
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.network import Network
from bio_ctxscore.portions import portions
from bio_ctxscore.training.epochs import epoch_generator

_WARM_UP_STEPS = 50


class Example(NamedTuple):
    """`counts` (length, outputs) are the observed classes, all zero where unknown. `offsets` add to the outputs.

    `unchanged` adds to the probabilities: the odds that a class was seen only because nothing had changed yet.
    """

    inputs: Floats
    counts: Floats
    offsets: Floats | None = None
    unchanged: Floats | None = None


def require_torch() -> None:
    """Fail before the examples are prepared, which can take hours."""
    import_module("bio_ctxscore.training.modules")


def batch_loss(module: Any, batch: Sequence[Example], groups: Sequence[slice]) -> Any:
    """Return -sum(counts * ln probabilities) under a `NetworkModule`."""
    from bio_ctxscore.training.modules import Layout

    inputs, *labels = zip(*batch, strict=True)
    layout = Layout([len(each) for each in inputs], module.gap)
    logits = module(layout.joined(inputs, inputs[0].shape[1]), layout)
    counts, offsets, unchanged = (layout.joined(arrays, logits.shape[1]) for arrays in labels)
    logits, log_unchanged = logits + offsets, unchanged.log()
    return -sum(
        (counts[:, group] * logits[:, group].log_softmax(1).logaddexp(log_unchanged[:, group])).sum()
        for group in groups
    )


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
    """Train with Muon, and AdamW for the read-out. The learning rate warms up, then falls linearly to zero.

    `decay` is the weight decay, and `judge` gives each epoch's held-out figure. `run` goes to `run_epochs`.
    """
    from bio_ctxscore.training.modules import Muon, NetworkModule, dropped, fit_module, random_network, take_step, torch

    sizes = examples[0].inputs.shape[1], width, examples[0].counts.shape[1]
    start = initial or random_network(*sizes, reach, dilations, epoch_generator(run["seed"], 0))
    module = NetworkModule(Network(start.layers, reach, dilations))
    *hidden, read_out = module.layers
    muon = Muon(hidden, learning_rate, weight_decay=decay, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw")
    adam = torch.optim.AdamW([read_out], learning_rate, betas=(0.9, 0.995), eps=1e-4, weight_decay=decay)

    def run_epoch(number: int, rng: np.random.Generator) -> float:
        shuffled = (examples[k] for k in rng.permutation(len(examples)))
        batches = list(portions(shuffled, lambda example: len(example.inputs), batch_residues))
        for done, batch in enumerate(batches):
            noisy = [example._replace(inputs=dropped(example.inputs, dropout, rng)) for example in batch]
            batch_loss(module, noisy, groups).backward()
            step = int(adam.state[read_out].get("step", 0)) + 1  # AdamW's count, because checkpoints hold it.
            take_step([muon, adam], min(step / _WARM_UP_STEPS, 1 - (number + done / len(batches)) / epochs))
        return judge(module.network())

    digest = hashlib.sha256()
    for example in examples:
        digest.update(example.counts.tobytes())
    settings = {
        "data": digest.hexdigest(),
        "shape": [*sizes, reach, *dilations],
        "options": [learning_rate, decay, dropout, batch_residues],
    }
    fit_module(module, [muon, adam], run_epoch, epochs=epochs, settings=settings, **run)
    return module.network()
