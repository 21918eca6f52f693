"""scikit-bio: pairwise and multiple alignment, distance matrices, and A3M in its I/O registry."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import skbio.alignment
from Bio.Align import substitution_matrices
from scipy.cluster.hierarchy import linkage
from skbio import DistanceMatrix, Protein, SubstitutionMatrix, TabularMSA, TreeNode
from skbio.alignment import AlignPath, PairAlignPath
from skbio.io import create_format

from bio_ctxscore.alphabet import BYTE_OF_CODE, GAP, LETTERS
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.a3m import parse_a3m, write_a3m
from bio_ctxscore.formats.records import MSA, split_header
from bio_ctxscore.homology.sources import records_of
from bio_ctxscore.homology.threads import encode_all, map_in_order
from bio_ctxscore.inputs import as_alignment, as_record, as_sequence
from bio_ctxscore.multiple.aligning import align_members
from bio_ctxscore.plugins.biopython import ContextAligner
from bio_ctxscore.scoring.calibration import summary_of
from bio_ctxscore.scoring.chance import calibrated_channels
from bio_ctxscore.scoring.pair import log_odds, odds_lines
from bio_ctxscore.scoring.queries import query_of
from bio_ctxscore.scoring.scorers import WithGaps, kind_of, load_scorer
from bio_ctxscore.scoring.sides import Channel, Comparison, Sides
from bio_ctxscore.structure import Template

_LEAST_SIMILARITY = 1e-3
_STOCK_GAP_COST = 2.0
_ENDS = "left_insertion", "right_insertion", "left_deletion", "right_deletion"  # In the order of free_ends.


@dataclass(frozen=True)
class PairAlignResult:
    """scikit-bio's fields, and `msa`: the first path as a `TabularMSA`, or None without a path.

    It unpacks to three items, as scikit-bio's does. The last is `matrices` if they were kept, and otherwise `msa`.
    """

    score: float
    paths: list[Any] | None = None
    matrices: tuple[Any, ...] | None = None
    msa: Any = None

    def __len__(self) -> int:
        return 3

    def __getitem__(self, index: Any) -> Any:
        return (self.score, self.paths, self.msa if self.matrices is None else self.matrices)[index]


class MultiAlignResult(NamedTuple):
    """scikit-bio's fields."""

    path: Any
    tree: Any = None
    distmat: Any = None


def _protein(letters: str, name: str = "", description: str = "") -> Any:
    return Protein(letters, metadata={"id": name, "description": description} if name else None)


def _biopython_matrix(sub_score: Any) -> Any:
    """Take a `SubstitutionMatrix`, its name, or a match and a mismatch score."""
    if isinstance(sub_score, str):
        sub_score = SubstitutionMatrix.by_name(sub_score)
    elif not isinstance(sub_score, SubstitutionMatrix):
        sub_score = SubstitutionMatrix.identity(LETTERS, *sub_score)
    return substitution_matrices.Array(tuple(sub_score.alphabet), 2, sub_score.scores.astype(float))


def _as_scorer(scorer: Any) -> Any:
    return _biopython_matrix(scorer) if isinstance(scorer, SubstitutionMatrix) else scorer


def _gap_cost_of(aligner: ContextAligner) -> tuple[float, float]:
    return aligner.extend_internal_gap_score - aligner.open_internal_gap_score, -aligner.extend_internal_gap_score


def _gap_scores(gap_cost: Any) -> tuple[float, float]:
    opening, extension = (0, gap_cost) if np.ndim(gap_cost) == 0 else gap_cost
    if not (opening + extension >= 0 and extension >= 0):
        raise SettingError(f"gap costs are positive here, as in scikit-bio, not {gap_cost}")
    return -opening - extension, -extension


def _set_gaps(aligner: ContextAligner, gap_cost: Any, is_free: list[bool]) -> None:
    if gap_cost is None and all(is_free):
        return
    opening, extension = _gap_scores(_gap_cost_of(aligner) if gap_cost is None else gap_cost)
    for place in "internal_gap", *(end for end, free in zip(_ENDS, is_free, strict=True) if not free):
        setattr(aligner, f"open_{place}_score", opening)
        setattr(aligner, f"extend_{place}_score", extension)


def _trimmed(corners: Any, is_free: list[bool]) -> Any:
    """Drop the free end gaps of coordinates (2, k)."""
    is_gap = np.diff(corners) == 0
    leading = (is_gap[:, 0] & is_free[::2]).any()
    trailing = (is_gap[:, -1] & is_free[1::2]).any()
    return corners[:, int(leading) : corners.shape[1] - int(trailing)]


def _by_stock_recurrence(aligner: ContextAligner, seq1: Any, seq2: Any, **options: Any) -> Any:
    """Run scikit-bio's own function on our scores, with each position as a symbol of its own."""
    scores = aligner.match_scores(seq1, seq2)
    size = max(scores.shape)
    square = np.pad(scores.astype(float), [(0, size - length) for length in scores.shape])
    positions = (list(range(length)) for length in scores.shape)
    matrix = SubstitutionMatrix(range(size), square)
    return skbio.alignment.pair_align(*positions, aligner.mode, matrix, _gap_cost_of(aligner), **options)


def _tabular(path: Any, seq1: Any, seq2: Any) -> Any:
    records = [as_sequence(given, "") for given in (seq1, seq2)]
    letters = [(record or as_record(given)).letters for record, given in zip(records, (seq1, seq2), strict=True)]
    gapped = zip(path.to_aligned(letters), records, strict=True)
    return TabularMSA([_protein(row, *(record or ())[:2]) for row, record in gapped])


def pair_align(
    seq1: Any,
    seq2: Any,
    /,
    mode: str = "global",
    sub_score: Any = None,
    gap_cost: Any = None,
    free_ends: Any = True,
    trim_ends: bool = False,
    max_paths: int | None = 1,
    atol: float | None = 1e-5,
    keep_matrices: bool = False,
    *,
    scorer: Any = None,
) -> PairAlignResult:
    """Align the target `seq1` with the query `seq2`, which may be a `TabularMSA`.

    The arguments are those of `skbio.alignment.pair_align`: a gap of length k costs open + k * extend, in the
    scorer's unit. The scorer is 'context' by default, and costs left unset are its own. `sub_score` without
    a `scorer` gives scikit-bio's scores and default gap cost; beside one, it is the aligner's `substitution_matrix`.
    """
    if mode not in ("global", "local"):
        raise SettingError(f"mode is 'global' or 'local', not {mode!r}")
    if np.size(free_ends) not in (1, 2, 4):
        raise SettingError("free_ends takes one, two or four truth values")
    if sub_score is not None and scorer is None:
        scorer, sub_score = _biopython_matrix(sub_score), None
        gap_cost = _STOCK_GAP_COST if gap_cost is None else gap_cost
    aligner = ContextAligner(scorer=_as_scorer(scorer), mode=mode)
    if sub_score is not None:
        aligner.substitution_matrix = _biopython_matrix(sub_score)
    is_free = [mode == "local" or bool(free) for free in np.repeat(free_ends, 4 // np.size(free_ends))]
    if gap_cost is None and (keep_matrices or max_paths not in (0, 1)):
        gap_cost = _gap_cost_of(aligner)  # These are about best paths, which gap scores that are set ask for.
    _set_gaps(aligner, gap_cost, is_free)
    pair, matrices = (as_record(seq1, "seq1"), as_record(seq2, "seq2")), None
    if keep_matrices or max_paths not in (0, 1):
        options = {"trim_ends": trim_ends, "max_paths": max_paths, "atol": atol, "keep_matrices": keep_matrices}
        score, paths, matrices = _by_stock_recurrence(aligner, *pair, free_ends=is_free, **options)
    elif max_paths == 0:
        score, paths = aligner.score(*pair), None
    else:
        alignments = aligner.align(*pair)
        corners = (_trimmed(each.coordinates, is_free) if trim_ends else each.coordinates for each in alignments)
        score, paths = alignments.score, [PairAlignPath.from_coordinates(each) for each in corners]
    return PairAlignResult(score, paths, matrices, _tabular(paths[0], seq1, seq2) if paths else None)


def _member(value: Any, number: int) -> Any:
    member = value if isinstance(value, Template) else as_record(value, str(number))
    if isinstance(member, MSA) or (not isinstance(value, Template) and len(value) != len(member.letters)):
        raise InputError(f"'{member.id}': a path needs bare residues; remove any gaps, spaces and final *")
    return member


def _children(tree: Any, ids: list[str]) -> list[list[int]]:
    """Number a guide tree's nodes as SciPy's linkage does."""
    if sorted(str(tip.name) for tip in tree.tips()) != sorted(ids) or not tree.is_bifurcating(strict=True):
        raise InputError("a guide tree needs two children at each inner node, and one tip for each id")
    places, inner = {name: k for k, name in enumerate(ids)}, [node for node in tree.postorder() if node.children]
    numbers = {id(tip): places[tip.name] for tip in tree.tips()} | {id(n): k for k, n in enumerate(inner, len(ids))}
    return [[numbers[id(child)] for child in node.children] for node in inner]


def multi_align(
    sequences: Iterable[Any],
    /,
    sub_score: Any = None,
    gap_cost: Any = None,
    free_ends: bool = True,
    guide_tree: Any = None,
    ids: Iterable[str] | None = None,
    atol: float = 1e-5,
    keep_tree: bool = False,
    keep_distmat: bool = False,
    *,
    scorer: Any = None,
    threads: int | None = None,
) -> MultiAlignResult:
    """Align sequences and templates as `align_multiple` does, with the arguments of `skbio.alignment.multi_align`.

    `sub_score` stands in for the scorer. End gaps are always free, and `atol` has no ties to settle. A distance is
    one less the share of a pair that is expected to align correctly.
    """
    if not free_ends:
        raise SettingError("posteriors are local, so end gaps are free; leave free_ends unset")
    if sub_score is not None and scorer is not None:
        raise SettingError("give either sub_score or scorer")
    scorer = _as_scorer(scorer) if sub_score is None else _biopython_matrix(sub_score)
    scorer = scorer if gap_cost is None else WithGaps(scorer, *_gap_scores(gap_cost))
    members = [_member(value, number) for number, value in enumerate(sequences)]
    names = [member.id for member in members] if ids is None else list(ids)
    is_named = guide_tree is not None or keep_tree or keep_distmat or ids is not None
    if len(members) < 2 or (is_named and not len(members) == len(names) == len(set(names))):
        raise InputError("a multiple alignment needs at least two sequences, and its tree a different id for each")
    aligned = align_members(members, scorer, threads, () if guide_tree is None else _children(guide_tree, names))
    tree, distances = guide_tree, None
    if guide_tree is None and (keep_tree or keep_distmat):
        distances = DistanceMatrix(aligned.distances(), names)
        tree = TreeNode.from_linkage_matrix(linkage(distances.condensed_form(), "average"), names)
    path = AlignPath.from_bits(aligned.rows == GAP)
    return MultiAlignResult(path, tree if keep_tree else None, distances if keep_distmat else None)


def _odds(channel: Channel, records: list[Any], summaries: Any, threads: int | None) -> Any:
    """Return ln(prior / chance alignments expected) of every pair, (queries, targets)."""
    queries, targets = (
        encode_all(channel.queries, records, threads),
        Sides.of(encode_all(channel.targets, records, threads)),
    )

    def row(k: int) -> Any:
        lines = odds_lines(query := query_of(channel, queries[k]), summaries[k], summaries)
        return log_odds(lines, query.forward_each(targets, np.arange(len(records))))

    return np.array(list(map_in_order(row, range(len(records)), threads)))


def distance_matrix(sequences: Iterable[Any], *, scorer: Any = "context", threads: int | None = None) -> Any:
    """Return the all-against-all `DistanceMatrix` of unaligned sequences, or of a FASTA file.

    With S a search's bits before the null correction, summed over both directions, a distance is
    -ln(S(a, b) / sqrt(S(a, a) S(b, b))).
    A `TabularMSA` gives its rows without their gaps.
    """
    if isinstance(sequences, TabularMSA):
        sequences = [row.degap() for row in sequences]
    records = list(records_of(sequences, "sequence"))
    names = [record.id for record in records]
    if not names or len(set(names)) < len(names):
        raise InputError("a distance matrix needs at least one sequence, and a different id for each")
    comparison = Comparison(kind_of(records[0]), kind_of(records[0], "target"), "local")
    channels = calibrated_channels(load_scorer(_as_scorer(scorer)), comparison)
    summaries = np.array([summary_of(record) for record in records])
    by_channel = (_odds(channel, records, summaries, threads) for channel in channels if not channel.aligned_by)
    scores = reduce(np.logaddexp, by_channel) + np.log(np.outer(summaries[:, 0], summaries[:, 0]))
    scores = np.maximum(scores + scores.T, 1e-9)
    similarity = scores / np.sqrt(np.outer(scores.diagonal(), scores.diagonal()))
    distances = np.abs(np.log(similarity.clip(_LEAST_SIMILARITY, 1)))
    np.fill_diagonal(distances, 0)
    return DistanceMatrix(distances, names)


def to_tabular_msa(alignment: Any, *, insertions: bool = True) -> Any:
    """Return any library's alignment, with or without the columns that are not match columns."""
    if (msa := as_alignment(alignment)) is None:
        raise TypeError(f"expected an alignment, not {type(alignment).__name__}")
    codes = (msa.original.codes if msa.original else msa.expanded()[0]) if insertions else msa.matches
    rows = zip(msa.headers, BYTE_OF_CODE[codes], strict=True)
    return TabularMSA([_protein(row.tobytes().decode(), *split_header(header)) for header, row in rows])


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
