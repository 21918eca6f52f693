"""Sparse posteriors of pairs that are known to be related, under any scorer."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.errors import SettingError
from bio_ctxscore.scoring.pairwise import MAX_POSTERIOR_CELLS, aligned_pairs
from bio_ctxscore.scoring.queries import Query
from bio_ctxscore.scoring.scorers import default_scorer, load_scorer
from bio_ctxscore.scoring.sides import Channel, Comparison, Side

LEAST_PROBABILITY = 0.02
_CLOSE_SHARE = 0.35  # Of the posteriors, beside a learned channel's.


class Cells(NamedTuple):
    """Pairs of positions, with their probabilities."""

    first: Integers
    second: Integers
    values: Floats

    @classmethod
    def joined(cls, parts: Iterable[Cells]) -> Cells:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def aligning_channels(scorer: Any, comparison: Comparison) -> list[Channel]:
    """A scorer that needs a structure leaves the pairs without one to the default."""
    loaded = load_scorer(default_scorer(comparison.target) if scorer is None else scorer)
    try:
        channels = loaded.channels(comparison)
    except SettingError:
        loaded.channels(comparison._replace(target="structure"))
        channels = load_scorer(default_scorer(comparison.target)).channels(comparison)
    return [channel.for_relatives() for channel in channels if not channel.aligned_by]


def posterior_cells(queries: Sequence[Query], targets: Sequence[Side]) -> Cells:
    """Return the likely pairs, the target's position first, averaged over the channels.

    A pair that is too long for posteriors has its best path in the first channel, as certain.
    """
    if len(targets[0]) * (m := len(queries[0].side)) > MAX_POSTERIOR_CELLS:
        path = np.array(aligned_pairs(queries[0].best_path(targets[0], True).corners), np.int32)
        return Cells(path[0], path[1], np.ones(path.shape[1], np.float32))
    others = len(queries) - 1
    shares = [_CLOSE_SHARE, *[(1 - _CLOSE_SHARE) / others] * others] if others else [1]
    parts = (
        share * query.local_posteriors(target) for share, query, target in zip(shares, queries, targets, strict=True)
    )
    mean = sum(parts, next(parts)).ravel()
    likely = np.flatnonzero(mean > LEAST_PROBABILITY).astype(np.int32)
    return Cells(likely // m, likely % m, mean[likely].astype(np.float32, copy=False))
