"""The targets of a search: an index, or a plain file or HH-suite database that is encoded on demand."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, Self

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.errors import InputWarning, SettingError
from bio_ctxscore.formats.database import DatabaseReader, DatabaseWriter, is_database
from bio_ctxscore.formats.ffindex import database_prefix, list_entries
from bio_ctxscore.homology.indexing import encoding_channels, of_one_kind, probe_of, write_targets
from bio_ctxscore.homology.records import sketches
from bio_ctxscore.homology.shards import Shard, Store
from bio_ctxscore.homology.sources import records_of
from bio_ctxscore.scoring.five_state import HMMScorer
from bio_ctxscore.scoring.scorers import WithGaps, default_scorer, load_scorer
from bio_ctxscore.scoring.sides import Kind, Scorer

_MOST_READ_WHOLE = 5000  # Entries of an HH-suite database, by default.
# Machines round differently, which moves a number a little, or a quantised one by some steps.
_PROBE_TOLERANCE, _PROBE_STEPS = 0.02, 3


def _recorded_scorer(reader: DatabaseReader) -> Any:
    metadata = reader.metadata
    recorded = metadata.get("scorer", default_scorer(metadata["kind"]))
    if settings := metadata.get("settings"):
        recorded = HMMScorer(**settings) if settings["provider"] else None
        if "probes" not in metadata and recorded == HMMScorer(settings["provider"], alignments=1):
            recorded = settings["provider"]  # Up to version 2, every database of models had settings.
    if recorded is None:
        raise SettingError(f"{reader.place}: this database was made with a provider object; give it as the scorer")
    return recorded


def _agree(own: Floats, theirs: Floats) -> bool:
    if own.shape != theirs.shape:
        return False
    are_whole = (own % 1 == 0) & (theirs % 1 == 0) & (np.abs(own).max() > 10 * _PROBE_STEPS)
    return bool((np.abs(own - theirs) <= np.where(are_whole, _PROBE_STEPS, _PROBE_TOLERANCE)).all())


def _stored_channels(reader: DatabaseReader, scorer: Scorer, is_recorded: bool) -> list[str]:
    """Name the channels whose sides the index holds as this scorer would encode them."""
    kind, stored = reader.metadata["kind"], []
    for channel in (channels := encoding_channels(scorer, kind)):
        theirs = reader.metadata.get("probes", {}).get(channel.name)
        if theirs and _agree(np.array(probe_of(channel, kind)), np.array(theirs)):
            stored.append(channel.name)
    if is_recorded and len(stored) < len(channels):
        message = "the scorer has changed since this database was made; it will be faster if you index it again"
        warnings.warn(f"{reader.place}: {message}", InputWarning, stacklevel=4)
    return stored


@contextmanager
def _temporary_file() -> Iterator[IO[bytes]]:
    """Yield a file that stays open unless the block fails."""
    with ExitStack() as stack:
        try:
            yield stack.enter_context(TemporaryFile())
        except OSError as error:
            raise OSError(error.errno, error.strerror, error.filename or gettempdir()) from error
        stack.pop_all()


def _is_open(scorer: Any) -> bool:
    """Whether the targets are to choose the scorer."""
    return scorer is None or (type(scorer) is WithGaps and scorer.scorer is None)


def _settled(scorer: Any, default: Any) -> Scorer:
    if not _is_open(scorer):
        return load_scorer(scorer)
    return load_scorer(default) if scorer is None else replace(scorer, scorer=load_scorer(default))


class Targets:
    """Can be read a shard at a time, as often as needed. `path` is None for a temporary file."""

    def __init__(self, reader: DatabaseReader, scorer: Scorer, store: Store, path: str | None = None) -> None:
        self.reader, self.scorer, self.store, self.path = reader, scorer, store, path
        *self.firsts, self.count = accumulate(reader.metadata["counts"], initial=0)
        self.kind: Kind = reader.metadata["kind"]
        self.residues = reader.metadata["residues"]
        self._last: tuple[int, Any] = -1, None

    @classmethod
    def of(cls, targets: Any, given_type: str | None, scorer: Any, prefilter: bool | None, threads: int) -> Self:
        if is_database(targets):
            with ExitStack() as reading:
                reader = DatabaseReader(reading.enter_context(open(targets, "rb")), str(targets))
                loaded = _settled(scorer, _is_open(scorer) and _recorded_scorer(reader))
                store = Store(reader.metadata["kind"], _stored_channels(reader, loaded, _is_open(scorer)))
                reading.pop_all()
            return cls(reader, loaded, store, os.path.abspath(targets))
        prefix = database_prefix(targets) if isinstance(targets, str | os.PathLike) else None
        with warnings.catch_warnings(action="ignore"):  # Reading the entries warns too.
            count = len(list_entries(prefix)) if prefix else 0
        kind: Kind = "model"
        if prefix and (count > _MOST_READ_WHOLE if prefilter is None else prefilter):
            layout, records = "sketch", sketches(os.path.abspath(prefix), list_entries(prefix))
        else:
            kind, records = of_one_kind(records_of(targets, "target", given_type))
            layout = kind
        loaded = _settled(scorer, default_scorer(kind))
        encoding_channels(loaded, kind)  # A scorer that does not suit the targets fails before they are read.
        with _temporary_file() as file:
            write_targets(DatabaseWriter(file), records, layout, {"kind": kind}, threads)
        return cls(DatabaseReader(file, "the temporary database"), loaded, Store(layout))

    def shard(self, number: int) -> Shard:
        held, shard = self._last
        if held != number:
            shard = Shard(self.reader[number], self.firsts[number], self.store)
            self._last = number, shard
        return shard

    def portable_shard(self, number: int) -> Any:
        """What a worker needs to open a shard: where it lies in an index, or else its arrays."""
        if self.path is None:
            return {name: np.array(array) for name, array in self.reader[number].items()}
        return self.path, self.reader.contents[number]

    def close(self) -> None:
        self.store.close()
        self.reader.file.close()
