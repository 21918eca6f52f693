"""HHsearch's five-state comparison as a scorer. Its best path stands in for the Forward sum."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers, offsets_of
from bio_ctxscore.context.providers import load_provider
from bio_ctxscore.hmm.comparison import FiveStateModel, PreparedHMM, Viterbi
from bio_ctxscore.scoring.calibration import bundled_calibration
from bio_ctxscore.scoring.one_sided import ProfileScorer
from bio_ctxscore.scoring.pairwise import Gaps, path_through
from bio_ctxscore.scoring.queries import Path, Query
from bio_ctxscore.scoring.sides import Channel, Comparison, Covered, Side, Sides
from bio_ctxscore.scoring.two_sided import TwoSidedScorer

_LN2 = math.log(2)
_LOWEST_BITS = -100.0


def corners_of(pairs: Integers, ends: tuple[int, int] | None = None) -> Integers:
    """Return the path through these pairs. With `ends`, it runs from the start of both sides to there."""
    breaks = np.flatnonzero((pairs[1:] - pairs[:-1] != 1).any(axis=1)).tolist()
    blocks = zip([0, *(k + 1 for k in breaks)], [*breaks, -1], strict=True) if len(pairs) else ()
    runs = [(pairs[first].tolist(), (pairs[last] + 1).tolist()) for first, last in blocks]
    if ends:
        return path_through(runs, ([0, 0], list(ends)))
    return path_through(runs, (runs[0][0], runs[-1][1]) if runs else None)


def _blocked(covered: Covered | None) -> Any:
    return None if covered is None else np.outer(*covered)


class _FiveStateQuery(Query):
    """A side's values are a prepared model's columns, without the begin state, whose transitions are all certain."""

    def __init__(self, settings: FiveStateModel, channel: Channel, side: Side) -> None:
        super().__init__(channel, side)
        self.settings = settings
        self.model = self._model(side)

    def _model(self, side: Side) -> PreparedHMM:
        return self.settings.with_composition(np.concatenate([np.zeros_like(side.values[:1]), side.values]))

    def _path(self, found: Viterbi, target: Side, local: bool) -> Path:
        corners = corners_of(found.pairs, None if local else (len(target), len(self.side)))
        return Path(2 * found.bits, corners, 2 * found.structure_bits)

    def forward_each(self, targets: Sides, chosen: Integers) -> Floats:
        if not len(chosen):
            return np.zeros(0)
        order = np.argsort(targets.offsets[chosen] - targets.offsets[chosen + 1], kind="stable")
        columns, compositions = zip(*(self._model(targets.side(k)) for k in chosen[order]), strict=True)
        rows = offsets_of(columns)
        found = self.settings.viterbi_many(self.model, np.vstack(columns), rows[:-1], rows[1:], np.array(compositions))
        return _LN2 * found[0][np.argsort(order)]

    def forward(self, target: Side, covered: Covered | None = None) -> float:
        bits = self.settings.viterbi(self._model(target), self.model, True, _blocked(covered)).bits
        return _LN2 * max(bits, _LOWEST_BITS)

    def local_posteriors(self, target: Side, covered: Covered | None = None) -> Floats:
        return self.settings.posteriors(self._model(target), self.model, True, _blocked(covered))

    def posteriors(self, target: Side, local: bool, gaps: Gaps | None = None) -> Floats:
        return self.settings.posteriors(self._model(target), self.model, local)

    def match_scores(self, target: Side) -> Floats:
        return 2 * np.log2(self.settings.match_odds(self._model(target), self.model) + 1e-30)

    def best_score(self, target: Side, local: bool, gaps: Gaps | None = None) -> float:
        return self.best_path(target, local).score

    def best_path(self, target: Side, local: bool, gaps: Gaps | None = None, covered: Covered | None = None) -> Path:
        return self._path(
            self.settings.viterbi(self._model(target), self.model, local, _blocked(covered)), target, local
        )

    def repeats(self, target: Side, local: bool, count: int, gaps: Gaps | None = None) -> list[Path]:
        found = self.settings.alternatives(self._model(target), self.model, count, local)
        return [self._path(each, target, local) for each in found]

    def _scored(self, target: Side, corners: Integers, covered: Covered | None) -> Path:
        """As in HH-suite, realignment moves a hit's ends but not its score."""
        best = self.best_path(target, True, covered=covered)
        return best._replace(corners=corners) if len(corners) else best


class HMMScorer(FiveStateModel):
    __doc__ = FiveStateModel.__doc__

    def _sides(self, records: Sequence[Any]) -> list[Side]:
        return [Side(self.prepare(record).columns[1:]) for record in records]

    def channels(self, comparison: Comparison) -> Sequence[Channel]:
        is_search = comparison.purpose == "search"
        scores = "shift", "correlation_weight", "structure_weight", "exposure_weight", "admixture", "gap_factor"
        is_usual = all(getattr(self, name) == getattr(FiveStateModel, name) for name in scores)
        own: Any = {
            "precision": self.precision if is_search else None,
            "calibration": bundled_calibration("five_state") if is_usual else None,
            "encode_pssms": ProfileScorer(self.loaded_provider).pssms,
            "recurrence": partial(_FiveStateQuery, self),
            "max_domains": self.alignments,
        }
        channel = Channel("five_state", self._sides, self._sides, 0.5, None, None, **own)
        if not (is_search and self.two_sided):
            return [channel]
        remote = TwoSidedScorer(load_provider("context")).remote_channel()  # type: ignore[arg-type]
        return [channel, replace(remote, prior=1, aligned_by=channel.name, encode_pssms=None)]
