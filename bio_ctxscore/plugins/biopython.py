"""`ContextAligner`, a drop-in `Bio.Align.PairwiseAligner`."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from Bio.Align import Alignment, PairwiseAligner, PairwiseAlignments
from Bio.Seq import MutableSeq, Seq
from Bio.SeqRecord import SeqRecord

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.context.matrices import is_matrix_name, named_matrix
from bio_ctxscore.context.providers import BUNDLED
from bio_ctxscore.errors import SettingError
from bio_ctxscore.inputs import is_instance
from bio_ctxscore.scoring.cache import EncodingCache, as_side
from bio_ctxscore.scoring.chance import calibrated
from bio_ctxscore.scoring.one_sided import MatrixScorer
from bio_ctxscore.scoring.pair import Match, Pair, odds_lines
from bio_ctxscore.scoring.pairwise import Gaps, aligned_pairs, most_accurate_path
from bio_ctxscore.scoring.queries import Path, Query
from bio_ctxscore.scoring.scorers import default_scorer, kind_of, load_scorer
from bio_ctxscore.scoring.sides import LEARNED_GAPS, Channel, Comparison, Scorer, Side

_GAP_NAMES = [
    f"{step}_{place}_{kind}_score"
    for kind in ("deletion", "insertion")
    for place in ("left", "internal", "right")
    for step in ("open", "extend")
]
_PRESET_NAMES = "substitution_matrix", "open_gap_score", "extend_gap_score"
_NO_USE = {
    "match_score": "choose scores with scorer=, which also takes a matrix",
    "mismatch_score": "choose scores with scorer=, which also takes a matrix",
    "wildcard": "X is the unknown residue",
    "epsilon": "only one of the co-optimal alignments is returned",
}
_NO_USE |= {"match": _NO_USE["match_score"], "mismatch": _NO_USE["mismatch_score"]}


class _OnePath:
    """What `PairwiseAlignments` asks of its paths."""

    def __init__(self, corners: Integers) -> None:
        self.paths, self.position = [corners.T] if len(corners) else [], 0

    def __len__(self) -> int:
        return len(self.paths)

    def __next__(self) -> Integers:
        if self.position == len(self.paths):
            raise StopIteration
        self.position += 1
        return self.paths[0]

    def reset(self) -> None:
        self.position = 0


def _shown(value: Any, record: Any) -> Any:
    """What stands for an input in an `Alignment`: itself if it is clean and Biopython can show it."""
    letters = record.letters
    if isinstance(value, str | bytes | bytearray):
        return letters
    if isinstance(value, Seq | SeqRecord) and bytes(value) == letters.encode():
        return value
    if isinstance(value, Seq | MutableSeq):
        return Seq(letters)
    if not isinstance(value, SeqRecord):
        return SeqRecord(Seq(letters), record.id, description=record.description)
    # Features and letter annotations hold as long as no residue has moved.
    kept = (
        value.upper()[: len(letters)] if bytes(value).upper().startswith(letters.encode()) else SeqRecord(Seq(letters))
    )
    for name in "id", "name", "description", "annotations", "dbxrefs":
        setattr(kept, name, copy.copy(getattr(value, name)))
    return kept


def _channels(scorer: Scorer | None, matrix: Any, comparison: Comparison) -> Sequence[Channel]:
    """The scorer's channels, with `matrix` as the close one. A lone channel needs no calibration."""
    channels = list((scorer or load_scorer(default_scorer(comparison.target))).channels(comparison))
    if matrix is not None:
        close, names = MatrixScorer(matrix).channel(), [channel.name for channel in channels]
        are_sequences = comparison[:2] == ("sequence", "sequence")
        if are_sequences and names != ["close"] and not close.bits_per_unit > 0:
            return [close]  # Without log odds, nothing can weigh it against the other channels.
        if "close" in names:
            at = names.index("close")
            channels[at] = replace(close, prior=channels[at].prior)
        elif are_sequences:
            channels.insert(0, close)
    return calibrated(channels, comparison) if len(channels) > 1 else channels


class _Choice(NamedTuple):
    """A pair in the channel that aligns it. With several channels, `match` is its best domain."""

    target: Side
    query: Query
    records: tuple[Any, Any]
    pair: Pair | None = None
    match: Match | None = None


class ContextAligner(PairwiseAligner):
    """A `PairwiseAligner` whose scores depend on each position's context.

    `scorer` is a name, a model file's path, a provider, a scorer, a function of two letters or an array of scores.
    Of its channels, the one that explains a pair best aligns it, and a `substitution_matrix` becomes the close one.
    A matrix that is not log odds aligns alone.
    Scores are in half-bits, or in a matrix's own unit. Gap scores left unset take the scorer's, and end gaps are
    then free. With no scorer given, a `Template` as the target means threading.
    """

    _scorer: Scorer
    _scorer_given: Any
    _cache: EncodingCache
    _chosen_gaps: dict[str, float]
    _gaps: Gaps | None
    _matrix_bytes: bytes | None

    def __init__(self, scoring: str | None = None, *, scorer: Any = None, **settings: Any) -> None:
        if scoring not in (None, "blastp"):
            raise SettingError(f"scoring={scoring!r} is not a protein preset; to choose a model, use scorer=")
        super().__init__()
        self.__dict__["_chosen_gaps"] = {}
        self._use(scorer)
        preset = {name: getattr(PairwiseAligner(scoring), name) for name in _PRESET_NAMES} if scoring else {}
        for name, value in (preset | settings).items():
            setattr(self, name, value)

    @property
    def scorer(self) -> Scorer:
        return self._scorer

    def _use(self, given: Any) -> None:
        self.__dict__.update(_scorer=load_scorer("context" if given is None else given), _scorer_given=given)
        if isinstance(given, str) and is_matrix_name(given):
            given = named_matrix(given).matrix
        self._use_matrix(given.copy() if is_instance(given, "Bio.Align.substitution_matrices", "Array") else None)

    def _use_matrix(self, matrix: Any) -> None:
        scorer, held = None if self._scorer_given is None else self._scorer, None if matrix is None else matrix.copy()
        cache = EncodingCache(partial(_channels, scorer, held))
        super().__setattr__("substitution_matrix", matrix)
        self.__dict__.update(_cache=cache, _matrix_bytes=None if matrix is None else matrix.tobytes())
        self._set_gaps(self._chosen_gaps)

    def _tuned_gaps(self) -> tuple[float | None, float | None]:
        """Those of the first channel, against the first kind of target that the scorer takes."""
        try:
            channel = self._cache.channels(Comparison(purpose="global"))[0]
        except SettingError:
            channel = self._cache.channels(Comparison(target="structure", purpose="local"))[0]
        return channel.open_gap_score, channel.extend_gap_score

    def _set_gaps(self, chosen: dict[str, float]) -> None:
        tuned = self._tuned_gaps()
        if chosen and tuned[0] is None:
            raise SettingError(LEARNED_GAPS)
        # An end with either of its two scores set is priced, so the other is the same as inside.
        priced = {name.partition("_")[2] for name in chosen} | {"internal_deletion_score", "internal_insertion_score"}
        scores = {name: (tuned[k % 2] or 0) * (name.partition("_")[2] in priced) for k, name in enumerate(_GAP_NAMES)}
        for name, score in (scores := scores | chosen).items():
            super().__setattr__(name, score)
        gaps = Gaps(*np.reshape(list(scores.values()), (2, 3, 2))) if chosen else None
        self.__dict__.update(_chosen_gaps=chosen, _gaps=gaps)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "scorer":
            self._use(value)
        elif name == "substitution_matrix":
            if value is not None:
                MatrixScorer(value)  # Refuses a bad one before anything changes.
            self._use_matrix(value)
        elif name in _NO_USE:
            if value != getattr(self, name) or name.startswith(("match", "mismatch")):
                raise SettingError(f"{name} cannot be honoured: {_NO_USE[name]}")
        elif name.endswith("_score"):
            self._choose_gaps(name, value)
        elif name == "mode" and value == "fogsaa":
            raise SettingError("mode 'fogsaa' cannot be honoured; 'global' gives the same score")
        else:
            super().__setattr__(name, value)

    def _choose_gaps(self, name: str, value: Any) -> None:
        if callable(value) or math.isnan(value) or value == math.inf:
            raise SettingError(f"{name}={value!r} cannot be honoured; gap scores are affine, so give a number")
        # Biopython knows which of the twelve scores each name sets.
        probe = PairwiseAligner(gap_score=math.nan)
        setattr(probe, name, value)
        changed = {each: score for each in _GAP_NAMES if not math.isnan(score := getattr(probe, each))}
        self._set_gaps(self._chosen_gaps | changed)

    def _choose(self, target: Any, query: Any, strand: str = "+") -> _Choice:
        if strand != "+":
            raise SettingError("proteins have no reverse strand; leave strand as '+'")
        if self.mode == "local" and self._gaps and self._gaps.rewards_inner_gaps:
            raise SettingError("a local alignment cannot have positive gap scores; make them negative")
        if self._matrix_bytes and self.substitution_matrix.tobytes() != self._matrix_bytes:  # Edited in place.
            self._use_matrix(self.substitution_matrix)
        records, cache = (as_side(target, "target"), as_side(query, "query")), self._cache
        comparison = Comparison(kind_of(records[1]), kind_of(records[0], "target"), self.mode)
        if self._gaps and any(channel.open_gap_score is None for channel in cache.channels(comparison)):
            raise SettingError(LEARNED_GAPS)
        targets, queries = cache.encoded(records[0], comparison, False), cache.encoded(records[1], comparison, True)
        if len(queries.parts) == 1:
            return _Choice(targets.parts[0], queries.parts[0], records)
        lines = [odds_lines(each, queries.summary, targets.summary).tolist() for each in queries.parts]
        match = (pair := Pair(queries.parts, targets.parts, lines)).best_domain()
        channel = pair.aligning(match.channel if match else 0)
        return _Choice(targets.parts[channel], queries.parts[channel], records, pair, match)

    def _path(self, choice: _Choice) -> Path:
        """Gap scores that were set ask for the best path under them."""
        if self._gaps:
            return choice.query.best_path(choice.target, self.mode == "local", self._gaps)
        if choice.pair and choice.match:
            return choice.match.path if self.mode == "local" else choice.pair.global_path(choice.match.channel)
        return choice.query.align(choice.target, self.mode == "local")

    def _posteriors(self, choice: _Choice) -> Floats:
        if self._gaps or not (choice.pair and choice.match):
            return choice.query.posteriors(choice.target, self.mode == "local", self._gaps)
        channel, covered = choice.match.channel, choice.match.covered if self.mode == "local" else None
        return choice.pair.queries[channel].local_posteriors(choice.pair.targets[channel], covered).astype(float)

    def score(self, seqA: Any, seqB: Any, strand: str = "+") -> float:  # noqa: N803  Biopython's names.
        """Return the score of the alignment that `align` gives for the target `seqA` and the query `seqB`."""
        choice = self._choose(seqA, seqB, strand)
        if self._gaps or not (choice.match or choice.query.channel.precision is not None):
            return choice.query.best_score(choice.target, self.mode == "local", self._gaps)
        return self._path(choice).score

    def align(self, seqA: Any, seqB: Any, strand: str = "+") -> PairwiseAlignments:  # noqa: N803
        """Return one alignment of the target `seqA` and the query `seqB`, or none if nothing aligns."""
        path = self._path(choice := self._choose(seqA, seqB, strand))
        return PairwiseAlignments(
            *map(_shown, (seqA, seqB), choice.records, strict=True), path.score, _OnePath(path.corners)
        )

    def align_repeats(self, target: Any, query: Any, count: int = 4) -> list[Alignment]:
        """Return up to `count` alignments, best first, that share no pair of positions."""
        choice = self._choose(target, query)
        shown = list(map(_shown, (target, query), choice.records, strict=True))
        found = choice.query.repeats(choice.target, self.mode == "local", count, self._gaps)
        return [PairwiseAlignments(*shown, path.score, _OnePath(path.corners))[0] for path in found]

    def posteriors(self, target: Any, query: Any) -> Floats:
        """Return the probability that each pair of residues is aligned: (target length, query length)."""
        return self._posteriors(self._choose(target, query))

    def match_scores(self, target: Any, query: Any) -> Floats:
        """Return the score of each pair of positions in the channel that aligns: (target length, query length)."""
        choice = self._choose(target, query)
        return choice.query.match_scores(choice.target)

    def align_accurately(self, target: Any, query: Any, *, precision: float = 0.0) -> Alignment:
        """Return the alignment of maximum expected accuracy.

        Only pairs more probable than `precision` are aligned. The result's `score` is the expected number
        of correct pairs, and its `posteriors` hold the probability of each aligned pair, in order.
        """
        if not 0 <= precision < 1:
            raise SettingError(f"precision must be at least 0 and below 1, not {precision}")
        posteriors = self._posteriors(choice := self._choose(target, query))
        corners = most_accurate_path(posteriors, precision, self.mode == "local")
        shown = list(map(_shown, (target, query), choice.records, strict=True))
        alignment: Any = Alignment(shown, corners.T if len(corners) else np.zeros((2, 1), np.intp))
        alignment.posteriors = posteriors[aligned_pairs(corners)]
        alignment.score = float(alignment.posteriors.sum())
        return alignment

    def __getstate__(self) -> dict[str, Any]:
        given = self._scorer_given
        # A bundled model travels by name. A file might be gone or changed, so its model travels whole.
        by_name = given is None or (isinstance(given, str) and given in BUNDLED)
        matrix = None if self.substitution_matrix is None else self.substitution_matrix.copy()
        state = {"scorer": given if by_name else self.scorer, "substitution_matrix": matrix}
        return state | {"mode": self.mode, **self._chosen_gaps}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ContextAligner.__init__(self, **state)

    def __str__(self) -> str:
        settings = {"scorer": self.scorer} | {name: getattr(self, name) for name in (*_GAP_NAMES, "mode")}
        lines = (f"  {name}: {value}\n" for name, value in settings.items())
        return "Pairwise sequence aligner with parameters\n" + "".join(lines)
