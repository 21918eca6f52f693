"""A database file: shards of named arrays, then a JSON table of contents, its length and a closing mark."""

import json
import math
import os
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from bio_ctxscore.errors import InputError

FORMAT_VERSION = 1
MAGIC = b"CTXSCORE-DATABASE\n"
Arrays = Mapping[str, Any]


def write_database(file: IO[bytes], shards: Iterable[Arrays], facts: dict[str, Any]) -> None:
    """`facts` is read after the last shard, so the shards' source may still add to it."""
    position, contents = file.write(MAGIC), []
    for shard in shards:
        entry = {}
        for name, array in shard.items():
            entry[name] = array.dtype.str, array.shape, position, zlib.crc32(data := array.tobytes())
            position += file.write(data)
        contents.append(entry)
    footer = json.dumps({"format_version": FORMAT_VERSION, "facts": facts, "shards": contents}).encode()
    file.write(footer + len(footer).to_bytes(8, "little") + MAGIC)


class DatabaseReader:
    """Reads one shard at a time, from any thread."""

    def __init__(self, file: IO[bytes], place: str) -> None:
        self.file, self.place, self._lock = file, place, threading.Lock()
        self._end = file.seek(0, 2) - len(MAGIC) - 8
        try:
            trailer = self._read(self._end, len(MAGIC) + 8)
            if trailer[8:] != MAGIC:
                raise self._damaged()
            size = int.from_bytes(trailer[:8], "little")
            footer = json.loads(self._read(self._end - size, size))
            version, self.facts, self._shards = footer["format_version"], footer["facts"], footer["shards"]
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged() from error
        if version > FORMAT_VERSION:
            raise InputError(f"{place}: format version {version} is newer than ours; upgrade bio_ctxscore")

    def _damaged(self) -> InputError:
        return InputError(f"{self.place}: the database is truncated or damaged; run 'ctxscore index' again")

    def _read(self, position: int, size: int) -> bytearray:
        if not 0 <= position <= position + size <= self._end + len(MAGIC) + 8:
            raise self._damaged()
        data = bytearray(size)
        with self._lock:
            self.file.seek(position)
            if self.file.readinto(data) != size:  # type: ignore[attr-defined]
                raise self._damaged()
        return data

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, number: int) -> Arrays:
        return _Shard(self._shards[number], self._array)

    def _array(self, kind: str, shape: list[int], position: int, checksum: int) -> Any:
        data = self._read(position, math.prod(shape) * np.dtype(kind).itemsize)
        if zlib.crc32(data) != checksum:
            raise self._damaged()
        return np.frombuffer(data, kind).reshape(shape)


class _Shard(Mapping[str, Any]):
    """Reads each array when it is first asked for."""

    def __init__(self, entries: dict[str, Any], read: Callable[..., Any]) -> None:
        self.entries, self.read, self.loaded = entries, read, dict[str, Any]()

    def __getitem__(self, name: str) -> Any:
        if name not in self.loaded:
            self.loaded[name] = self.read(*self.entries[name])
        return self.loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


def is_database(path: Any) -> bool:
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC
