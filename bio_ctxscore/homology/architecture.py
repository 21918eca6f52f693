"""Domain architectures: the best of the families that overlap on each protein."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bio_ctxscore.homology.domains import Domain, Hit, ModelRecord
from bio_ctxscore.homology.hits import Hits
from bio_ctxscore.scoring.pairwise import aligned_pairs

_MOST_SHARED = 1 / 3  # Of the shorter domain's residues. The ends of neighbours' alignments often run into each other.


def domains_by_protein(results: Iterable[Hits]) -> list[list[Domain]]:
    """Return each protein's domains, the best first, whether the proteins were the queries or the targets."""
    proteins = defaultdict[tuple[str, int], list[Domain]](list)
    for number, hits in enumerate(results):
        for hit in hits:  # By place and not by name, which may recur.
            proteins[("target", hit.target_index) if hit.query_is_model else ("query", number)] += hit.domains
    return [sorted(domains, key=lambda domain: domain.rank) for domains in proteins.values()]


def _compatible(domains: Sequence[Domain]) -> Iterator[Domain]:
    """Yield those of a protein's domains, given best first, that overlap none of those yielded before.

    Only residues that are paired with the model count, so a domain may lie within another's insertion.
    """
    kept: list[set[int]] = []
    for domain in domains:
        in_target, in_query = aligned_pairs(domain.coordinates.T)
        own = set((in_target if domain.query_is_model else in_query).tolist())
        if all(len(own & other) <= _MOST_SHARED * min(len(own), len(other)) for other in kept):
            kept.append(own)
            yield domain


def _resolved(results: Sequence[Hits], max_hits: int | None) -> Iterator[Hits]:
    kept = {id(domain) for domains in domains_by_protein(results) for domain in _compatible(domains)}
    for hits in results:
        left: Iterable[Hit] = filter(None, (hit.only(lambda domain: id(domain) in kept) for hit in hits))
        yield replace(hits, hits=tuple(sorted(left, key=lambda hit: hit.order)[:max_hits]))


def without_overlaps(results: Iterator[Hits], targets_are_models: bool, max_hits: int | None) -> Iterator[Hits]:
    """Yield the results with the best of overlapping domains, and then at most `max_hits` hits each.

    Models that search proteins compete with each other, so from the first of them on, results wait for the last.
    """
    for hits in results:
        competes = isinstance(hits.query, ModelRecord) and not targets_are_models
        yield from _resolved([hits, *results] if competes else [hits], max_hits)
