"""How often unrelated proteins reach a two-sided score, with the bonus for their one-sided one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.homology.statistics import NullModel
from bio_ctxscore.homology.together import TOGETHER_SHARE
from bio_ctxscore.homology.vectors import VectorQuery, VectorTargets, with_offset
from bio_ctxscore.scoring.two_sided import EXTEND_GAP_SCORE, OPEN_GAP_SCORE, PairHead

DECOY_COUNT, DECOY_LENGTH = 48, 100
SUMMARY = 3
_BACKWARDS_GAIN = 2.0


def backwards_loss(
    query: VectorQuery, targets: VectorTargets, chosen: Integers, paths: list[Integers], lines: Floats, beyond: float
) -> Floats:
    """Return the bits that the chosen targets lose, because composition or repeats would give them too.

    What a hit scores backwards past the log count `beyond`, it loses with a gain.
    """
    chance = (lines[0, chosen] - beyond) / lines[1, chosen]
    return _BACKWARDS_GAIN * np.maximum(query.backwards_scores(targets, chosen, paths) - chance, 0)


class Described(NamedTuple):
    """A protein's byte vectors as a target, and its summary."""

    steps: Integers
    summary: Floats


class PairStatistics(NamedTuple):
    """Two estimates of a pair's log count, of which the more cautious holds.

    `line` is one intercept and slope for all pairs, after what each protein scores against the decoys is taken
    off. It ranks best. `null_model` follows the lengths, and so keeps every size of protein honest. If
    `is_detailed` it follows the decoys' scores too, which pays with ESM-2, whose vectors vary much in size.
    """

    decoys: VectorTargets
    is_detailed: bool
    line: Any = None
    null_model: Any = None

    @classmethod
    def of(cls, decoys: Integers, *rest: Any) -> Self:
        return cls(VectorTargets(decoys, np.arange(0, len(decoys) + 1, DECOY_LENGTH)), *rest)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        null_model = NullModel(*(arrays[name] for name in NullModel._fields))
        return cls.of(arrays["decoys"], bool(arrays["is_detailed"]), arrays["line"], null_model)

    def arrays(self) -> dict[str, Any]:
        own = {"decoys": self.decoys.vectors, "is_detailed": self.is_detailed, "line": self.line}
        return self.null_model._asdict() | own

    def describe(self, head: PairHead, proteins: Sequence[Integers]) -> list[Described]:
        """Take each protein's vectors as `head` gives them."""
        steps = [with_offset(each, head.offset) for each in proteins]
        return list(map(Described, steps, self.summarise([each * head.signs for each in steps])))

    def summarise(self, signed: Sequence[Integers]) -> Floats:
        """Return, a row a protein, ln of two quantiles of its scores against the decoys, and of its length."""
        bits = np.sort([VectorQuery(each, OPEN_GAP_SCORE, EXTEND_GAP_SCORE).scores(self.decoys) for each in signed])
        middle, top = DECOY_COUNT * 2 // 3, DECOY_COUNT * 19 // 20  # Not the very best, which may be relatives.
        usual, high = bits[:, :middle].mean(axis=1), bits[:, middle:top].mean(axis=1)
        return np.log(np.column_stack([usual + 1, high + 1, list(map(len, signed))]), dtype=np.float32)

    def features(self, query: Floats, targets: Floats) -> Floats:
        """Return the null model's inputs, but for the target's length. The first is a usual score in bits."""
        own = np.broadcast_to(query, targets.shape)
        details = [column for side in (own, targets) for column in (side[:, 0], side[:, 1] - side[:, 0])]
        usual = (np.exp(own[:, 0]) + np.exp(targets[:, 0])) / 2
        return np.column_stack([usual, own[:, 2], *details * self.is_detailed])

    def lines(self, query: Floats, targets: Floats, bits: Floats) -> Floats:
        """Return (2, targets): the intercepts and slopes of the log counts near `bits`, from summaries."""
        return self.lines_of(self.features(query, targets), targets[:, -1], bits)

    def lines_of(self, features: Floats, log_lengths: Floats, bits: Floats) -> Floats:
        intercept, slope = self.line
        plain = np.array([intercept + slope * 2 * features[:, 0], np.full(len(bits), slope)])
        fitted = self.null_model.lines(features, log_lengths)
        lines = np.where(plain[0] - plain[1] * bits > fitted[0] - fitted[1] * bits, plain, fitted)
        lines[0] -= np.log(TOGETHER_SHARE)
        return lines
