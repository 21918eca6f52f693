"""The posteriors of all pairs of some sequences as one sparse matrix, and its consistency transformation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers, offsets_of
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.homology.threads import encode_all, map_in_order
from bio_ctxscore.kernels import multiple as kernels
from bio_ctxscore.multiple.pairs import LEAST_PROBABILITY, Cells, aligning_channels, posterior_cells
from bio_ctxscore.scoring.queries import query_of
from bio_ctxscore.scoring.scorers import kind_of
from bio_ctxscore.scoring.sides import Comparison, Side

_MOST_INTERMEDIATES = 32


class Posteriors(NamedTuple):
    """`matrix` is as the kernels take it, and sequence k has its rows offsets[k]:offsets[k + 1].

    `similarity` (sequences, sequences) is the share of a pair's residues that are expected to align correctly.
    """

    matrix: tuple[Any, Any, Any]
    offsets: Integers
    similarity: Floats

    @property
    def owners(self) -> Integers:
        """The sequence of each residue."""
        return np.repeat(np.arange(len(self.similarity)), np.diff(self.offsets))


def encoded(encoders: Sequence[Any], records: Sequence[Any], threads: int | None) -> list[Sequence[Side]]:
    """Return each record's side under each encoder. They take turns on a batch, and so share a network's work."""
    return encode_all(lambda batch: list(zip(*(each(batch) for each in encoders), strict=True)), records, threads)


def all_pairs(records: Sequence[Any], scorer: Any, threads: int | None) -> Posteriors:
    """Each record is the query to those before it, so structures must come first."""
    offsets, kinds = offsets_of([each.letters for each in records]), [kind_of(each, "target") for each in records]
    sequences = [SequenceRecord(each.id, "", each.letters) for each in records]
    channels = {kind: aligning_channels(scorer, Comparison("sequence", kind, "local")) for kind in dict.fromkeys(kinds)}
    queries, targets = {}, list[Sequence[Side]]()
    for kind, own in channels.items():
        queries[kind] = encoded([channel.queries for channel in own], sequences, threads)
        alike = [record for record, its in zip(records, kinds, strict=True) if its == kind]
        targets += encoded([channel.targets for channel in own], alike, threads)
    similarity, lengths = np.eye(len(records)), np.diff(offsets)

    def row(x: int) -> Cells:
        prepared = {kind: list(map(query_of, own, queries[kind][x], strict=True)) for kind, own in channels.items()}
        parts = [posterior_cells(prepared[kinds[y]], targets[y]) for y in range(x)]
        correct = np.array([part.values @ part.values for part in parts])
        similarity[x, :x] = similarity[:x, x] = np.minimum(correct / np.sqrt(lengths[x] * lengths[:x]), 1)
        cells, starts = Cells.joined(parts), np.repeat(offsets[:x], [len(part.values) for part in parts])
        return Cells(cells.first + starts.astype(np.int32), cells.second + np.int32(offsets[x]), cells.values)

    cells = Cells.joined(map_in_order(row, range(1, len(records)), threads))
    return Posteriors(kernels.symmetric_rows(*cells, offsets[-1]), offsets, similarity)


def consistent(posteriors: Posteriors, weights: Floats, threads: int | None) -> Posteriors:
    """Replace P(x, y) by the mean of P(x, z) P(z, y) over sequences z, by their `weights` and their likeness to x."""
    matrix, offsets, similarity = posteriors
    count, owners = len(weights), posteriors.owners

    def row(x: int) -> Cells:
        shares = weights * (similarity[x] + 1e-6) * (np.arange(count) != x)
        shares /= shares.sum()
        if count > _MOST_INTERMEDIATES:  # A systematic sample stands for all.
            shares = np.diff(np.rint(np.cumsum(shares) * _MOST_INTERMEDIATES), prepend=0) / _MOST_INTERMEDIATES
        direct = 2 / count
        through = (shares * (1 - direct) * (count - 1) / max(count - 2, 1)).astype(np.float32)[owners]
        rows = offsets[x], offsets[x + 1]
        return Cells(*kernels.consistent_pairs(*matrix, *rows, through, direct, LEAST_PROBABILITY / 2))

    cells = Cells.joined(map_in_order(row, range(1, count), threads))
    return posteriors._replace(matrix=kernels.symmetric_rows(*cells, offsets[-1]))
