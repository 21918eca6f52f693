"""Reference alignments as a structural SVM's examples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.kernels import structural
from bio_ctxscore.scoring.features import Described, Features, split_weights
from bio_ctxscore.scoring.pairwise import aligned_pairs
from bio_ctxscore.training.cutting_plane import CuttingPlanes
from bio_ctxscore.training.proteins import Reference

LOSS_TOLERANCES = {"q": 0, "q4": 4}


class Case(NamedTuple):
    """`partners` gives each template position's query position in the reference, or -1."""

    target: Described
    query: Described
    corners: Integers
    partners: Integers
    group: str


def describe_references(features: Features, references: Sequence[Reference]) -> list[Case]:
    """Describe each protein once, however many pairs it is in."""
    templates = {id(reference.template): reference.template for reference in references}
    queries = {id(reference.query): reference.query for reference in references}
    targets = {key: features.target(template) for key, template in templates.items()}
    described = {key: features.query(query) for key, query in queries.items()}
    cases = []
    for template, query, corners, group in references:
        partners, (in_template, in_query) = np.full(len(template), -1), aligned_pairs(corners)
        partners[in_template] = in_query
        cases.append(Case(targets[id(template)], described[id(query)], corners, partners, group))
    return cases


class AlignmentProblem:
    def __init__(self, features: Features, loss: str = "q", local: bool = True) -> None:
        self.features, self.tolerance, self.local = features, LOSS_TOLERANCES[loss], local
        self.size = features.match_size + 2 * features.gap_mask.size

    def feature_sum(
        self, paths: Sequence[tuple[Case, Integers, Integers]], amounts: Sequence[float] | Floats
    ) -> Floats:
        """Return the weighted sum of the feature vectors of (case, corners, pairs)."""
        matches, gaps = self.features.zeros(), np.zeros((2, *self.features.gap_mask.shape), np.float32)
        for (case, corners, pairs), amount in zip(paths, amounts, strict=True):
            self.features.count(matches, case.target.match, case.query.match, pairs, amount)
            structural.count_gaps(gaps, corners, case.target.gaps, case.query.gaps, amount)
        return np.concatenate([self.features.flatten(matches), (gaps * self.features.gap_mask).ravel()])

    def reference_path(self, case: Case) -> tuple[Case, Integers, Integers]:
        corners, paired = case.corners, np.flatnonzero(np.diff(case.corners, axis=0).all(axis=1))
        corners = corners[paired[0] : paired[-1] + 2] if self.local else corners
        return case, corners, np.column_stack(aligned_pairs(corners))

    def most_violated(self, weights: Floats, cases: Sequence[Case], scale: float = 1) -> list[tuple[Any, ...]]:
        """Return each case's greatest scale * score + loss, that loss, and the path's corners and pairs."""
        tables, (of_target, of_query) = split_weights(self.features, weights * np.float32(scale))
        return [
            structural.most_violated(
                self.features.match_scores(tables, case.target.match, case.query.match),
                structural.gap_terms(of_target, *case.target.gaps),
                structural.gap_terms(of_query, *case.query.gaps),
                case.partners,
                self.tolerance,
                self.local,
            )
            for case in cases
        ]

    def accuracy(self, weights: Floats, cases: Sequence[Case]) -> float:
        """Return 1 - loss of the best-scoring alignments, averaged within each group and then over the groups."""
        found = self.most_violated(weights, cases, scale=1e5)  # So large that the loss only breaks ties.
        _, groups = np.unique([case.group or f"#{k}" for k, case in enumerate(cases)], return_inverse=True)
        return float(1 - np.mean(np.bincount(groups, [result[1] for result in found]) / np.bincount(groups)))

    def solver(self, cases: Sequence[Case], importance: Floats, groups: int, seed: int = 0) -> CuttingPlanes:
        """`importance` weighs the cases' slacks and sums to 1."""
        members = np.array_split(np.random.default_rng(seed).permutation(len(cases)), min(groups, len(cases)))
        parts = [([cases[k] for k in rows], importance[rows] / importance[rows].sum()) for rows in members]
        ideals = [self.feature_sum([self.reference_path(case) for case in part], amounts) for part, amounts in parts]

        def oracle(group: int, weights: Floats) -> tuple[Floats, float]:
            part, amounts = parts[group]
            found = self.most_violated(weights, part)
            paths = [(case, *result[2:]) for case, result in zip(part, found, strict=True)]
            return np.subtract(ideals[group], self.feature_sum(paths, amounts)), float(
                amounts @ [result[1] for result in found]
            )

        return CuttingPlanes(oracle, [float(importance[rows].sum()) for rows in members], self.size, seed)
