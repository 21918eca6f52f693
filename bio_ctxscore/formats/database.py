"""A database file: shards of named arrays, then a JSON table of contents, its length and a closing mark.

Version 2 starts each array on a multiple of 64 bytes, so that it can be used where it is mapped. Version 3 holds
each channel's sides under its name, and models without pseudocounts.
"""

import json
import math
import mmap
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock, Timeout
from zlib_ng import zlib_ng

from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.files import PathLike

FORMAT_VERSION = 3
MAGIC = b"CTXSCORE-DATABASE\n"
Arrays = Mapping[str, Any]
Contents = dict[str, Any]  # Of one shard: each array's type, shape, position and checksum.
_ALIGNMENT = 64
_TRAILER = 8 + len(MAGIC)


def _damaged(place: str) -> InputError:
    return InputError(f"{place}: the database is truncated or damaged; run 'ctxscore index' again")


class StoredShard(Mapping[str, Any]):
    """Maps each array when it is first asked for.

    `checked` says, by position, which arrays or which of their parts were seen to fit their checksums.
    """

    def __init__(self, file: IO[bytes], place: str, contents: Contents, checked: dict[Any, Any]) -> None:
        self.file, self.place, self.contents, self.checked = file, place, contents, checked
        self._mapped: dict[str, Any] = {}

    def _map(self, kind: str, shape: list[int], position: int, _checksum: int) -> Any:
        size, skipped = math.prod(shape) * np.dtype(kind).itemsize, position % mmap.ALLOCATIONGRANULARITY
        if not size:
            return np.zeros(shape, kind)
        # A private mapping is writable, which spares the kernels a second compilation for read-only arrays.
        mapped = mmap.mmap(self.file.fileno(), skipped + size, access=mmap.ACCESS_COPY, offset=position - skipped)
        return np.require(np.frombuffer(mapped, kind, offset=skipped).reshape(shape), requirements="A")

    def _unchecked(self, name: str) -> Any:
        if name not in self._mapped:
            try:
                self._mapped[name] = self._map(*self.contents[name])
            except (ValueError, TypeError, OverflowError) as error:
                raise _damaged(self.place) from error
        return self._mapped[name]

    def __getitem__(self, name: str) -> Any:
        array, (*_, position, checksum) = self._unchecked(name), self.contents[name]
        if position not in self.checked and zlib_ng.crc32(array) != checksum:
            raise _damaged(self.place)
        self.checked[position] = True
        return array

    def with_checked_parts(self, name: str, offsets: Any, members: Any) -> Any:
        array, checksums = self._unchecked(name), self[f"{name}_checksums"]
        seen = self.checked.setdefault((self.contents[name][2], "parts"), np.zeros(len(checksums), bool))
        new = members[~seen[members]]
        parts = map(slice, offsets[new].tolist(), offsets[new + 1].tolist(), strict=True)
        if [zlib_ng.crc32(array[part]) for part in parts] != checksums[new].tolist():
            raise _damaged(self.place)
        seen[new] = True
        return array

    def __contains__(self, name: object) -> bool:
        return name in self.contents

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents)

    def __len__(self) -> int:
        return len(self.contents)


def in_parts(name: str, rows: Any, offsets: Any) -> dict[str, Any]:
    """Return `rows` with a checksum for each part between `offsets`, so that a few can be read without the rest."""
    checksums = [zlib_ng.crc32(rows[start:stop]) for start, stop in pairwise(offsets.tolist())]
    return {name: rows, f"{name}_checksums": np.array(checksums, np.uint32)}


def checked_parts(shard: Arrays, name: str, offsets: Any, members: Any) -> Any:
    """Return all of an array that is `in_parts`. Only the parts `members` are sure to be undamaged."""
    return shard.with_checked_parts(name, offsets, members) if isinstance(shard, StoredShard) else shard[name]


class DatabaseReader:
    """Gives one shard at a time, to any thread."""

    def __init__(self, file: IO[bytes], place: str) -> None:
        self.file, self.place, self._checked = file, place, dict[Any, Any]()
        try:
            end = file.seek(0, os.SEEK_END) - _TRAILER
            file.seek(max(end, 0))
            size, mark = int.from_bytes(file.read(8), "little"), file.read()
            if mark != MAGIC or size > end:
                raise _damaged(place)
            file.seek(end - size)
            footer = json.loads(file.read(size))
            if footer["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{place}: format version {footer['format_version']} is newer than ours; upgrade bio_ctxscore"
                )
            self.metadata = footer["metadata" if footer["format_version"] > 2 else "facts"]
            self.contents = footer["shards"]
            if footer["format_version"] > 1 and footer["checksum"] != _checksum(self.metadata, self.contents):
                raise _damaged(place)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise _damaged(place) from error

    def __len__(self) -> int:
        return len(self.contents)

    def __getitem__(self, number: int) -> StoredShard:
        return StoredShard(self.file, self.place, self.contents[number], self._checked)


def _checksum(metadata: Any, contents: Any) -> int:
    return zlib_ng.crc32(json.dumps([metadata, contents]).encode())


class DatabaseWriter:
    """Adds shards to `file`. With a `journal`, it takes up the shards that an earlier writer finished."""

    def __init__(self, file: IO[bytes], journal: IO[bytes] | None = None) -> None:
        self.file, self.journal, self.contents, self.end = file, journal, list[Contents](), len(MAGIC)
        self._earlier = journal.readlines() if journal else []
        file.write(MAGIC)

    def resumes(self, source: str) -> Arrays | None:
        """Return the next shard if it is there already, whole, and was made from `source`."""
        if len(self.contents) < len(self._earlier):
            try:
                recorded, contents, end = json.loads(line := self._earlier[len(self.contents)])
                if recorded == source and line.endswith(b"\n"):
                    shard = dict(StoredShard(self.file, "", contents, {}))
                    self.contents.append(contents)
                    self.end = end
                    return shard
            except ValueError:
                pass  # Cut short by the interruption, so it is made again.
        del self._earlier[len(self.contents) :]
        return None

    def add(self, shard: Arrays, source: str = "") -> None:
        """Append a shard. `source` identifies what it was made from."""
        contents = {}
        for name, array in shard.items():
            data, position = (
                np.ascontiguousarray(array).reshape(-1).view(np.uint8).data,
                self.end + -self.end % _ALIGNMENT,
            )
            self.file.seek(position)
            self.end = position + self.file.write(data)
            contents[name] = array.dtype.str, array.shape, position, zlib_ng.crc32(data)
        self.file.flush()
        if self.journal:
            self._earlier[len(self.contents) :] = [f"{json.dumps([source, contents, self.end])}\n".encode()]
            self.journal.seek(sum(map(len, self._earlier[:-1])))
            self.journal.write(self._earlier[-1])
            self.journal.truncate()
            self.journal.flush()
        self.contents.append(contents)

    def finish(self, metadata: dict[str, Any]) -> None:
        footer = {"format_version": FORMAT_VERSION, "metadata": metadata, "shards": self.contents}
        text = json.dumps(footer | {"checksum": _checksum(metadata, self.contents)}).encode()
        self.file.seek(self.end)
        self.file.write(text + len(text).to_bytes(8, "little") + MAGIC)
        self.file.truncate()
        self.file.flush()


@contextmanager
def resumable_writer(path: PathLike) -> Iterator[DatabaseWriter]:
    """Write in the folder `path`.partial, and move the result to `path` if the block ends without an error.

    After an error the folder stays, if it holds a finished shard.
    """
    final = Path(os.path.realpath(path))
    if final.exists() and not final.is_file():
        raise SettingError(f"{path}: a database is one plain file; choose another name")
    folder = final.with_name(f"{final.name}.partial")
    draft, journal, lock = folder / "shards", folder / "journal", folder / "lock"
    try:
        folder.mkdir(exist_ok=True)
        with FileLock(lock, timeout=0), ExitStack() as stack:
            for each in draft, journal:
                each.touch()
            writer = DatabaseWriter(*(stack.enter_context(open(each, "r+b")) for each in (draft, journal)))
            yield writer
            os.fsync(writer.file.fileno())
            stack.close()
            if final.exists():
                shutil.copymode(final, draft)
            draft.replace(final)
            journal.write_bytes(b"")
    except Timeout:
        journal = lock.with_name("in use")  # Another process's work is left alone.
        raise SettingError(f"{path}: another process is making this database; wait for it") from None
    except OSError as error:
        if error.filename is None or Path(error.filename) == folder:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        if journal.is_file() and not journal.stat().st_size:
            for each in draft, journal, lock:
                each.unlink(missing_ok=True)
            if not any(folder.iterdir()):
                folder.rmdir()


def is_database(path: Any) -> bool:
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC
