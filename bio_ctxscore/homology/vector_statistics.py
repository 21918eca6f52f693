"""How often unrelated proteins reach a two-sided score, with the bonus for their one-sided one."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.homology.statistics import NullModel
from bio_ctxscore.homology.vectors import VectorQuery, VectorTargets
from bio_ctxscore.scoring.two_sided import EXTEND_GAP_SCORE, OPEN_GAP_SCORE

DECOY_COUNT, DECOY_LENGTH = 48, 100
SUMMARY = 3
_CHANCE_ONE_SIDED = -2.0  # A log count. Each nat beyond it adds to the two-sided score.
_BITS_A_NAT = 2.75
_ONE_SIDED_SHARE = 0.3  # Of the false hits allowed.
_STANDS_ALONE = -14.0  # A one-sided log count. Weaker hits get ever less of that share.
_USUAL_DOMAIN = 150  # Residues.


def one_sided_bonus(log_counts: Floats) -> Floats:
    return _BITS_A_NAT * np.maximum(_CHANCE_ONE_SIDED - log_counts, 0)


def standing_alone(log_counts: Floats) -> Floats:
    """Return the log counts that one-sided hits are reported with, beside two-sided ones."""
    return log_counts - np.log(_ONE_SIDED_SHARE) + np.maximum(log_counts - _STANDS_ALONE, 0) / 2


class PairStatistics(NamedTuple):
    """A pair's chance scores are shifted by what each protein scores against the decoys.

    Their spread follows the lengths and, if `is_detailed`, those scores too. That pays with ESM-2, whose vectors
    vary much in size. Otherwise it would discount the kind of fold, which is evidence.
    """

    decoys: VectorTargets
    is_detailed: bool
    null_model: Any = None

    @classmethod
    def of(cls, decoys: Integers, is_detailed: bool, null_model: NullModel | None = None) -> Self:
        return cls(VectorTargets(decoys, np.arange(0, len(decoys) + 1, DECOY_LENGTH)), is_detailed, null_model)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        null_model = NullModel(*(arrays[name] for name in NullModel._fields))
        return cls.of(arrays["decoys"], bool(arrays["is_detailed"]), null_model)

    def arrays(self) -> dict[str, Any]:
        return self.null_model._asdict() | {"decoys": self.decoys.vectors, "is_detailed": self.is_detailed}

    def summarise(self, signed_steps: Integers) -> Floats:
        """Return ln of two quantiles of a protein's scores against the decoys, and of its length."""
        bits = np.sort(VectorQuery(signed_steps, OPEN_GAP_SCORE, EXTEND_GAP_SCORE).scores(self.decoys))
        # Not the very best, which may be relatives.
        usual, high = bits[: len(bits) * 2 // 3].mean(), bits[len(bits) * 2 // 3 : len(bits) * 19 // 20].mean()
        return np.log([usual + 1, high + 1, len(signed_steps)], dtype=np.float32)

    def features(self, query: Floats, targets: Floats) -> Floats:
        """Return the null model's inputs, but for the target's length. The first is a usual score in bits."""
        own = np.broadcast_to(query, targets.shape)
        details = [column for side in (own, targets) for column in (side[:, 0], side[:, 1] - side[:, 0])]
        usual = (np.exp(own[:, 0]) + np.exp(targets[:, 0])) / 2
        return np.column_stack([usual, own[:, 2], *details * self.is_detailed])

    def lines(self, query: Floats, targets: Floats) -> Floats:
        """Return (2, targets): the intercepts and slopes of the log counts, from summaries."""
        if not self.is_detailed:
            # Small domains share motifs. Counting them as longer errs on the safe side, and ranks better.
            floor = np.array([-np.inf, -np.inf, np.log(_USUAL_DOMAIN)], np.float32)
            query, targets = np.maximum(query, floor), np.maximum(targets, floor)
        gumbel = self.null_model.gumbel(self.features(query, targets), targets[:, -1])
        # The last digits of a matrix product depend on how many rows it has.
        return np.array(gumbel.times(1 / (1 - _ONE_SIDED_SHARE)), np.float32).astype(float)
