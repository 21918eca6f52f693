"""Fit a `Network` whose outputs are groups of softmax classes. Torch is imported only when one is fitted."""

from collections.abc import Callable, Iterable, Sequence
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
    `vectors` are a teacher's, which further outputs learn by least squares, only to shape the hidden layers.
    """

    inputs: Floats
    counts: Floats
    offsets: Floats | None = None
    unchanged: Floats | None = None
    vectors: Floats | None = None


def require_torch() -> None:
    """Fail before the examples are prepared, which can take hours."""
    import_module("bio_ctxscore.training.modules")


def batch_loss(outputs: Any, batch: Any, groups: Sequence[slice]) -> Any:
    """Return -sum(counts * ln probabilities) + |outputs - vectors|^2 / 2, for an `Example` of tensors."""
    from bio_ctxscore.training.modules import torch

    logits, predicted = outputs.tensor_split([batch.counts.shape[1]], dim=1)
    logits = logits if batch.offsets is None else logits + batch.offsets
    logs = torch.cat([logits[:, group].log_softmax(1) for group in groups], 1)
    loss = -(batch.counts * (logs if batch.unchanged is None else logs.logaddexp(batch.unchanged.float().log()))).sum()
    if batch.vectors is not None:
        loss = loss + ((predicted - batch.vectors).square() * batch.vectors.any(1, keepdim=True)).sum() / 2
    return loss


def fit_network(
    examples: Iterable[Example],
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
    from bio_ctxscore.training.examples import PackedExamples
    from bio_ctxscore.training.modules import Muon, NetworkModule, fit_module, random_network, take_step, torch

    packed = PackedExamples(examples)
    inputs, classes, _, _, components = (0 if field is None else field.shape[1] for field in packed.fields)
    sizes = inputs, width, classes + components
    start = initial or random_network(*sizes, reach, dilations, epoch_generator(run["seed"], 0))
    module = NetworkModule(Network(start.layers, reach, dilations))
    *hidden, read_out = module.layers
    muon = Muon(hidden, learning_rate, weight_decay=decay, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw")
    adam = torch.optim.AdamW([read_out], learning_rate, betas=(0.9, 0.995), eps=1e-4, weight_decay=decay)

    def trained() -> Network:
        *layers, last = module.network().layers
        return Network([*layers, last[:, :classes].copy()], reach, dilations)

    def run_epoch(number: int, rng: np.random.Generator) -> float:
        batches = list(portions(rng.permutation(len(packed.lengths)).tolist(), packed.lengths.item, batch_residues))
        for done, chosen in enumerate(batches):
            layout, batch = packed.batch(chosen, module.gap)
            batch_loss(module(layout.dropped(batch.inputs, dropout, rng), layout), batch, groups).backward()
            step = int(adam.state[read_out].get("step", 0)) + 1  # AdamW's count, because checkpoints hold it.
            take_step([muon, adam], min(step / _WARM_UP_STEPS, 1 - (number + done / len(batches)) / epochs))
        return judge(trained())

    settings = {
        "data": packed.digest,
        "shape": [*sizes, reach, *dilations],
        "options": [learning_rate, decay, dropout, batch_residues],
    }
    fit_module(module, [muon, adam], run_epoch, epochs=epochs, settings=settings, **run)
    return trained()
