"""Calibrating a channel on unrelated proteins: given ones, or for a channel without a calibration, bundled decoys."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bio_ctxscore.context.structure_prediction import predict_structure
from bio_ctxscore.formats.fasta import read_fasta
from bio_ctxscore.hmm.model import ProfileHMM
from bio_ctxscore.scoring.calibration import WEIGHTS, Calibration, fit_calibration, summary_of, tail_thresholds
from bio_ctxscore.scoring.queries import query_of
from bio_ctxscore.scoring.sides import Channel, Comparison, Kind, Scorer, Sides
from bio_ctxscore.structure import Template

_DECOY_TAIL = 0.03
_DRIFT_MARGIN = 2.0  # Real proteins are longer than the decoys, and their chance scores vary more.


def calibrate(
    channel: Channel, queries: Sequence[Any], targets: Sequence[Any], unrelated: NDArray[np.bool_], tail: float,
    may_drift: bool = False,
) -> Calibration:  # fmt: skip
    """Fit the corrected scores of the best share `tail` of the `unrelated` (queries, targets) pairs."""
    encoded, sides = [query_of(channel, side) for side in channel.queries(queries)], Sides.of(channel.targets(targets))
    own, theirs = (np.array([summary_of(record) for record in records]) for records in (queries, targets))
    rows, columns = np.nonzero(unrelated)
    sums = [query.forward_each(sides, np.flatnonzero(row)) for query, row in zip(encoded, unrelated, strict=True)]
    terms = [query.length_terms(theirs[row, 0]) for query, row in zip(encoded, unrelated, strict=True)]
    scores, shorter = np.concatenate(sums) + np.concatenate(terms), np.minimum(own[rows, 0], theirs[columns, 0])
    drift = _DRIFT_MARGIN * max(float(np.polyfit(shorter, scores, 1)[0]), 0) if may_drift else 0.0
    scores -= drift * shorter
    thresholds = tail_thresholds(own[rows], theirs[columns], scores, tail)
    tail_pairs = np.flatnonzero(scores > thresholds)
    pairs = ((encoded[rows[k]], sides.side(columns[k])) for k in tail_pairs.tolist())
    corrections = np.array([query.null_correction(target, query.align(target)) for query, target in pairs])
    scores[tail_pairs] -= corrections - (least := np.quantile(corrections, 0.05))
    scores, thresholds = scores - least, thresholds - least  # Hardly any pair outside the tail has less.
    return fit_calibration(own[rows], theirs[columns], scores, thresholds)._replace(drift=drift)


@cache
def decoys(kind: Kind) -> list[Any]:
    """Pieces of unrelated real proteins."""
    with warnings.catch_warnings(action="ignore"):
        records = list(read_fasta(WEIGHTS / "decoys.fa"))
    if kind == "structure":
        predictions = zip(records, map(predict_structure, records), strict=True)
        return [Template.from_annotation(r, p.secondary_structure, p.accessibility) for r, p in predictions]
    return [ProfileHMM.from_sequence(record) for record in records] if kind == "model" else records


def _simulated(channel: Channel, comparison: Comparison) -> Calibration:
    queries, targets = decoys(comparison.query), decoys(comparison.target)
    return calibrate(channel, queries, targets, ~np.eye(len(queries), dtype=bool), _DECOY_TAIL, may_drift=True)


def calibrated(channels: Sequence[Channel], comparison: Comparison) -> list[Channel]:
    """Return the channels, each with a calibration and with priors that sum to 1."""
    total = sum(channel.prior for channel in channels)
    return [
        replace(
            channel, prior=channel.prior / total, calibration=channel.calibration or _simulated(channel, comparison)
        )
        for channel in channels
    ]


def calibrated_channels(scorer: Scorer, comparison: Comparison) -> list[Channel]:
    return calibrated(scorer.channels(comparison), comparison)
