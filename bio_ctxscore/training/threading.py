"""Train a threading scorer by structural SVM."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.scoring.cache import as_side
from bio_ctxscore.scoring.calibration import Calibration
from bio_ctxscore.scoring.chance import decoys
from bio_ctxscore.scoring.features import feature_set
from bio_ctxscore.scoring.pairwise import Gaps, PathQuery, aligned_pairs
from bio_ctxscore.scoring.sides import Comparison, Side
from bio_ctxscore.scoring.threader import ThreadingScorer
from bio_ctxscore.training.alignment_svm import LOSS_TOLERANCES, AlignmentProblem, describe_references
from bio_ctxscore.training.calibration import pieces_of, train_calibration
from bio_ctxscore.training.epochs import Report, State, require_positive, run_epochs
from bio_ctxscore.training.flanks import Flanks
from bio_ctxscore.training.proteins import Reference, fold_of

_FULL_GROUP = 20  # Pairs. Larger groups weigh as much as this many.
_SCALING_PAIRS = 40
_FEWEST_FOLDS = 20


def _hold_out(references: Sequence[Reference]) -> tuple[list[Reference], list[Reference]]:
    """Keep a tenth of the groups, or of the pairs that have none, for validation."""
    keys = [reference.group or f"#{k}" for k, reference in enumerate(references)]
    if len(set(keys)) < 2:
        raise InputError("training needs validation pairs, or at least two groups so that one can be held out")
    held = set(sorted(set(keys))[::10])
    sides: tuple[list[Reference], list[Reference]] = [], []
    for key, reference in zip(keys, references, strict=True):
        sides[key in held].append(reference)
    return sides


def _sides(scorer: ThreadingScorer, references: Sequence[Reference]) -> tuple[list[Side], list[Side]]:
    (channel,) = scorer.channels(Comparison(target="structure", purpose="global"))
    queries = [as_side(reference.query, "query") for reference in references]
    return channel.targets([reference.template for reference in references]), channel.queries(queries)


def _half_bits(scorer: ThreadingScorer, references: Sequence[Reference]) -> float:
    """Return the factor on the weights under which posteriors best predict the references' pairs."""
    some = references[:: 1 + len(references) // _SCALING_PAIRS]
    cases = [
        (PathQuery(query, Gaps.with_free_ends(None, None)), target, aligned_pairs(reference.corners))
        for reference, target, query in zip(some, *_sides(scorer, some), strict=True)
    ]
    spread = float(np.mean([query.match_scores(target).std() for query, target, _ in cases])) or 1.0

    def squared_error(factor: float) -> float:
        found = ((query.posteriors(target, False, factor / 2), pairs) for query, target, pairs in cases)
        return sum(float(np.square(posteriors).sum() - 2 * posteriors[pairs].sum()) for posteriors, pairs in found)

    return min((2 ** (step / 3) / spread for step in range(-1, 8)), key=squared_error)


def _centres(scorer: ThreadingScorer, references: Sequence[Reference]) -> Floats | None:
    """Return the mean vector of each side, or None if matches are lookups."""
    sides = _sides(scorer, references[:: 1 + len(references) // 300])
    if sides[0][0].values is None:
        return None
    return np.array([np.vstack([side.values for side in each]).mean(axis=0) for each in sides])


def _calibration(scorer: ThreadingScorer, references: Sequence[Reference], seed: int) -> Calibration | None:
    """Fit pairs across SCOP folds, which templates' descriptions or the groups give. None if too few are known."""
    templates = {
        id(template): template if fold_of(template.description) else replace(template, description=f"{group}.0")
        for template, _, _, group in references
    }
    if scorer.centres is None or len({fold_of(each.description) for each in templates.values()}) < _FEWEST_FOLDS:
        return None
    domains, rng = list(templates.values()), np.random.default_rng(seed)
    targets = pieces_of(domains, rng)
    # Few templates have a structure, but any sequence can be a query.
    queried = {r.query.letters: r.query for r in references if fold_of(getattr(r.query, "description", ""))}
    pieces = pieces_of([*domains, *queried.values()], rng, Flanks([decoy.letters for decoy in decoys("sequence")], rng))
    queries = [piece._replace(record=SequenceRecord("piece", "", piece.record.letters)) for piece in pieces]
    return train_calibration(scorer.channels(Comparison(target="structure"))[-1], queries, targets)


def train_threading(
    references: Sequence[Reference],
    *,
    validation: Sequence[Reference] | None = None,
    features: str = "vectors",
    provider: Any = None,
    loss: str = "q",
    mode: str = "global",
    c: float | Sequence[float] = (0.015, 0.06),
    precision: float = 0.01,
    groups: int = 64,
    calibrate: bool = True,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    report: Report | None = None,
) -> ThreadingScorer:
    """Minimise |w|^2 / 2 + C * mean(slack) for each value in `c`, and return the scorer that validates best.

    Training stops when the objective is within C * `precision` of its least. `groups` of pairs share a slack;
    as many groups as pairs gives the paper's algorithm. `calibrate` fits the E-values of fold recognition.
    `provider` has the vectors that are among the features. An epoch is one value of C, smallest first,
    after which `report` gets the validation Q (or Q4).
    """
    values = sorted(np.atleast_1d(c).tolist())
    require_positive(c=values[0], precision=precision, groups=groups)
    if loss not in LOSS_TOLERANCES or mode not in ("local", "global"):
        raise SettingError(f"loss is q or q4 and mode is local or global, not {loss!r} and {mode!r}")
    if not validation:
        references, validation = _hold_out(references)
    problem = AlignmentProblem(feature_set(features, provider), loss, mode == "local")
    cases, held_out = (describe_references(problem.features, pairs) for pairs in (references, validation))
    sizes = Counter(case.group for case in cases if case.group)
    importance: Floats = np.array([1 / max(sizes[case.group], _FULL_GROUP) for case in cases])
    importance /= importance.sum()

    def advance(state: State, number: int, _: np.random.Generator) -> float:
        weights = problem.solver(cases, importance, groups, seed).solve(values[number], precision)
        accuracy = problem.accuracy(weights, held_out)
        if accuracy > state["accuracy"]:
            state.update(accuracy=accuracy, weights=weights)
        return accuracy

    digest = hashlib.sha256(b"".join(case.partners.tobytes() for case in cases + held_out)).hexdigest()
    settings = {"data": digest, "options": [features, loss, mode, values, precision, groups]}
    run: dict[str, Any] = {"epochs": len(values), "seed": seed, "checkpoint": checkpoint, "report": report}
    weights = run_epochs(lambda _: {"accuracy": -1.0}, advance, settings=settings, **run)["weights"]
    factor = np.float32(_half_bits(ThreadingScorer(features, weights, provider=provider), validation))
    scorer = ThreadingScorer(features, weights * factor, provider=provider)
    scorer = replace(scorer, centres=_centres(scorer, references))
    return replace(scorer, calibration=_calibration(scorer, validation, seed)) if calibrate else scorer
