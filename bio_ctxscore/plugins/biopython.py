"""`ContextAligner`, a drop-in `Bio.Align.PairwiseAligner`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from Bio.Align import Alignment, PairwiseAligner, PairwiseAlignments
from Bio.Seq import MutableSeq, Seq
from Bio.SeqRecord import SeqRecord

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.context.providers import BUNDLED
from bio_ctxscore.errors import SettingError
from bio_ctxscore.inputs import as_alignment, as_sequence
from bio_ctxscore.scoring.cache import PreparedSides
from bio_ctxscore.scoring.hmm_pair import HMMSide, hmm_scorer, is_model
from bio_ctxscore.scoring.one_sided import MatrixScorer
from bio_ctxscore.scoring.pairwise import Gaps, aligned_pairs, most_accurate_path
from bio_ctxscore.scoring.scorers import load_scorer
from bio_ctxscore.scoring.sides import Scorer
from bio_ctxscore.structure.template import is_structure

_GAP_NAMES = [
    f"{step}_{place}_{kind}_score"
    for kind in ("deletion", "insertion")
    for place in ("left", "internal", "right")
    for step in ("open", "extend")
]
_LEARNED_GAPS = "threading and HMM-HMM comparison have gap scores of their own; leave the aligner's unset"
_NO_GAPS = Gaps.with_free_ends(None, None)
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


def _shown(value: Any, letters: str) -> Any:
    """What stands for an input in an `Alignment`: itself if it is clean and Biopython can show it."""
    if isinstance(value, str | bytes | bytearray):
        return letters
    if isinstance(value, Seq | SeqRecord) and bytes(value) == letters.encode():
        return value
    if isinstance(value, Seq | MutableSeq):
        return Seq(letters)
    record = as_sequence(value) or as_alignment(value) or value
    return SeqRecord(
        Seq(letters),
        str(getattr(record, "id", None) or getattr(record, "name", "sequence")),
        description=getattr(record, "description", None) or "",
    )


class ContextAligner(PairwiseAligner):
    """A `PairwiseAligner` whose scores depend on each position's context.

    `scorer` is a name, a model file's path, a provider or a scorer. Scores are in half-bits, or in a
    matrix's own unit. Gap scores left unset take the scorer's, and end gaps are then free.
    With no scorer given, a `Template` as the target means threading.
    An alignment or an HMM as the target means HMM-HMM comparison.
    """

    _prepared: PreparedSides
    _chosen_gaps: dict[str, float]
    _gaps: Gaps
    _scorer_given: Any
    _delegates: dict[str, PreparedSides]

    def __init__(self, scoring: str | None = None, *, scorer: Any = None, **settings: Any) -> None:
        if scoring not in (None, "blastp"):
            raise SettingError(f"scoring={scoring!r} is not a protein preset; to choose a model, use scorer=")
        prepared = PreparedSides(load_scorer("context" if scorer is None else scorer))
        self.__dict__.update(_chosen_gaps={}, _scorer_given=scorer, _prepared=prepared, _delegates={})
        super().__init__(scoring, **settings)
        self._use(self.scorer)

    @property
    def scorer(self) -> Scorer:
        return self._prepared.scorer

    def _use(self, scorer: Scorer) -> None:
        self._set_gaps(scorer, self._chosen_gaps)
        self.__dict__.update(_prepared=PreparedSides(scorer), _delegates={})
        matrix = scorer.provider.matrix.copy() if isinstance(scorer, MatrixScorer) else None
        super().__setattr__("substitution_matrix", matrix)

    def _set_gaps(self, scorer: Scorer, chosen: dict[str, float]) -> None:
        if chosen and scorer.open_gap_score is None:
            raise SettingError(_LEARNED_GAPS)
        tuned = Gaps.with_free_ends(scorer.open_gap_score, scorer.extend_gap_score)
        scores = dict(zip(_GAP_NAMES, np.ravel([tuned.deletion, tuned.insertion]), strict=True)) | chosen
        for name, score in scores.items():
            super().__setattr__(name, score)
        self.__dict__.update(_chosen_gaps=chosen, _gaps=Gaps(*np.reshape(list(scores.values()), (2, 3, 2))))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "scorer":
            self._use(load_scorer(value))
            self.__dict__["_scorer_given"] = value
        elif name == "substitution_matrix":
            if not isinstance(self.scorer, MatrixScorer) or value is None:
                raise SettingError(
                    "the scorer supplies the scores; leave substitution_matrix unset, or use scorer=matrix"
                )
            self.scorer = MatrixScorer(value)  # type: ignore[misc]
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
        self._set_gaps(self.scorer, self._chosen_gaps | changed)

    def _prepare(self, target: Any, query: Any, strand: str = "+") -> tuple[Any, Any, bool]:
        if strand != "+":
            raise SettingError("proteins have no reverse strand; leave strand as '+'")
        local = self.mode == "local"
        if local and self._gaps.rewards_inner_gaps:
            raise SettingError("a local alignment cannot have positive gap scores; make them negative")
        if type(target) is str or isinstance(target, Seq | SeqRecord):
            prepared = self._prepared
        elif self._scorer_given is None and is_structure(target):
            prepared = self._delegate("threading", lambda: load_scorer("threading"))
        elif is_model(target):
            prepared = self._delegate("models", lambda: hmm_scorer(None if self._scorer_given is None else self.scorer))
        else:
            prepared = self._prepared
        return *prepared.pair(target, query, self._gaps if prepared is self._prepared else _NO_GAPS, local), local

    def _delegate(self, name: str, make: Callable[[], Any]) -> PreparedSides:
        """What serves a target that asks for another kind of comparison."""
        if self._chosen_gaps:
            raise SettingError(_LEARNED_GAPS)
        if name not in self._delegates:
            self._delegates[name] = PreparedSides(make())
        return self._delegates[name]

    def score(self, seqA: Any, seqB: Any, strand: str = "+") -> float:  # noqa: N803  Biopython's names.
        """Return the best score of the target `seqA` against the query `seqB`."""
        target, query, local = self._prepare(seqA, seqB, strand)
        return query.score(target, local)

    def align(self, seqA: Any, seqB: Any, strand: str = "+") -> PairwiseAlignments:  # noqa: N803
        """Return one optimal alignment of the target `seqA` and the query `seqB`, or none if nothing aligns."""
        target, query, local = self._prepare(seqA, seqB, strand)
        score, corners = query.path(target, local)
        shown = _shown(seqA, target.side.letters), _shown(seqB, query.side.letters)
        return PairwiseAlignments(*shown, score, _OnePath(corners))

    def align_repeats(self, target: Any, query: Any, count: int = 4) -> list[Alignment]:
        """Return up to `count` alignments of two models, best first, that share no pair of columns."""
        prepared_target, prepared_query, local = self._prepare(target, query)
        if not isinstance(prepared_query, HMMSide):
            raise SettingError("align_repeats compares models; give the target as a ProfileHMM or an alignment")
        shown = _shown(target, prepared_target.side.letters), _shown(query, prepared_query.side.letters)
        found = prepared_query.paths(prepared_target, local, count)
        return [PairwiseAlignments(*shown, score, _OnePath(corners))[0] for score, corners in found]

    def posteriors(self, target: Any, query: Any) -> Floats:
        """Return the probability that each pair of residues is aligned: (target length, query length)."""
        prepared_target, prepared_query, local = self._prepare(target, query)
        return prepared_query.posteriors(prepared_target, local, self.scorer.bits_per_unit)

    def match_scores(self, target: Any, query: Any) -> Floats:
        """Return the score of aligning each pair of positions: (target length, query length)."""
        prepared_target, prepared_query, _ = self._prepare(target, query)
        return prepared_query.match_scores(prepared_target)

    def align_accurately(self, target: Any, query: Any, *, precision: float = 0.0) -> Alignment:
        """Return the alignment of maximum expected accuracy.

        Only pairs more probable than `precision` are aligned. The result's `score` is the expected number
        of correct pairs, and its `posteriors` hold the probability of each aligned pair, in order.
        """
        if not 0 <= precision < 1:
            raise SettingError(f"precision must be at least 0 and below 1, not {precision}")
        prepared_target, prepared_query, local = self._prepare(target, query)
        posteriors = self.posteriors(target, query)
        corners = most_accurate_path(posteriors, precision, local)
        shown = [_shown(target, prepared_target.side.letters), _shown(query, prepared_query.side.letters)]
        alignment: Any = Alignment(shown, corners.T if len(corners) else np.zeros((2, 1), np.intp))
        alignment.posteriors = posteriors[aligned_pairs(corners)]
        alignment.score = float(alignment.posteriors.sum())
        return alignment

    def __getstate__(self) -> dict[str, Any]:
        given = self._scorer_given
        # A bundled model travels by name. A file might be gone or changed, so its model travels whole.
        by_name = given is None or (isinstance(given, str) and given in BUNDLED)
        return {"scorer": given if by_name else self.scorer, "mode": self.mode, **self._chosen_gaps}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ContextAligner.__init__(self, **state)

    def __str__(self) -> str:
        settings = {"scorer": self.scorer} | {name: getattr(self, name) for name in (*_GAP_NAMES, "mode")}
        lines = (f"  {name}: {value}\n" for name, value in settings.items())
        return "Pairwise sequence aligner with parameters\n" + "".join(lines)
