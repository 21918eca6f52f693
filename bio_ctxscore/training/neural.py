"""Train a `NeuralProvider`: the small network that reads residues, or heads on an encoder."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, Floats
from bio_ctxscore.context.encoders import Encoder, load_encoder
from bio_ctxscore.context.mixture import softmax
from bio_ctxscore.context.network import Network
from bio_ctxscore.context.neural import (
    BURIAL,
    OUTPUTS,
    RESIDUES,
    SHAPES,
    STATES,
    NeuralProvider,
    network_inputs,
    sequence_inputs,
)
from bio_ctxscore.context.providers import load_provider
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.profiles import Profile, as_profile
from bio_ctxscore.structure import Template
from bio_ctxscore.training.columns import divergence, is_inner
from bio_ctxscore.training.embeddings import half_embeddings
from bio_ctxscore.training.epochs import Report, require_positive
from bio_ctxscore.training.network import Example, fit_network, require_torch
from bio_ctxscore.training.predictor import labelled_profiles, structure_labels, unseen_templates

_FULL_NEFF = 9.0  # Deeper columns weigh no more.
_LONGEST_EMBEDDED = 500
_HELD_OUT_STEP = 40
_MOST_HELD_OUT = 400
_VECTOR_LENGTH = 3.0  # Of a teacher's vector in the loss, where it then weighs about as much as the classes.
_WEIGHTS = np.repeat(np.array([1, 0.5, 0.7, 1.5], np.float32), [group.stop - group.start for group in OUTPUTS])


def _example(profile: Profile, embedding: Floats | None, *labels: tuple[slice, Floats]) -> Example:
    counts = np.zeros((len(profile), RESIDUES.stop), np.float16)
    for columns, values in labels:
        counts[:, columns] = values * _WEIGHTS[columns]
    return Example(network_inputs(profile, embedding, np.float16), counts)


def _substitutions(profile: Profile, embedding: Floats | None) -> Example:
    """Teach a bare sequence the columns of its alignment."""
    bare, length = as_profile(profile.letters), len(profile)
    share = divergence((profile.frequencies * bare.frequencies).sum(axis=1).mean())
    weights = np.minimum((profile.neff - 1) / (_FULL_NEFF - 1), 1) * is_inner(np.arange(length), length)
    unchanged = np.zeros((length, RESIDUES.stop), np.float16)
    unchanged[:, RESIDUES] = bare.frequencies * (1 - share) / share
    return _example(bare, embedding, (RESIDUES, profile.frequencies * weights[:, None]))._replace(unchanged=unchanged)


def _taught(labels: Iterable[tuple[str, Floats]], profiles: Iterable[Profile]) -> Iterator[Example]:
    """A sequence's label holds for its profile too."""
    by_letters = {profile.letters: profile for profile in profiles}
    for letters, values in labels:
        counts, vectors = np.hsplit(values, [RESIDUES.stop])
        scaled = _VECTOR_LENGTH * vectors if vectors.size else None
        yield (example := Example(sequence_inputs(letters), counts * _WEIGHTS, vectors=scaled))
        if letters in by_letters:
            yield example._replace(inputs=network_inputs(by_letters[letters]))


def deepest(profiles: Iterable[Profile], columns: int) -> list[Profile]:
    """Return the deepest profiles that are cheap to embed, up to `columns` in all."""
    ranked = sorted((p for p in profiles if len(p) <= _LONGEST_EMBEDDED), key=lambda profile: -profile.neff.mean())
    return ranked[: np.searchsorted(np.cumsum([len(profile) for profile in ranked]), columns, side="right")]


def _fit(examples: list[Example], taught: Iterable[Example], **settings: Any) -> Network:
    """Hold out some of the real `examples`. The `taught` ones are model-labelled."""
    if len(examples) < 2:
        raise InputError("training needs at least two proteins with an alignment or a structure")
    held = set(range(0, len(examples), max(_HELD_OUT_STEP, len(examples) // _MOST_HELD_OUT)))

    def judge(network: Network) -> float:
        bits = total = 0.0
        for example in (examples[k] for k in held):
            logits = network.forward(example.inputs)
            predicted = np.hstack([softmax(logits[:, group]) for group in OUTPUTS])
            if example.unchanged is not None:
                predicted = (predicted + example.unchanged) / (1 + example.unchanged.sum(axis=1, keepdims=True))
            bits += float((example.counts * np.log2(predicted + 1e-9)).sum())
            total += float(example.counts.sum(dtype=float))
        return bits / max(total, 1e-9)

    kept = [example for k, example in enumerate(examples) if k not in held]
    return fit_network(chain(kept, taught), OUTPUTS, judge, **settings)


def train_heads(
    encoder: str | Encoder,
    proteins: Iterable[Any],
    profiles: Iterable[Profile],
    *,
    shapes: Mapping[str, str] | None = None,
    width: int = 128,
    epochs: int = 4,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    report: Report | None = None,
) -> NeuralProvider:
    """Fit heads on `encoder` to the `profiles`' columns, and to the structure of those `proteins` that have one.

    `shapes` has 3Di strings by protein id. `report` gets the held-out log2 likelihood a label.
    """
    require_positive(width=width, epochs=epochs)
    require_torch()
    encoder, shapes, profiles = load_encoder(encoder), shapes or {}, list(profiles)
    proteins = [protein for protein in proteins if isinstance(protein, Template) or protein.id in shapes]
    embeddings = half_embeddings(encoder, [each.letters for each in [*proteins, *profiles]])
    examples = [_substitutions(profile, embeddings[profile.letters]) for profile in profiles]
    for protein in proteins:
        labels = (
            [(slice(STATES.start, BURIAL.stop), structure_labels(protein))] if isinstance(protein, Template) else []
        )
        if protein.id in shapes:
            if len(shapes[protein.id]) != len(protein.letters):
                raise InputError(f"'{protein.id}': the 3Di string needs one letter for each residue")
            labels.append((SHAPES, np.array(list(shapes[protein.id].upper()))[:, None] == np.array(list(AMINO_ACIDS))))
        examples.append(_example(as_profile(protein.letters), embeddings[protein.letters], *labels))
    del embeddings
    shape = {"width": width, "reach": 0, "dilations": (1, 2, 4), "learning_rate": 1.5e-3, "decay": 0.5, "dropout": 0.1}
    run = {"epochs": epochs, "seed": seed, "checkpoint": checkpoint, "report": report}
    return NeuralProvider(_fit(examples, (), **shape, **run), encoder)


def train_network(
    templates: Iterable[Template],
    profiles: Iterable[Profile],
    *,
    labels: Iterable[tuple[str, Floats]] = (),
    exclude: Iterable[str] = (),
    width: int = 144,
    epochs: int = 1,
    batch_residues: int = 3000,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    report: Report | None = None,
) -> NeuralProvider:
    """Fit a network that reads residues alone, to structures, profiles and a teacher's `labels`.

    It learns structure from alignments too, where a profile is of a template's protein. Templates that share
    12 consecutive residues with a sequence in `exclude` are left out. `report` is as in `train_heads`.
    """
    require_positive(width=width, epochs=epochs, batch_residues=batch_residues)
    require_torch()
    templates, profiles, structure = unseen_templates(templates, exclude), list(profiles), slice(0, BURIAL.stop)
    examples = [_example(template.profile, None, (structure, structure_labels(template))) for template in templates]
    examples += [_example(part, None, (structure, known)) for part, known in labelled_profiles(templates, profiles)]
    examples += [_substitutions(profile, None) for profile in profiles if profile.neff.mean() >= 4]
    taught = _taught(labels, profiles)
    shape = {"width": width, "reach": 4, "dilations": (1, 2, 4, 8, 16, 1, 3, 9), "learning_rate": 7e-3, "decay": 0.04}
    run = {"epochs": epochs, "seed": seed, "checkpoint": checkpoint, "report": report}
    network = _fit(examples, taught, batch_residues=batch_residues, **shape, **run)
    return NeuralProvider(network, None, load_provider("crf"))
