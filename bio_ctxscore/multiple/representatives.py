"""For large families: choosing the sequences to align in full, and adding the rest to their alignment."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, GAP, PLAIN_CODE, Codes, Floats, Integers, encode
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.hmm.model import as_hmm
from bio_ctxscore.homology.threads import map_in_order
from bio_ctxscore.kernels import multiple as kernels
from bio_ctxscore.multiple.pairs import Cells, aligning_channels, posterior_cells
from bio_ctxscore.multiple.posteriors import encoded
from bio_ctxscore.portions import portions
from bio_ctxscore.scoring.queries import query_of
from bio_ctxscore.scoring.sides import Comparison

FEWEST, MOST = 12, 150
_MOST_CELLS = 4e9  # In all pairs of representatives.
_CLASSES = "AST", "C", "DN", "EQ", "FY", "G", "H", "ILMV", "KR", "P", "W"
_CLASS_OF_CODE = np.array([next(k for k, acids in enumerate(_CLASSES) if acid in acids) for acid in AMINO_ACIDS] + [0])
_WORD_BUCKETS = 2039
_NEIGHBOURS, _PROFILE_SHARE = 2, 0.5
_PROFILE_OCCUPANCY = 0.3  # The share of the rows that fill a column of the profile, among those that span it.
_BATCH_RESIDUES = 8000


def _word_vector(letters: str) -> Floats:
    """The unit vector of which words of four residue classes the sequence has, less its mean."""
    words = np.convolve(_CLASS_OF_CODE[PLAIN_CODE[encode(letters)]], len(_CLASSES) ** np.arange(4))
    present = np.bincount(words % _WORD_BUCKETS, minlength=_WORD_BUCKETS) ** 0.5
    present -= present.mean()
    return (present / max(float(np.linalg.norm(present)), 1e-9)).astype(np.float32)


def count_for(lengths: Sequence[int]) -> int:
    """How many sequences of these lengths are aligned in full."""
    return int(np.clip(math.sqrt(2 * _MOST_CELLS) / np.mean(lengths), FEWEST, MOST))


def choose(sequences: Sequence[str], given: Sequence[int], count: int) -> tuple[list[int], Integers]:
    """Return the representatives, the `given` ones first, and each sequence's nearest among them (n, _NEIGHBOURS).

    They are drawn as k-means++ draws its seeds, but fragments less often.
    """
    vectors, lengths = np.array(list(map(_word_vector, sequences))), np.array(list(map(len, sequences)))
    chances, rng = np.minimum(lengths / np.median(lengths), 1) ** 2, np.random.RandomState(0)
    chosen, likeness, distances = list[int](), [], np.ones(len(sequences))
    while len(chosen) < max(count, len(given)):
        odds = chances * distances**2
        chosen.append(given[len(chosen)] if len(chosen) < len(given) else rng.choice(len(odds), p=odds / odds.sum()))
        likeness.append(vectors @ vectors[chosen[-1]])
        distances = np.minimum(distances, np.maximum(1 - likeness[-1], 1e-3))
        distances[chosen[-1]] = 0
    return chosen, np.argsort(-np.array(likeness).T, axis=1, kind="stable")[:, :_NEIGHBOURS]


class Placed(NamedTuple):
    """Each residue's column, or the column that it is inserted before, and its confidence."""

    columns: Integers
    is_inserted: Any
    confidence: Floats


def _placed(cells: Cells, length: int, width: int) -> Placed:
    """Take the heaviest chain of (residue, column) cells. Other residues take the free columns next to it."""
    order, residues = np.argsort(cells.first, kind="stable"), np.arange(length)
    matrix = np.searchsorted(cells.first[order], np.arange(length + 1)), cells.second[order], cells.values[order]
    weights, places = np.ones(max(length, width)), np.arange(width, dtype=np.int32)
    chain = kernels.heaviest_chain(*matrix, weights, residues, residues, places, width)
    if not len(chain):
        return Placed(np.full(length, width), np.ones(length, bool), np.zeros(length))
    anchors = np.maximum(np.searchsorted(chain[:, 0], residues, "right") - 1, 0)
    wanted = chain[anchors, 1] + residues - chain[anchors, 0]
    limits = np.append(chain[1:, 1], width)[anchors]
    confidence = np.bincount(cells.first, cells.values * (wanted[cells.first] == cells.second), length)
    is_inserted = (wanted < 0) | (wanted >= limits)
    return Placed(wanted.clip(0, limits), is_inserted, np.minimum(confidence, 1) * ~is_inserted)


def _profile(rows: Codes) -> tuple[Any, Integers]:
    """Return the model of an alignment, and its match columns."""
    present = rows != GAP
    spanning = np.logical_or.accumulate(present, axis=1) & np.logical_or.accumulate(present[:, ::-1], axis=1)[:, ::-1]
    is_match = present.sum(axis=0) >= _PROFILE_OCCUPANCY * np.maximum(spanning.sum(axis=0), len(rows) / 4)
    is_match |= present[0] & ~is_match.any()
    msa = MSA.from_codes(list(map(str, range(len(rows)))), rows, "the representatives", {}, is_match)
    return as_hmm(msa), np.flatnonzero(is_match).astype(np.int32)


def add_to(
    rows: Codes, representatives: Sequence[SequenceRecord], others: Sequence[SequenceRecord], nearest: Integers,
    scorer: Any, threads: int | None,
) -> Iterator[Placed]:  # fmt: skip
    """Place each of `others` by its posteriors with the profile of the aligned `rows`, and with its nearest rows."""
    (model, matched), columns = _profile(rows), [np.flatnonzero(row != GAP).astype(np.int32) for row in rows]
    of_model, of_rows = (aligning_channels(scorer, Comparison(kind, purpose="local")) for kind in ("model", "sequence"))
    profile = [query_of(channel, channel.queries([model])[0]) for channel in of_model]
    encodings = encoded([channel.queries for channel in of_rows], representatives, threads)
    queries = [list(map(query_of, of_rows, sides, strict=True)) for sides in encodings]
    row_share = np.float32((1 - _PROFILE_SHARE) / _NEIGHBOURS)

    def place(batch: list[int]) -> list[Placed]:
        # A search relies on the same: a channel encodes a target alike, whatever the query.
        targets, placed = encoded([channel.targets for channel in of_rows], [others[k] for k in batch], 1), []
        for k, sides in zip(batch, targets, strict=True):
            guides = [(profile, matched, np.float32(_PROFILE_SHARE))]
            guides += [(queries[n], columns[n], row_share) for n in nearest[k]]
            found = ((posterior_cells(query, sides), places, share) for query, places, share in guides)
            cells = Cells.joined(
                Cells(own.first, places[own.second], share * own.values) for own, places, share in found
            )
            placed.append(_placed(cells, len(others[k].letters), rows.shape[1]))
        return placed

    batches = portions(range(len(others)), lambda k: len(others[k].letters), _BATCH_RESIDUES)
    for placed in map_in_order(place, batches, threads):
        yield from placed
