"""Preparing targets a shard at a time, for one search or as an index."""

import hashlib
import os
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import fields
from itertools import chain
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import LETTERS, encode
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.database import Arrays, DatabaseWriter, resumable_writer
from bio_ctxscore.formats.files import PathLike, is_compressed_name, refuse_overwriting
from bio_ctxscore.formats.progress import progress
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.hmm.comparison import HMMScorer
from bio_ctxscore.homology.comparisons import Comparison
from bio_ctxscore.homology.model_search import ModelComparison
from bio_ctxscore.homology.prepared_search import PreparedComparison
from bio_ctxscore.homology.sequence_search import SequenceComparison
from bio_ctxscore.homology.shards import portions
from bio_ctxscore.homology.sources import kind_of, records_of
from bio_ctxscore.homology.threads import thread_count
from bio_ctxscore.homology.vector_search import VectorComparison
from bio_ctxscore.homology.workers import Parcel, map_remotely, shard_arrays
from bio_ctxscore.scoring.hmm_pair import hmm_scorer
from bio_ctxscore.scoring.scorers import load_scorer
from bio_ctxscore.scoring.sides import Scorer
from bio_ctxscore.scoring.two_sided import TwoSidedScorer
from bio_ctxscore.structure import Template

_PROBE = SequenceRecord("probe", "", LETTERS[::-1])
_RECORD_OVERHEAD = 20  # Residues' worth.
_CELLS_A_RESIDUE = 500


def _probe(structured: bool) -> Any:
    return Template.from_annotation(_PROBE, "HEC" * 9) if structured else _PROBE


def _is_one_sided(scorer: Scorer) -> bool:
    """Whether a target is just its residue codes, as the byte scan needs."""
    if scorer.open_gap_score is None:
        return False
    codes = scorer.prepare_target(_PROBE).codes
    plain = codes is not None and np.array_equal(codes, encode(_PROBE.letters)[:, None])
    takes_templates = getattr(getattr(scorer, "provider", None), "takes_templates", False)
    return plain and scorer.prepare_query(_probe(takes_templates)).is_plain_query


def comparison_for(kind: str, scorer: Any, stores: bool) -> Comparison:
    """`stores` says whether the targets are, or are to be, in an index made with this scorer."""
    if kind == "model" or isinstance(scorer, HMMScorer):
        return ModelComparison(hmm_scorer(scorer))
    scorer = load_scorer(scorer or ("threading" if kind == "structure" else "context"))
    if isinstance(scorer, TwoSidedScorer):
        return VectorComparison(scorer.local, stores) if scorer.is_calibrated else SequenceComparison(scorer.one_sided)
    return SequenceComparison(scorer) if _is_one_sided(scorer) else PreparedComparison(scorer, kind == "structure")


def probe_of(comparison: Comparison) -> list[float]:
    """What the comparison makes of a fixed target. This tells scorers apart, whatever their names or classes."""
    arrays = comparison.shard_arrays([_probe(getattr(comparison, "structured", False))])
    parts = [np.ravel(arrays[name]) for name in ("vectors", "columns", "rows", "weights", "gap_rows") if name in arrays]
    return np.concatenate([[], *parts]).round(3).tolist()


def _recorded_name(given: Any) -> str | None:
    if not isinstance(given, str | os.PathLike):
        return None
    return os.path.abspath(given) if os.path.exists(given) else os.fspath(given)


def _recorded_scorer(comparison: Comparison, kind: str, given: Any) -> dict[str, Any]:
    """The scorer as JSON: by name or path, and as None if it has neither."""
    if not isinstance(comparison, ModelComparison):
        default = "threading" if kind == "structure" else "context"
        return {"kind": kind, "scorer": _recorded_name(given or default), "probe": probe_of(comparison)}
    provider = given.provider if isinstance(given, HMMScorer) else given or "context"
    settings = {each.name: getattr(comparison.scorer, each.name) for each in fields(comparison.scorer)}
    return {
        "kind": "model",
        "settings": settings | {"provider": _recorded_name(provider)},
        "probe": probe_of(comparison),
    }


def _target_kind(record: Any) -> str:
    return "model" if (kind := kind_of(record)) in ("alignment", "hmm") else kind


def _alike(first: Any, others: Iterator[Any]) -> Iterator[Any]:
    for record in chain([first], others):
        if type(record) is not type(first) and _target_kind(record) != _target_kind(first):
            raise InputError(f"the targets mix two types, as '{first.id}' and '{record.id}' do; search each apart")
        yield record


def _size(record: Any) -> int:
    """In residues. A shard's records are all held at once, so deep alignments make for smaller shards."""
    return (
        len(record.letters)
        + _RECORD_OVERHEAD
        + (record.matches.size // _CELLS_A_RESIDUE if isinstance(record, MSA) else 0)
    )


def write_targets(
    writer: DatabaseWriter, records: Iterator[Any], scorer: Any, threads: int, executor: Executor | None
) -> Comparison:
    """Prepare and write all targets. A writer with a journal makes an index, and any other serves one search."""
    if (first := next(records, None)) is None:
        raise InputError("there are no targets to search")
    kind, is_index = _target_kind(first), writer.journal is not None
    comparison = comparison_for(kind, scorer, is_index)
    facts = _recorded_scorer(comparison, kind, scorer) if is_index else {"kind": kind}
    write_shards(writer, _alike(first, records), comparison, facts, threads, executor)
    return comparison


def write_shards(
    writer: DatabaseWriter, records: Iterator[Any], comparison: Comparison, facts: dict[str, Any], threads: int,
    executor: Executor | None,
) -> None:  # fmt: skip
    is_index = writer.journal is not None
    stamp, counts, residues, sources = repr(facts).encode(), [], 0, list[str]()

    def unfinished() -> Iterator[Sequence[Any]]:
        nonlocal residues
        sized = portions(records, _size, comparison.shard_residues)
        for portion in sized:
            counts.append(len(portion))
            residues += sum(len(record.letters) for record in portion)
            source = hashlib.sha256(stamp + pickle.dumps(portion)).hexdigest() if is_index else ""
            if sources or not writer.resumes(source):
                sources.append(source)
                yield portion

    shards: Iterator[Arrays]
    if executor is None or not comparison.prepares_targets:
        shards = (comparison.shard_arrays(portion, threads) for portion in unfinished())
    else:
        shards = map_remotely(executor, shard_arrays, Parcel(comparison), ((portion,) for portion in unfinished()))
    for number, arrays in enumerate(progress(shards, "indexing" if is_index else "reading", "shards")):
        writer.add(arrays, sources[number])
    writer.finish(facts | {"counts": counts, "residues": residues})


def index(
    targets: Any,
    path: PathLike,
    *,
    scorer: Any = None,
    threads: int | None = None,
    target_type: str | None = None,
    executor: Executor | None = None,
) -> None:
    """Prepare sequences, alignments, HMMs or structures once, into a file that `search` takes as its targets.

    The database records its scorer, which searches use unless they are given another. After an interruption the
    same call carries on from the last finished shard. An `executor` prepares shards in other processes.
    """
    if is_compressed_name(path):
        raise SettingError(f"{path}: a database cannot be compressed; choose another name")
    refuse_overwriting(path, [targets, scorer])
    threads, records = thread_count(threads), records_of(targets, "target", target_type)
    with resumable_writer(path) as writer:
        write_targets(writer, records, scorer, threads, executor)
