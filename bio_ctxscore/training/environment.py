"""Train the provider `structure` on the residues that reference alignments put against each template position."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bio_ctxscore.context.environment import StructureProvider, environment_inputs
from bio_ctxscore.context.mixture import softmax
from bio_ctxscore.context.network import Network
from bio_ctxscore.context.providers import load_provider
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.profiles import as_profile
from bio_ctxscore.scoring.pairwise import aligned_pairs
from bio_ctxscore.training.epochs import Report, require_positive
from bio_ctxscore.training.network import Example, fit_network, require_torch
from bio_ctxscore.training.proteins import Reference

_MOST_IDENTITY = 0.4  # Closer pairs would teach that nothing changes.


def train_structure_provider(
    references: Sequence[Reference],
    *,
    width: int = 64,
    epochs: int = 6,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    report: Report | None = None,
) -> StructureProvider:
    """Fit the correction to `crf`. `report` gets the bits a residue that it gains on held-out groups."""
    require_positive(width=width, epochs=epochs)
    require_torch()
    base, seen = load_provider("crf"), dict[int, Any]()
    for template, query, corners, group in references:
        in_template, in_query = aligned_pairs(corners)
        partners = as_profile(query).frequencies[in_query]
        if (partners * template.profile.frequencies[in_template]).sum(axis=1).mean() <= _MOST_IDENTITY:
            entry = seen.setdefault(id(template), (template, group or template.letters, np.zeros((len(template), 20))))
            entry[2][in_template] += partners
    groups = sorted({group for _, group, _ in seen.values()})
    if len(groups) < 2:
        raise InputError(f"training needs pairs of two or more groups at up to {_MOST_IDENTITY:.0%} identity")
    held_groups, training, held_out = set(groups[::20]), list[Any](), list[Any]()
    for template, group, counts in seen.values():
        inputs, logs = environment_inputs(template, base.predict(template.letters))
        tempered = counts / np.sqrt(np.maximum(counts.sum(axis=1, keepdims=True), 1))
        (held_out if group in held_groups else training).append(Example(inputs, tempered, logs))

    def judge(network: Network) -> float:
        gains = [
            counts * (np.log(softmax(logs + network.forward(inputs))) - logs) for inputs, counts, logs, *_ in held_out
        ]
        return float(sum(gain.sum() for gain in gains) / sum(example.counts.sum() for example in held_out) / np.log(2))

    shape: dict[str, Any] = {"width": width, "reach": 1, "dilations": (3,), "learning_rate": 2e-3, "decay": 1.0}
    run: dict[str, Any] = {"epochs": epochs, "seed": seed, "checkpoint": checkpoint, "report": report}
    return StructureProvider(fit_network(training, [slice(0, 20)], judge, **shape, **run), base)
