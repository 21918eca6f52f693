"""Which hits a search holds on to, shard by shard."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Integers
from bio_ctxscore.homology.domains import Domain, Hit
from bio_ctxscore.homology.inclusion import PackedHits


class Coverage(NamedTuple):
    """The least shares that a domain must have."""

    identity: float
    query: float
    target: float

    def admits(self, domain: Domain) -> bool:
        return (
            domain.identity >= self.identity
            and domain.query_coverage >= self.query
            and domain.target_coverage >= self.target
        )


@dataclass
class Selected:
    """One query's hits in the shards so far. `included` and its `target_indices` have a part for each shard."""

    reported: list[Hit] = field(default_factory=list)
    included: list[Iterable[Hit]] = field(default_factory=list)
    target_indices: list[Integers] = field(default_factory=list)

    def includes_only(self, earlier: Selected) -> bool:
        """Whether every included target was included earlier too."""
        own, known = (np.concatenate([[], *each.target_indices]) for each in (self, earlier))
        return bool(np.isin(own, known).all())


class Selection(NamedTuple):
    """`inclusion_evalue` is None if no alignment is wanted."""

    evalue: float
    inclusion_evalue: float | None
    max_hits: int | None
    coverage: Coverage

    def _within(self, hits: Sequence[Hit], evalue: float) -> list[Hit]:
        kept = (hit.only(lambda domain: domain.evalue <= evalue and self.coverage.admits(domain)) for hit in hits)
        return list(filter(None, kept))

    def best(self, hits: Iterable[Hit]) -> list[Hit]:
        return sorted(hits, key=lambda hit: hit.order)[: self.max_hits]

    def of_shard(self, hits: Sequence[Hit]) -> Selected:
        selected = Selected(self.best(self._within(hits, self.evalue)))
        if self.inclusion_evalue and (included := self._within(hits, self.inclusion_evalue)):
            # Without a limit the same hits are held for the report, and packing would only copy them.
            selected.included.append(included if self.max_hits is None else PackedHits(included))
            selected.target_indices.append(np.array([hit.target_index for hit in included]))
        return selected

    def add(self, selected: Selected, more: Selected) -> None:
        selected.reported += more.reported
        selected.included += more.included
        selected.target_indices += more.target_indices
        if self.max_hits is not None and more.reported:
            selected.reported = self.best(selected.reported)
