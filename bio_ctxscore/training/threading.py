"""Train a threading scorer by structural SVM."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.scoring.features import feature_set
from bio_ctxscore.scoring.pairwise import Gaps, Query, Target, aligned_pairs
from bio_ctxscore.scoring.threader import ThreadingScorer
from bio_ctxscore.training.alignment_svm import LOSS_TOLERANCES, AlignmentProblem, describe_references
from bio_ctxscore.training.proteins import Reference
from bio_ctxscore.training.epochs import Report, State, require_positive, run_epochs
from bio_ctxscore.training.threading_statistics import train_threading_statistics

_FULL_GROUP = 20  # Pairs. Larger groups weigh as much as this many.
_SCALING_PAIRS = 40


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


def _half_bits(scorer: ThreadingScorer, references: Sequence[Reference]) -> float:
    """Return the factor on the weights under which posteriors best predict the references' pairs."""
    cases = []
    for template, query, corners, _ in references[:: 1 + len(references) // _SCALING_PAIRS]:
        prepared = Query(scorer.prepare_query(query), Gaps.with_free_ends(None, None))
        cases.append((prepared, Target(scorer.prepare_target(template)), aligned_pairs(corners)))
    spread = float(np.mean([query.match_scores(target).std() for query, target, _ in cases])) or 1.0

    def squared_error(factor: float) -> float:
        found = ((query.posteriors(target, False, factor / 2), pairs) for query, target, pairs in cases)
        return sum(float(np.square(posteriors).sum() - 2 * posteriors[pairs].sum()) for posteriors, pairs in found)

    return min((2 ** (step / 3) / spread for step in range(-1, 8)), key=squared_error)


def _centres(scorer: ThreadingScorer, references: Sequence[Reference]) -> Floats | None:
    """Return the mean vector of each side, or None if matches are lookups."""
    some = references[:: 1 + len(references) // 300]
    targets: Any = [scorer.prepare_target(reference.template).values for reference in some]
    if targets[0] is None:
        return None
    queries: Any = [scorer.prepare_query(reference.query).values for reference in some]
    return np.array([np.vstack(side).mean(axis=0) for side in (targets, queries)])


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
    scorer.centres = _centres(scorer, references)
    if calibrate:
        scorer.null_model = train_threading_statistics(scorer, references, seed)
    return scorer
