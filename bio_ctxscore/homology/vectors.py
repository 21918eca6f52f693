"""Scoring many sequences that are a vector a position, as is the query."""

import math
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers, offsets_of
from bio_ctxscore.homology.lanes import VectorLanes
from bio_ctxscore.kernels.dot_scan import SATURATED
from bio_ctxscore.scoring.pairwise import Gaps, Query, Targets
from bio_ctxscore.scoring.sides import STEPS_PER_UNIT, Side
from bio_ctxscore.scoring.two_sided import WIDTH

STEPS_PER_BIT = 2 * STEPS_PER_UNIT**2  # Of a dot product.
ROUGH_WIDTH = 12  # The leading components, which make a first pass.
_ONE_DOMAIN, _SEVERAL_DOMAINS = 220, 1000  # Residues.
NEARLY_ALL = 0.85  # Of a shard. Scanning the rest too is quicker than packing these anew.


def with_offset(steps: Integers, offset: float) -> Integers:
    """Work a head's negative offset into the constant component, as far as the protein's length calls for.

    Two domains that are kin tend to align from end to end, and the offset would only hide that. Long proteins
    need it, or chance alignments would run on through one domain after another.
    """
    share = min(max(math.log(len(steps) / _ONE_DOMAIN, _SEVERAL_DOMAINS / _ONE_DOMAIN), 0), 1)
    steps = steps.copy()
    steps[:, 0] = round(STEPS_PER_UNIT * math.sqrt(1 - share * float(offset)))
    return steps


class VectorTargets:
    """Byte vectors (residues, WIDTH) of targets that lie end to end. Only the `members` count, by default all."""

    def __init__(self, vectors: Integers, offsets: Integers) -> None:
        self.vectors, self.offsets, self.members = vectors, offsets, np.arange(len(offsets) - 1)
        self._lanes_of_all: dict[int, VectorLanes] = {}

    @classmethod
    def of(cls, parts: Any) -> "VectorTargets":
        return cls(np.concatenate(parts), offsets_of(parts))

    def only(self, chosen: Integers) -> "VectorTargets":
        some = copy(self)
        some.members = self.members[chosen]
        return some

    def parts(self) -> list[Integers]:
        """Return each member's vectors."""
        return [self.vectors[self.offsets[k] : self.offsets[k + 1]] for k in self.members]

    def scan(self, steps: Integers, costs: list[int], width: int) -> Floats:
        if len(self.members) <= NEARLY_ALL * (len(self.offsets) - 1):
            return VectorLanes.pack(self.vectors, self.offsets, self.members, width).scan(steps, *costs)
        if width not in self._lanes_of_all:
            everything = np.arange(len(self.offsets) - 1)
            self._lanes_of_all[width] = VectorLanes.pack(self.vectors, self.offsets, everything, width)
        return self._lanes_of_all[width].scan(steps, *costs)[self.members]

    @property
    def targets(self) -> Targets:
        return Targets(None, self.vectors, None, self.offsets)  # type: ignore[arg-type]  # The kernels take bytes too.


class VectorQuery:
    """A query's signed byte vectors, which the scan and the pair kernel both sum exactly."""

    def __init__(self, steps: Integers, open_score: float, extend_score: float) -> None:
        self.steps = steps.astype(np.int8)
        self.costs = [round(min(-score * STEPS_PER_UNIT**2, 30_000)) for score in (open_score, extend_score)]

    @cached_property
    def _query(self) -> Query:
        gaps = Gaps.with_free_ends(*(-cost for cost in self.costs))
        return Query(Side("X" * len(self.steps), self.steps.astype(np.float32)), gaps)

    def rough_scores(self, targets: VectorTargets) -> Floats:
        """Return an estimate of every target's score in bits, which is high where it is unknown."""
        return targets.scan(self.steps, self.costs, ROUGH_WIDTH) / STEPS_PER_BIT

    def scores(self, targets: VectorTargets) -> Floats:
        """Return every target's Smith-Waterman score, in bits."""
        steps = targets.scan(self.steps, self.costs, WIDTH)
        if len(unknown := np.flatnonzero(steps == SATURATED)):
            steps[unknown] = self._query.local_scores(targets.targets, targets.members[unknown])
        return steps / STEPS_PER_BIT

    def paths(self, targets: VectorTargets, chosen: Integers) -> list[Integers]:
        return self._query.local_paths(targets.targets, targets.members[chosen])

    def backwards_scores(self, targets: VectorTargets, chosen: Integers, paths: list[Integers]) -> Floats:
        """Score each path's stretch of its target backwards, which keeps composition and repeats but not kinship."""
        whole = zip(targets.only(chosen).parts(), paths, strict=True)
        parts = [vectors[path[0, 0] : path[-1, 0]][::-1] for vectors, path in whole]
        return self.scores(VectorTargets.of(parts)) if parts else np.zeros(0)
