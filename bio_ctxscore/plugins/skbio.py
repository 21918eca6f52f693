"""scikit-bio: pairwise alignment, distance matrices, and A3M in its I/O registry."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from skbio import DistanceMatrix, Protein, TabularMSA
from skbio.alignment import PairAlignPath
from skbio.io import create_format

from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.a3m import parse_a3m, write_a3m
from bio_ctxscore.formats.records import MSA, split_header
from bio_ctxscore.homology.sources import records_of
from bio_ctxscore.homology.threads import map_in_order
from bio_ctxscore.inputs import as_alignment, as_record, as_sequence
from bio_ctxscore.scoring.pairwise import Gaps, Query, Target, Targets
from bio_ctxscore.scoring.scorers import load_scorer
from bio_ctxscore.scoring.sides import for_local_mode, for_query

_LEAST_SIMILARITY = 1e-3


class PairAlignResult(NamedTuple):
    """As scikit-bio's. `msa` is the first path as a `TabularMSA`, or None if nothing aligns."""

    score: float
    paths: list[Any]
    msa: Any


def _protein(letters: str, name: str = "", description: str = "") -> Any:
    return Protein(letters, metadata={"id": name, "description": description} if name else None)


def _gaps(scorer: Any, gap_cost: Any, free_ends: Any) -> Gaps:
    inner = scorer.open_gap_score or 0, scorer.extend_gap_score or 0
    if scorer.open_gap_score is None and (gap_cost is not None or not np.all(free_ends)):
        raise SettingError("this scorer has learned its own gap scores; leave gap_cost and free_ends unset")
    if gap_cost is not None:
        opening, extension = (0, gap_cost) if np.ndim(gap_cost) == 0 else gap_cost
        inner = -opening - extension, -extension
        if not (inner[0] <= 0 and inner[1] <= 0):
            raise SettingError(f"gap costs are positive here, as in scikit-bio, not {gap_cost}")
    if np.size(free_ends) not in (1, 2, 4):
        raise SettingError("free_ends takes one, two or four truth values")
    in_first, in_second = np.repeat(free_ends, 4 // np.size(free_ends)).reshape(2, 2)
    deletion, insertion = (
        [(0, 0) if free else inner for free in (left, False, right)] for left, right in (in_second, in_first)
    )
    return Gaps(deletion, insertion)


def pair_align(
    seq1: Any,
    seq2: Any,
    /,
    mode: str = "global",
    *,
    scorer: Any = "context",
    gap_cost: Any = None,
    free_ends: Any = True,
) -> PairAlignResult:
    """Align the target `seq1` with the query `seq2`, which may be a `TabularMSA`.

    As in `skbio.alignment.pair_align`, a gap of length k costs open + k * extend, in the scorer's unit,
    and `free_ends` says which end gaps are free. Costs left unset are the scorer's.
    """
    if mode not in ("global", "local"):
        raise SettingError(f"mode is 'global' or 'local', not {mode!r}")
    scorer = for_local_mode(load_scorer(scorer)) if mode == "local" else load_scorer(scorer)
    scorer = for_query(scorer, record := as_record(seq2, "seq2"))
    target = Target(scorer.prepare_target(as_record(seq1, "seq1")))
    query = Query(scorer.prepare_query(record), _gaps(scorer, gap_cost, free_ends))
    score, corners = query.path(target, mode == "local")
    if not len(corners):
        return PairAlignResult(score, [], None)
    path = PairAlignPath.from_coordinates(corners.T)
    gapped = zip(path.to_aligned([target.side.letters, query.side.letters]), (seq1, seq2), strict=True)
    rows = [_protein(row, *(as_sequence(given, "") or ())[:2]) for row, given in gapped]
    return PairAlignResult(score, [path], TabularMSA(rows))


def distance_matrix(sequences: Iterable[Any], *, scorer: Any = "context", threads: int | None = None) -> Any:
    """Return the all-against-all `DistanceMatrix` of unaligned sequences, or of a FASTA file.

    With S the local score summed over both directions, a distance is -ln(S(a, b) / sqrt(S(a, a) S(b, b))).
    A `TabularMSA` gives its rows without their gaps.
    """
    if isinstance(sequences, TabularMSA):
        sequences = [row.degap() for row in sequences]
    records, scorer = list(records_of(sequences, "sequence")), for_local_mode(load_scorer(scorer))
    names = [record.id for record in records]
    if not names or len(set(names)) < len(names):
        raise InputError("a distance matrix needs at least one sequence, and a different id for each")
    gaps, everything = Gaps.with_free_ends(scorer.open_gap_score, scorer.extend_gap_score), np.arange(len(records))
    sides = list(map_in_order(lambda record: Target(scorer.prepare_target(record)), records, threads))
    targets, widest = Targets.of(sides), max(sides, key=lambda side: side.width)

    is_symmetric = getattr(scorer, "is_symmetric", False)

    def row(k: int) -> Any:
        query, first = Query(scorer.prepare_query(records[k]), gaps), k if is_symmetric else 0
        query.check(widest)
        return np.pad(query.local_scores(targets, everything[first:]), (first, 0))

    scores = np.array(list(map_in_order(row, everything, threads)), float)
    if is_symmetric:
        scores += np.triu(scores, 1).T
    scores = np.maximum(scores + scores.T, 1e-9)
    similarity = scores / np.sqrt(np.outer(scores.diagonal(), scores.diagonal()))
    distances = np.abs(np.log(similarity.clip(_LEAST_SIMILARITY, 1)))
    np.fill_diagonal(distances, 0)
    return DistanceMatrix(distances, names)


def to_tabular_msa(msa: MSA, *, insertions: bool = True) -> Any:
    """Return an alignment of ours, with or without the columns in which its first row has gaps."""
    shown = msa if insertions else MSA(msa.id, msa.description, msa.headers, msa.matches)
    rows = [_protein(row, *split_header(header)) for header, row in zip(msa.headers, shown.gapped_rows(), strict=True)]
    return TabularMSA(rows)


# There is no sniffer: every FASTA file would match it too.
_a3m = create_format("a3m")


@_a3m.reader(TabularMSA)
def _read_a3m(file: Any, cls: Any = None, constructor: Any = Protein, insertions: bool = True) -> Any:
    place = str(getattr(file, "name", "the A3M text"))
    if constructor is not Protein:
        raise SettingError("A3M files hold proteins; leave constructor unset")
    msa, *others = parse_a3m(file.read().removeprefix("\ufeff").replace("\r\n", "\n"), place, "alignment")
    if others:
        raise InputError(f"{place}: {len(others) + 1} alignments or chains are more than one TabularMSA can hold")
    return to_tabular_msa(msa, insertions=insertions)


@_a3m.writer(TabularMSA)
def _write_a3m(alignment: Any, file: Any) -> None:
    write_a3m(file, as_alignment(alignment))  # type: ignore[arg-type]
