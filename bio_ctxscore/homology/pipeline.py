"""The stages of every search: encode, filters, Forward, domains with their null corrections and P-values, hits."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.hmm.model import as_hmm
from bio_ctxscore.homology.filters import PSSM_GAPS, LetterScan, PassRates, PssmFilter, model_filter_channels
from bio_ctxscore.homology.hits import Domain, Hit, ModelDetails
from bio_ctxscore.homology.shards import Shard
from bio_ctxscore.scoring.calibration import bundled_calibrations, summary_of
from bio_ctxscore.scoring.pair import Match, Pair, log_odds, odds_lines
from bio_ctxscore.scoring.pairwise import MAX_POSTERIOR_CELLS, aligned_pairs
from bio_ctxscore.scoring.queries import Query, query_of
from bio_ctxscore.scoring.sides import Channel, Comparison, Covered, Side, Sides

_LN2 = math.log(2)
_LONGEST_PEPTIDE = 20  # Its soft PSSM would not tell an exact copy from chance, so a filter looks for those too.
_ENVELOPE = 10  # Positions to either side of a domain.
_FORWARD_MARGIN = 20.0  # Bits that the sum over all alignments may add to the best one's, near the threshold.


class Limits(NamedTuple):
    """`log_count` is the highest ln(chance alignments expected in a pair) to report, and `size` multiplies P-values.

    `rates` is None without filters.
    """

    log_count: float
    size: float
    rates: PassRates | None


class EncodedQuery(NamedTuple):
    """Plain arrays, so that it can go to another process. `sides` has one for each channel."""

    record: SequenceRecord
    comparison: Comparison
    limits: Limits
    summary: Floats
    sides: Sequence[Side]
    filters: Sequence[PssmFilter]


def encode_queries(
    channels: Sequence[Channel], comparison: Comparison, limits: Limits, records: Sequence[Any]
) -> list[EncodedQuery]:
    sources = [as_hmm(record) if isinstance(record, MSA) else record for record in records]  # Counted once.
    sides, rates = [channel.queries(sources) for channel in channels], limits.rates or PassRates()
    pssms = [channel.pssms(sources) for channel in channels if channel.encode_pssms and rates.gapped < 1]
    copies = [own for channel, own in zip(channels, sides, strict=True) if channel.unpaired_bits and pssms]
    return [
        EncodedQuery(
            SequenceRecord(source.id, source.description, source.letters),
            comparison,
            limits,
            summary_of(source),
            [each[k] for each in sides],
            [PssmFilter(each[k].values, rates) for each in pssms + copies * (len(source.letters) <= _LONGEST_PEPTIDE)],
        )
        for k, source in enumerate(sources)
    ]


def _forward(query: Query, sides: Sides, places: Integers, lines: Floats, lowest: float | None) -> Floats:
    """Return Forward's sums, or NaN where a scan of the same scores falls far short of the `lowest` log odds."""
    channel, sums, worthwhile = query.channel, np.full(len(places), np.nan), np.ones(len(places), bool)
    if not channel.prior:
        return sums
    if lowest is not None and channel.encode_targets is None and channel.recurrence is None:
        query.side.check_fits(sides)
        gaps = channel.open_gap_score, channel.extend_gap_score
        bits = query.side.values[:, : sides.width] * channel.bits_per_unit - channel.unpaired_bits
        costs = [channel.bits_per_unit * (score or 0) for score in gaps] if query.side.gaps is None else PSSM_GAPS
        scan = LetterScan(bits, *costs)
        best_bits = scan.gapped_bits(sides.codes[:, 0], sides.offsets, places)
        worthwhile = log_odds(lines, _LN2 * (best_bits + _FORWARD_MARGIN)) >= lowest
    sums[worthwhile] = query.forward_each(sides, places[worthwhile])
    return sums


def _domain_posteriors(query: Query, target: Side, corners: Integers) -> Floats | None:
    """Those of a path's pairs, given that a domain lies about there. Other copies of it would share the probability."""
    (start, first), (stop, last) = np.maximum(corners[0] - _ENVELOPE, 0), corners[-1] + _ENVELOPE
    envelope, outside = target[start:stop], np.ones(len(query.side), bool)
    if len(envelope) * len(outside) > MAX_POSTERIOR_CELLS:
        return None
    outside[first:last] = False
    posteriors = query.local_posteriors(envelope, Covered(np.ones(len(envelope), bool), outside))
    return posteriors[aligned_pairs(corners - [start, 0])]


def _details(pair: Pair, match: Match, summaries: Sequence[Floats]) -> ModelDetails:
    query, target = pair.queries[channel := pair.aligning(match.channel)], pair.targets[channel]
    posteriors = _domain_posteriors(query, target, match.path.corners)
    intercept, slope = bundled_calibrations()["homology"]
    probability = 1 / (1 + math.exp(min(slope * match.log_count - intercept, 700)))
    bits, structure_bits = (
        query.channel.bits_per_unit * each for each in (match.path.score, match.path.structure_score)
    )
    query_neff, target_neff = (math.exp(summary[1]) for summary in summaries)
    expected = None if posteriors is None else float(posteriors.sum())
    return ModelDetails(bits, structure_bits, probability, expected, query_neff, target_neff, posteriors)


def _passing(channels: Sequence[Channel], query: EncodedQuery, shard: Shard, threads: int) -> Integers:
    """The targets that the query's PSSMs find, and the models whose own PSSMs find the query."""
    if not ((rates := query.limits.rates) and query.filters):
        return np.arange(len(shard.lengths))
    found = [each.passing(shard.codes, shard.offsets) for each in query.filters]
    for channel in model_filter_channels(channels) if shard.store.layout == "model" else ():
        found.append(shard.model_filter(channel, threads).passing(query.record.letters, rates.gapped))
    return reduce(np.union1d, found)


def find_hits(channels: Sequence[Channel], query: EncodedQuery, shard: Shard, threads: int) -> list[Hit]:
    (members, summaries), limits = shard.summaries(_passing(channels, query, shard, threads)), query.limits
    if not len(members):
        return []
    queries = list(map(query_of, channels, query.sides, strict=True))
    targets = [shard.sides(channel, members, threads) for channel in channels]
    lines = np.array([odds_lines(each, query.summary, summaries) for each in queries])  # (channels, 2, 3, members)
    lowest = -limits.log_count if limits.rates else None
    sums = np.array([_forward(q, *t, own, lowest) for q, t, own in zip(queries, targets, lines, strict=True)])
    odds = np.logaddexp.reduce(list(map(log_odds, lines, np.where(np.isnan(sums), -np.inf, sums), strict=True)))
    hits = []
    for n in np.flatnonzero(-odds <= limits.log_count).tolist():
        sides = [each.side(places[n]) for each, places in targets]
        pair = Pair(queries, sides, lines[..., n].tolist(), sums[:, n].tolist())
        if matches := pair.domains(limits.log_count):
            target, has_details = shard.record(int(members[n])), query.comparison.target == "model"
            details = [
                _details(pair, match, (query.summary, summaries[n])) if has_details else None for match in matches
            ]
            domains = (
                Domain.of_path(query.record, target, match.path.corners, match.log_count, limits.size, own)
                for match, own in zip(matches, details, strict=True)
            )
            hits.append(Hit.of_domains(tuple(domains), shard.first + int(members[n])))
    return hits
