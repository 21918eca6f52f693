"""The hits that join a query's alignment, and that alignment."""

import io
import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import GAP, Codes, Integers, encode
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.homology.domains import Domain, Hit
from bio_ctxscore.profiles import as_profile
from bio_ctxscore.scoring.pairwise import aligned_pairs


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: Sequence[Any]) -> None:
        super().__init__(file)
        self._places = {id(each): k for k, each in enumerate(shared)}

    def persistent_id(self, value: Any) -> int | None:
        return self._places.get(id(value))


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: Sequence[Any]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, place: int) -> Any:
        return self._shared[place]


class PackedHits:
    """Hits as compressed bytes. Models and templates stay outside, where the hits of other queries share them."""

    def __init__(self, hits: Sequence[Hit]) -> None:
        self._shared = [hit.target for hit in hits if not isinstance(hit.target, SequenceRecord)]
        data = io.BytesIO()
        (_Packer(data, self._shared) if self._shared else pickle.Pickler(data)).dump(hits)
        self._data = zlib.compress(data.getbuffer(), 1)

    def __iter__(self) -> Iterator[Hit]:
        return iter(_Unpacker(io.BytesIO(zlib.decompress(self._data)), self._shared).load())


def rows_of(record: Any) -> MSA | None:
    """The alignment that a query or a target rests on, if it has one."""
    if isinstance(record, MSA):
        return record
    return None if isinstance(record, SequenceRecord) else as_profile(record).alignment


def _on_query_columns(domain: Domain, rows: MSA) -> tuple[Codes, Integers]:
    """Move rows that are aligned to the domain's target onto the query's columns: matches and insertions."""
    in_target, in_query = aligned_pairs(domain.coordinates.T)
    matches = np.full((len(rows.matches), len(domain.query.letters)), GAP, np.uint8)
    matches[:, in_query] = rows.matches[:, in_target]
    start, stop = domain.target_span
    unpaired = np.setdiff1d(np.arange(start, stop), in_target, assume_unique=True)
    row, which = np.nonzero(rows.matches[:, unpaired] != GAP)
    own = rows.insertions[(rows.insertions[:, 1] > start) & (rows.insertions[:, 1] < stop)]
    # A row's own insertions come before the column that they are filed under.
    loose = np.vstack([own, np.column_stack([row, unpaired[which], rows.matches[row, unpaired[which]]])])
    loose = loose[np.lexsort((loose[:, 1], loose[:, 0]))]
    loose[:, 1] = in_query[np.searchsorted(in_target, loose[:, 1]).clip(max=len(in_query) - 1)]
    return matches, loose


def _as_rows(record: Any, header: str) -> MSA:
    if isinstance(record, MSA):
        return record
    return MSA(record.id, record.description, [header.strip()], encode(record.letters)[None])


def joined(query: Any, hits: Iterable[Hit]) -> MSA:
    """Return a sequence or an alignment with the rows of every domain of these hits, on its own columns."""
    seed = _as_rows(query, f"{query.id} {query.description}")
    headers, matches, insertions = list(seed.headers), [seed.matches], [seed.insertions]
    for domain in (domain for hit in hits for domain in hit.domains):
        start, stop = domain.target_span
        rows = _as_rows(
            rows_of(domain.target) or domain.target,
            f"{domain.target.id}/{start + 1}-{stop} {domain.target.description}",
        )
        moved, loose = _on_query_columns(domain, rows)
        loose[:, 0] += len(headers)
        headers += rows.headers
        matches.append(moved)
        insertions.append(loose)
    return replace(seed, headers=headers, matches=np.vstack(matches), insertions=np.vstack(insertions).astype(np.int32))
