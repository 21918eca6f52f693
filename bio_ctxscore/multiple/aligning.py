"""`align_multiple`: from any sequences to the rows of their alignment, with a confidence for each residue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bio_ctxscore.alphabet import GAP, Codes, Floats, Integers, encode
from bio_ctxscore.context.torch_threads import torch_threads
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.records import MSA, SequenceRecord, split_header
from bio_ctxscore.homology.sources import records_of
from bio_ctxscore.homology.threads import ONE_BLAS_THREAD, thread_count
from bio_ctxscore.multiple import representatives
from bio_ctxscore.multiple.posteriors import all_pairs, consistent
from bio_ctxscore.multiple.progressive import aligned_columns, confidence_of, guide_tree, merges_of
from bio_ctxscore.multiple.representatives import Placed
from bio_ctxscore.scoring.scorers import load_scorer
from bio_ctxscore.structure import Template

if TYPE_CHECKING:
    from Bio.Align import Alignment

MAX_SEQUENCES, MAX_CELLS = 200_000, 2_000_000_000
# A column is right more often than its pairs' posteriors say: as if any of this many independent ones sufficed.
_WITNESSES = 2.5


@dataclass(frozen=True, eq=False)
class MultipleAlignment:
    """`rows` are (sequences, columns) of codes, and `confidence` has an array for each row's residues.

    `nearest` gives each sequence's representative, by its place in `similarity`. `is_added` marks those that were
    placed by their representatives.
    """

    records: Sequence[Any]
    rows: Codes
    confidence: Sequence[Floats]
    similarity: Floats
    nearest: Integers
    is_added: Any

    @property
    def column_confidence(self) -> Floats:
        """The mean of each column's residues'."""
        totals, counts = np.zeros((2, self.rows.shape[1]))
        for row, confidence in zip(self.rows, self.confidence, strict=True):
            totals[filled := row != GAP] += confidence
            counts += filled
        return totals / counts

    def distances(self) -> Floats:
        """One less the share of a pair that is expected to align correctly, for added sequences by way of `nearest`."""
        own = self.is_added * np.array([1 - each.mean() for each in self.confidence]) / 2
        return (1 - self.similarity[np.ix_(self.nearest, self.nearest)] + np.add.outer(own, own)) * (
            1 - np.eye(len(own))
        )

    def to_msa(self, by_occupancy: bool) -> MSA:
        """The match columns are those that at least half of the rows fill, or else the first row's."""
        headers = [f"{record.id} {record.description}".strip() for record in self.records]
        counts = np.count_nonzero(self.rows != GAP, axis=0)
        is_match = counts >= min(len(self.rows) / 2, counts.max()) if by_occupancy else None
        return MSA.from_codes(headers, self.rows, "the alignment", {}, is_match)

    def to_biopython(self) -> Alignment:
        from Bio.Align import Alignment
        from Bio.Seq import Seq
        from Bio.SeqRecord import SeqRecord

        members = [
            SeqRecord(Seq(each.letters), each.id, description=each.description, letter_annotations={"confidence": own})
            for each, own in zip(self.records, self.confidence, strict=True)
        ]
        present = self.rows != GAP
        corners = np.flatnonzero(np.append((present[:, 1:] != present[:, :-1]).any(axis=0), True))
        coordinates = np.zeros((len(present), len(corners) + 1), np.intp)
        for own, row in zip(coordinates, present, strict=True):
            own[1:] = np.cumsum(row)[corners]
        alignment: Any = Alignment(members, coordinates)
        alignment.column_annotations = {"confidence": self.column_confidence}
        return alignment


def read_members(sequences: Any, kind: str | None = None) -> Iterator[Any]:
    """Yield sequences and templates. An alignment gives its rows without their gaps."""
    for count, record in enumerate(records_of(sequences, "sequence", kind), 1):
        if count > MAX_SEQUENCES:
            raise InputError(f"there are more than {MAX_SEQUENCES:,} sequences to align; cluster them first")
        if isinstance(record, MSA):
            for header, row in zip(record.headers, record.a2m_rows(), strict=True):
                if letters := row.upper().replace("-", "").replace(".", ""):
                    yield SequenceRecord(*split_header(header), letters)
        elif isinstance(record, SequenceRecord | Template):
            yield record
        else:
            raise InputError(f"'{record.id}' is a model; only sequences and structures can join a multiple alignment")


def _rows(records: Sequence[Any], placed: Sequence[Placed], width: int) -> Codes:
    """Make room for the insertions, which lie flush left, but flush right before the first column."""
    room = np.zeros(width + 1, int)
    for columns, is_inserted, _ in placed:
        room = np.maximum(room, np.bincount(columns[is_inserted], minlength=width + 1))
    places = np.cumsum(room) + np.arange(width + 1)
    if len(placed) * places[-1] > MAX_CELLS:
        raise InputError(f"the alignment would have {places[-1]:,} columns; cut the sequences to the family's domain")
    rows = np.full((len(placed), places[-1]), GAP, np.uint8)
    for row, record, (columns, is_inserted, _) in zip(rows, records, placed, strict=True):
        own, before = places[columns], columns[is_inserted]
        ranks = np.arange(len(before)) - np.searchsorted(before, before)
        own[is_inserted] += ranks - np.where(before, room[before], np.count_nonzero(before == 0))
        row[own] = encode(record.letters)
    return rows


def _in_full(records: Sequence[Any], scorer: Any, threads: int, merges: Any) -> tuple[list[Placed], Floats]:
    if len(records) == 1:
        length = len(records[0].letters)
        return [Placed(np.arange(length), np.zeros(length, bool), np.ones(length))], np.ones((1, 1))
    posteriors = all_pairs(records, scorer, threads)
    own_merges, weights = guide_tree(posteriors.similarity)
    columns = aligned_columns(consistent(posteriors, weights, threads), weights, merges or own_merges)
    parts = columns, np.zeros(len(columns), bool), confidence_of(posteriors, columns)
    return list(
        map(Placed, *(np.split(part, posteriors.offsets[1:-1]) for part in parts), strict=True)
    ), posteriors.similarity


def _aligned(records: Sequence[Any], scorer: Any, threads: int, tree: Sequence[Sequence[int]]) -> MultipleAlignment:
    firsts: dict[Any, int] = {}
    first_copies = [firsts.setdefault(r if isinstance(r, Template) else r.letters, k) for k, r in enumerate(records)]
    distinct = sorted(firsts.values(), key=lambda k: not isinstance(records[k], Template))
    sequences = [records[k].letters for k in distinct]
    chosen: Sequence[int] = range(len(distinct))
    nearest: Any = np.zeros((len(distinct), 1), int)
    if len(distinct) > (count := representatives.count_for(list(map(len, sequences)))):
        structures = [n for n, k in enumerate(distinct[: representatives.MOST]) if isinstance(records[k], Template)]
        chosen, nearest = representatives.choose(sequences, structures, count)
    nearest[chosen, 0] = range(len(chosen))
    core, rest = [distinct[n] for n in chosen], np.setdiff1d(range(len(distinct)), chosen)
    leaves = {k: [n] for n, k in enumerate(core)}
    merges = merges_of(tree, [leaves.get(k, []) for k in range(len(records))])
    placed, similarity = _in_full([records[k] for k in core], scorer, threads, merges)
    width = 1 + max(each.columns[-1] for each in placed)
    if len(rest):
        known, others = ([SequenceRecord("", "", sequences[n]) for n in part] for part in (chosen, rest))
        placed += representatives.add_to(_rows(known, placed, width), known, others, nearest[rest], scorer, threads)
    order = [*chosen, *rest]
    rank_of = {distinct[n]: rank for rank, n in enumerate(order)}
    ranks = np.array([rank_of[k] for k in first_copies])
    own = [placed[rank] for rank in ranks]
    rows, confidence = _rows(records, own, width), [1 - (1 - each.confidence) ** _WITNESSES for each in own]
    return MultipleAlignment(records, rows, confidence, similarity, nearest[order, 0][ranks], ranks >= len(core))


def align_members(
    records: Sequence[Any], scorer: Any = None, threads: int | None = None, tree: Sequence[Sequence[int]] = ()
) -> MultipleAlignment:
    """`tree` lists the two children of each inner node of a guide tree, numbered as in SciPy's linkage."""
    if not records:
        raise InputError("there are no sequences to align")
    with ONE_BLAS_THREAD, torch_threads(threads):
        return _aligned(records, None if scorer is None else load_scorer(scorer), thread_count(threads), tree)


def align_multiple(sequences: Any, *, scorer: Any = None, threads: int | None = None) -> Alignment:
    """Return the multiple alignment of sequences and templates, or of a file's, in their order.

    `scorer` defaults to 'context', and to 'threading' against a template. Each row's `letter_annotations` and the
    alignment's `column_annotations` have a 'confidence' from 0 to 1.
    """
    return align_members(list(read_members(sequences)), scorer, threads).to_biopython()
