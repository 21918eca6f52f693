"""Writing targets a shard at a time, for one search or as an index."""

import hashlib
import os
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import fields
from itertools import chain
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import LETTERS
from bio_ctxscore.context.torch_threads import torch_threads
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.database import Arrays, DatabaseWriter, resumable_writer
from bio_ctxscore.formats.files import PathLike, is_compressed_name, refuse_overwriting
from bio_ctxscore.formats.progress import progress
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.hmm.model import ProfileHMM
from bio_ctxscore.homology.filters import model_filter_channels
from bio_ctxscore.homology.shards import shard_arrays
from bio_ctxscore.homology.sources import records_of
from bio_ctxscore.homology.threads import thread_count
from bio_ctxscore.homology.workers import Parcel, map_remotely
from bio_ctxscore.portions import portions
from bio_ctxscore.scoring.five_state import HMMScorer
from bio_ctxscore.scoring.scorers import default_scorer, kind_of, load_scorer
from bio_ctxscore.scoring.sides import Channel, Comparison, Kind, Scorer
from bio_ctxscore.structure import Template

_PROBE = SequenceRecord("probe", "", LETTERS[::-1])
_SHARD_RESIDUES = {"sequence": 1 << 22, "sketch": 1 << 22, "model": 1 << 18, "structure": 1 << 17}
_ENCODED_SHARD_RESIDUES = 1 << 20  # An interruption loses no more work than this.
_RECORD_OVERHEAD = 20  # Residues' worth.
_CELLS_A_RESIDUE = 500


def encoding_channels(scorer: Scorer, kind: Kind) -> list[Channel]:
    """Those whose targets are more than their residues."""
    channels = scorer.channels(Comparison(target=kind))
    return [each for each in channels if each.encode_targets] + model_filter_channels(channels) * (kind == "model")


def probe_of(channel: Channel, kind: Kind) -> list[float]:
    """What a channel makes of a fixed target. This tells scorers apart, whatever their names or classes."""
    makers: dict[str, Any] = {
        "model": ProfileHMM.from_sequence,
        "structure": lambda r: Template.from_annotation(r, "HEC" * 9),
    }
    (side,) = channel.targets([makers[kind](_PROBE) if kind in makers else _PROBE])
    arrays = [np.ravel(array) for array in (side.values, side.codes, side.gaps) if array is not None]
    return np.concatenate(arrays, dtype=float).round(3).tolist()


def _recorded_name(given: Any) -> str | None:
    if not isinstance(given, str | os.PathLike):
        return None
    return os.path.abspath(given) if os.path.exists(given) else os.fspath(given)


def _size(record: Any) -> int:
    """In residues. A shard's records are all held at once, so deep alignments make for smaller shards."""
    rows = record.matches.size // _CELLS_A_RESIDUE if isinstance(record, MSA) else 0
    return len(record.letters) + _RECORD_OVERHEAD + rows


def of_one_kind(records: Iterator[Any]) -> tuple[Kind, Iterator[Any]]:
    if (first := next(records, None)) is None:
        raise InputError("there are no targets to search")
    kind = kind_of(first, "target")

    def alike() -> Iterator[Any]:
        for record in chain([first], records):
            if type(record) is not type(first) and kind_of(record, "target") != kind:
                raise InputError(f"the targets mix two types, as '{first.id}' and '{record.id}' do; search each apart")
            yield record

    return kind, alike()


def _remote_arrays(parcel: Parcel, kind: Kind, targets: Sequence[Any]) -> Arrays:
    return shard_arrays(kind, targets, encoding_channels(parcel.open(), kind))


def write_targets(
    writer: DatabaseWriter, records: Iterator[Any], layout: Any, metadata: dict[str, Any], threads: int,
    scorer: Scorer | None = None, executor: Executor | None = None,
) -> None:  # fmt: skip
    """With a `scorer` this makes an index, which holds the targets' sides and passes over finished shards."""
    channels = encoding_channels(scorer, layout) if scorer else []
    metadata = metadata | {"probes": {channel.name: probe_of(channel, layout) for channel in channels}}
    stamp, counts, residues, sources = repr(metadata).encode(), [], 0, list[str]()
    size = min(_SHARD_RESIDUES[layout], _ENCODED_SHARD_RESIDUES if channels else np.inf)

    def unfinished() -> Iterator[Sequence[Any]]:
        nonlocal residues
        for portion in portions(records, _size, size):
            counts.append(len(portion))
            residues += sum(len(record.letters) for record in portion)
            source = hashlib.sha256(stamp + pickle.dumps(portion)).hexdigest() if scorer else ""
            if sources or not writer.resumes(source):
                sources.append(source)
                yield portion

    shards: Iterator[Arrays]
    if executor is None or not channels:
        shards = (shard_arrays(layout, portion, channels, threads) for portion in unfinished())
    else:
        shards = map_remotely(executor, _remote_arrays, Parcel(scorer), ((layout, portion) for portion in unfinished()))
    for number, arrays in enumerate(progress(shards, "indexing" if scorer else "reading", "shards")):
        writer.add(arrays, sources[number])
    writer.finish(metadata | {"counts": counts, "residues": residues})


def index(
    targets: Any,
    path: PathLike,
    *,
    scorer: Any = None,
    threads: int | None = None,
    target_type: str | None = None,
    executor: Executor | None = None,
) -> None:
    """Encode sequences, alignments, HMMs or structures once, into a file that `search` takes as its targets.

    The database records its scorer, which searches use unless they are given another. After an interruption the
    same call carries on from the last finished shard. An `executor` encodes shards in other processes.
    """
    if is_compressed_name(path):
        raise SettingError(f"{path}: a database cannot be compressed; choose another name")
    refuse_overwriting(path, [targets, scorer])
    count, (kind, records) = thread_count(threads), of_one_kind(records_of(targets, "target", target_type))
    scorer = default_scorer(kind) if scorer is None else scorer
    metadata: dict[str, Any] = {"kind": kind, "scorer": _recorded_name(scorer)}
    if type(scorer) is HMMScorer and (provider := _recorded_name(scorer.provider)):
        metadata["settings"] = {field.name: getattr(scorer, field.name) for field in fields(scorer)} | {
            "provider": provider
        }
    with resumable_writer(path) as writer, torch_threads(threads):
        write_targets(writer, records, kind, metadata, count, load_scorer(scorer), executor)
