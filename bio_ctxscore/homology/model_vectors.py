"""A second opinion on pairs of models: the two-sided score of `context`, which reads a whole profile too."""

from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.context.providers import load_provider
from bio_ctxscore.homology.together import standing_alone
from bio_ctxscore.homology.vector_statistics import Described, PairStatistics, backwards_loss
from bio_ctxscore.homology.vectors import VectorQuery, VectorTargets
from bio_ctxscore.profiles import Profile
from bio_ctxscore.scoring.two_sided import EXTEND_GAP_SCORE, OPEN_GAP_SCORE, TwoSidedScorer, as_steps

_BITS_A_NAT = 14.0
_CHANCE_BACKWARDS = -4.0  # A log count.


def viterbi_bonus(log_counts: Floats) -> Floats:
    """`log_counts` (2, pairs) are Viterbi's, with each side in turn as the query."""
    return _BITS_A_NAT * np.maximum(1 - log_counts.mean(axis=0), 0)


class ModelVectors:
    """`statistics` are those of the two-sided score plus the `viterbi_bonus`. `mark` tells vectors' makers apart."""

    def __init__(self, statistics: PairStatistics | None = None) -> None:
        provider: Any = load_provider("context")
        self.scorer = TwoSidedScorer(provider, is_local=True)
        self.statistics = statistics or PairStatistics.from_arrays(self.scorer.null_model)
        self.mark = np.frombuffer(self.scorer.provider.fingerprint.encode(), np.uint8)

    def describe(self, profile: Profile) -> Described:
        head = self.scorer.head
        vectors = head.vectors(self.scorer.provider.read(profile).features)
        return self.statistics.describe(head, [as_steps(vectors, profile.letters)])[0]

    def query(self, steps: Integers) -> VectorQuery:
        return VectorQuery(steps * self.scorer.head.signs, OPEN_GAP_SCORE, EXTEND_GAP_SCORE)

    def log_counts(
        self, own: Described, targets: VectorTargets, summaries: Floats, by_viterbi: Floats, limit: float
    ) -> Floats:
        """Return the log counts of both kinds of evidence together. Those over `limit` may be too low."""
        query = self.query(own.steps)
        bits = (by_vectors := query.scores(targets)) + viterbi_bonus(by_viterbi)
        lines, alone = self.statistics.lines(own.summary, summaries, bits), standing_alone(by_viterbi[0])
        together = lines[0] - lines[1] * bits
        chosen = np.flatnonzero((together <= np.minimum(alone, limit)) & (by_vectors > 0))  # Else there is no path.
        lost = backwards_loss(query, targets, chosen, query.paths(targets, chosen), lines, _CHANCE_BACKWARDS)
        together[chosen] += lines[1, chosen] * lost
        return np.minimum(together, alone)
