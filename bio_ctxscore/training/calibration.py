"""The one calibration trainer, for any channel of any scorer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.matrices import named_matrix
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.arrays import as_group
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.profiles import Profile
from bio_ctxscore.scoring.calibration import Calibration, summary_of
from bio_ctxscore.scoring.chance import calibrate
from bio_ctxscore.scoring.five_state import HMMScorer
from bio_ctxscore.scoring.one_sided import MatrixScorer, ProfileScorer
from bio_ctxscore.scoring.pair import log_odds, odds_lines
from bio_ctxscore.scoring.queries import query_of
from bio_ctxscore.scoring.sides import Channel, Comparison, Sides
from bio_ctxscore.structure import Template
from bio_ctxscore.training.flanks import Flanks
from bio_ctxscore.training.proteins import fold_of

_PIECES = 800
_TAIL, _FEWEST_IN_TAIL = 0.01, 600
_FRAGMENTS, _CHIMERAS, _FLANKED, _PROFILES = 0.16, 0.06, 0.12, 0.35  # Shares of the pieces, beside bare domains.


class Piece(NamedTuple):
    record: Any
    folds: frozenset[str]


def _joined(domains: Sequence[Any], rows: slice = slice(None)) -> Any:
    """A stretch of domains end to end, which is a template if they are."""
    letters = "".join(domain.letters for domain in domains)[rows]
    if not all(isinstance(domain, Template) for domain in domains):
        return SequenceRecord("piece", "", letters)
    states = "".join(domain.secondary_structure for domain in domains)[rows]
    return Template.from_annotation(letters, states, np.concatenate([each.accessibility for each in domains])[rows])


def pieces_of(
    domains: Sequence[Any], rng: np.random.Generator, flanks: Flanks | None = None,
    profiles: Mapping[str, Sequence[Profile]] | None = None, count: int = _PIECES,
) -> list[Piece]:  # fmt: skip
    """Domains as users bring them: bare, as peptides, in long chimeras, with flanks and as families."""
    domains = [domain for domain in domains if fold_of(domain.description)]
    if len({fold_of(domain.description) for domain in domains}) < 2:
        raise InputError("calibration needs held-out proteins of several folds, with a SCOP class after each id")
    pieces = []
    for k in np.resize(rng.permutation(len(domains)), min(count, 4 * len(domains))):
        parts, form = (
            [domains[k]],
            np.searchsorted(np.cumsum([_FRAGMENTS, _CHIMERAS, _FLANKED, _PROFILES]), rng.random()),
        )
        record, letters = parts[0], parts[0].letters
        if form == 0:
            length = int(np.exp(rng.uniform(np.log(8), np.log(60))))
            record = _joined(parts, slice(start := rng.integers(max(len(letters) - length, 0) + 1), start + length))
        elif form == 1:
            record = _joined(
                parts := parts + [domains[n] for n in rng.integers(len(domains), size=rng.integers(1, 10))]
            )
        elif form == 2 and flanks:
            record = SequenceRecord("piece", "", flanks.around(letters, rng).letters)
        elif form == 3 and profiles and letters in profiles:
            record = profiles[letters][int(rng.integers(len(profiles[letters])))]
        pieces.append(Piece(record, frozenset(fold_of(part.description) for part in parts)))
    return pieces


def _unrelated(queries: Sequence[Piece], targets: Sequence[Piece]) -> Any:
    return np.array([[query.folds.isdisjoint(target.folds) for target in targets] for query in queries])


def train_calibration(channel: Channel, queries: Sequence[Piece], targets: Sequence[Piece]) -> Calibration:
    """Fit the channel's scores of pairs that share no fold."""
    unrelated = _unrelated(queries, targets)
    tail = min(max(_TAIL, _FEWEST_IN_TAIL / max(unrelated.sum(), 1)), 0.2)
    return calibrate(channel, [each.record for each in queries], [each.record for each in targets], unrelated, tail)


def _homology_line(channel: Channel, pieces: Sequence[Piece]) -> Floats:
    """Fit P(one fold) = logistic(intercept - slope * log count), on pairs that are not clearly homologous or not."""
    from scipy.optimize import minimize

    records = [piece.record for piece in pieces]
    sides, summaries, odds = Sides.of(channel.targets(records)), np.array([summary_of(each) for each in records]), []
    for side, summary in zip(channel.queries(records), summaries, strict=True):
        lines = odds_lines(query := query_of(channel, side), summary, summaries)
        odds.append(log_odds(lines, query.forward_each(sides, np.arange(len(records)))))
    found = np.array(odds)
    telling = (found > 2) & (found < 25) & ~np.eye(len(found), dtype=bool)
    signs = np.where(_unrelated(pieces, pieces)[telling], 1, -1)
    return minimize(lambda line: np.logaddexp(0, signs * (line[0] + line[1] * found[telling])).mean(), [-5, 0.5]).x


def train_bundled_calibrations(
    domains: Sequence[Any],
    flanks: Flanks,
    profiles: Mapping[str, Sequence[Profile]],
    seed: int = 0,
    count: int = _PIECES,
) -> dict[str, Any]:
    """Return the arrays of `bundled_calibrations`, and so calibrate every matrix and every provider."""
    rng = np.random.default_rng(seed)
    sequences, families = pieces_of(domains, rng, flanks, None, count), pieces_of(domains, rng, flanks, profiles, count)
    blosum62, crf = MatrixScorer(named_matrix("blosum62")), ProfileScorer("crf")
    five_state = HMMScorer(two_sided=False, precision=None).channels(Comparison("model", "model"))[0]
    half = families[: len(families) // 2]
    jobs = {
        "matrix": (blosum62.channel(), sequences, sequences),
        "adjusted_matrix": (blosum62.channels(Comparison())[1], families, sequences),
        "profile": (crf.channels(Comparison())[1], families, sequences),
        "query_model": (crf.query_model_channel(), families, sequences),
        "target_model": (crf.target_model_channel(), half, families),
        "five_state": (five_state, half, families),
    }
    fitted = {name: train_calibration(*job) for name, job in jobs.items()}
    line = _homology_line(replace(five_state, calibration=fitted["five_state"]), [p for p in half if len(p.folds) == 1])
    groups = (as_group(calibration._asdict(), f"{name}_") for name, calibration in fitted.items())
    return {"homology": line} | {name: array for group in groups for name, array in group.items()}
