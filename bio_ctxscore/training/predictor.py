"""Train the predictor of secondary structure and accessibility."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import decode
from bio_ctxscore.context.network import Network
from bio_ctxscore.context.structure_prediction import StructurePredictor, context_log_odds, predictor_inputs
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.profiles import Profile, as_profile
from bio_ctxscore.structure.template import Template, accessibility_classes, three_state_codes
from bio_ctxscore.training.epochs import Report, require_positive
from bio_ctxscore.training.network import Example, fit_network, require_torch

_WORD = 12  # Proteins that share a word this long are taken for the same.
_GROUPS = slice(0, 3), slice(3, 8)
_TEACHING_NEFF = 3.5
_HELD_OUT_SHARE = 0.02


def _words(letters: str, step: int = 1) -> Iterator[tuple[int, str]]:
    words = ((start, letters[start : start + _WORD]) for start in range(0, len(letters) - _WORD + 1, step))
    return ((start, word) for start, word in words if len(set(word)) > 6 and "HHH" not in word)  # Not tags.


def _unseen(proteins: Iterable[Any], exclude: Iterable[str]) -> list[Any]:
    banned = {word for letters in exclude for _, word in _words(letters)}
    return [protein for protein in proteins if not any(word in banned for _, word in _words(protein.letters))]


def unseen_templates(templates: Iterable[Template], exclude: Iterable[str]) -> list[Template]:
    """Return one template for each sequence that shares no word with those in `exclude`."""
    return _unseen({template.letters: template for template in templates}.values(), exclude)


def structure_labels(template: Template) -> Any:
    states, classes = three_state_codes(template.secondary_structure), accessibility_classes(template.accessibility)
    return np.hstack([states[:, None] == np.arange(3), classes[:, None] == np.arange(5)]).astype(np.float16)


def _example(profile: Profile, labels: Any) -> Example:
    return Example(predictor_inputs(profile, context_log_odds(profile)).astype(np.float16), labels)


def labelled_profiles(templates: Sequence[Template], profiles: Iterable[Profile]) -> Iterator[tuple[Profile, Any]]:
    """Label the profiles of proteins that are among the templates."""
    index = {word: (template, start) for template in templates for start, word in _words(template.letters, _WORD)}
    for profile in profiles:
        found = next(((start, *index[word]) for start, word in _words(profile.letters) if word in index), None)
        if found:
            start, template, template_start = found
            own = np.arange(len(profile))
            theirs = own + template_start - start
            inside = (theirs >= 0) & (theirs < len(template))
            own, theirs = own[inside], theirs[inside]
            same = profile.codes[own] == as_profile(template.letters).codes[theirs]
            if same.mean() > 0.9:
                part = Profile("", "", decode(profile.codes[own]), profile.frequencies[own], profile.neff[own])
                yield part, structure_labels(template)[theirs]


def _model_labelled(profiles: Iterable[Profile], teacher: StructurePredictor) -> Iterator[Example]:
    """Teach a bare sequence what the teacher sees in its deep alignment."""
    for profile in profiles:
        if profile.neff.mean() >= _TEACHING_NEFF:
            seen = teacher.predict(profile)
            yield _example(as_profile(profile.letters), np.hstack([seen.states, seen.burial], dtype=np.float16))


def train_predictor(
    templates: Iterable[Template],
    *,
    profiles: Iterable[Profile] = (),
    exclude: Iterable[str] = (),
    start: StructurePredictor | None = None,
    width: int = 96,
    epochs: int = 6,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    report: Report | None = None,
) -> StructurePredictor:
    """Learn from the templates' sequences, and from those `profiles` that are of the same proteins.

    Templates that share 12 consecutive residues with a sequence in `exclude` are left out, so that predictions
    for those stay as noisy as for new proteins. Training from `start` also learns from the other profiles,
    model-labelled by `start`. `report` gets the held-out share of right states.
    """
    require_positive(width=width, epochs=epochs)
    require_torch()
    exclude = list(exclude)
    kept = unseen_templates(templates, exclude)
    if len(kept) < 2:
        raise InputError("training needs at least two structures, so that one can be held out")
    kept = [kept[k] for k in np.random.default_rng(0).permutation(len(kept))]
    held = max(1, round(len(kept) * _HELD_OUT_SHARE))
    examples = [_example(as_profile(template.letters), structure_labels(template)) for template in kept]
    profiles = list(profiles)
    examples += starmap(_example, labelled_profiles(kept[held:], profiles))
    if start:
        examples += _model_labelled(_unseen(profiles, [*exclude, *(each.letters for each in kept[:held])]), start)
        width = start.network.layers[0].shape[1]

    def judge(network: Network) -> float:
        guesses = np.concatenate([network.forward(example.inputs)[:, :3].argmax(axis=1) for example in examples[:held]])
        truth = np.vstack([example.counts[:, :3] for example in examples[:held]]).astype(float)
        return float(truth[np.arange(len(truth)), guesses].sum() / max(truth.sum(), 1))

    shape: dict[str, Any] = {
        "width": width,
        "reach": 3,
        "dilations": (1, 2, 4, 8, 16, 1, 3, 9),
        "initial": start and start.network,
    }
    shape["learning_rate"] = 1e-3 if start else 2e-3
    run: dict[str, Any] = {"epochs": epochs, "seed": seed, "checkpoint": checkpoint, "report": report}
    return StructurePredictor(fit_network(examples[held:], _GROUPS, judge, decay=0.2, **shape, **run))
