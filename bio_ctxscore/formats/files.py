"""Opening inputs and writing outputs atomically."""

import errno
import io
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from bio_ctxscore.errors import InputError, SettingError

PathLike = str | os.PathLike[str]
_COMPRESSED = {".gz", ".bz2", ".xz", ".zst"}
# What HH-suite and hmmpress add to the name of a database that is several files.
FFINDEX_ENDING = re.compile(r"_(a3m|ca3m|hhm|cs219|sequence|header)\.ff(index|data)$")
PRESSED_ENDING = re.compile(r"\.h3[mifp]$")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_compressed_name(path: PathLike) -> bool:
    return Path(path).suffix.lower() in _COMPRESSED


def _without_compression(path: PathLike) -> Path:
    return Path(path).with_suffix("") if is_compressed_name(path) else Path(path)


def suffix_of(path: PathLike) -> str:
    """Return '.a3m' for 'x.A3M.gz'."""
    return _without_compression(path).suffix.lower()


def stem_of(path: PathLike) -> str:
    """Return a one-word name for a file's only entry."""
    return "stdin" if os.fspath(path) == "-" else "_".join(_without_compression(path).stem.split())


def _files_below(folder: Path, seen: set[str]) -> Iterator[Path]:
    if (real := os.path.realpath(folder)) not in seen:  # A link may lead back up.
        seen.add(real)
        for path in sorted(folder.iterdir()):
            if path.name.startswith("."):
                continue
            if path.is_dir():
                yield from _files_below(path, seen)
            elif path.is_file() or not path.exists():  # A broken link is for its reader to report.
                yield path


def files_in(path: PathLike) -> list[PathLike]:
    """Return the visible files of a folder and its subfolders in name order, or else the path itself."""
    if not os.path.isdir(path):
        return [path]
    files: list[PathLike] = list(_files_below(Path(path), set()))
    if not files:
        raise InputError(f"{path}: the folder holds no files")
    return files


class _Checked(io.RawIOBase):
    """Reports a failure to read as damage. Each decompression back end has error classes of its own."""

    def __init__(self, source: Any, place: PathLike) -> None:
        self.source, self.place = source, place

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self.source.readinto(buffer)
        except Exception as error:
            raise InputError(f"{self.place}: the file is truncated or damaged ({error}); fetch it again") from error


@contextmanager
def open_binary(path: PathLike) -> Iterator[io.BufferedReader]:
    """Open a file, a pipe or '-', compressed or not."""
    with (
        open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as raw,
        xopen(raw, "rb", threads=0) as data,
    ):
        yield io.BufferedReader(_Checked(data, path), 1 << 16)


def as_text(data: IO[bytes]) -> IO[str]:
    """Decode as UTF-8 with any line ending."""
    return io.TextIOWrapper(data, "utf-8-sig", "replace")


@contextmanager
def open_text(path: PathLike) -> Iterator[IO[str]]:
    with open_binary(path) as data:
        yield as_text(data)


def _database_name(path: PathLike) -> str:
    return os.path.realpath(PRESSED_ENDING.sub("", FFINDEX_ENDING.sub("", os.fspath(path))))


def paths_among(inputs: Iterable[Any]) -> tuple[str, ...]:
    """Return as absolute paths those of files, folders and databases, '-', and the `Path`s within lists.

    Anything else, such as None or a sequence object, is passed over.
    """
    paths: list[PathLike] = []
    for each in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        if isinstance(each, str | os.PathLike):
            paths.append(each)
        elif isinstance(each, list | tuple | set):
            paths += (member for member in each if isinstance(member, os.PathLike))
    return tuple("-" if path == "-" else os.path.join(os.getcwd(), path) for path in paths if path)


class InputGuard:
    """Knows the files that a run reads, whatever names and links lead to them."""

    def __init__(self, inputs: Iterable[Any]) -> None:
        self._paths = paths_among(inputs)

    @cached_property
    def _inodes(self) -> set[tuple[int, int]]:
        inodes = set()
        for path in self._paths:
            for file in _files_below(Path(path), set()) if os.path.isdir(path) else [path]:
                with suppress(OSError, ValueError):
                    status = os.stat(sys.stdin.fileno() if file == "-" else file)
                    inodes.add((status.st_dev, status.st_ino))
        return inodes

    def check(self, output: PathLike | None) -> None:
        if output is None or not os.path.isfile(output):
            return
        status, real = os.stat(output), os.path.realpath(output)
        is_part = (database := _database_name(real)) != real and database in map(_database_name, self._paths)
        if is_part or (status.st_dev, status.st_ino) in self._inodes:
            raise SettingError(f"{output}: this is an input too; write to another file")


def refuse_overwriting(path: PathLike | None, inputs: Iterable[Any]) -> None:
    """Raise if writing `path` would replace one of `inputs`, be that named directly, by a link or by its folder."""
    InputGuard(inputs).check(path)


@contextmanager
def naming_full_disk(place: PathLike) -> Iterator[None]:
    """A failed write does not say which file it was to."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM and error.filename is None:
            error.filename = os.fspath(place)
        raise


@contextmanager
def write_atomically(path: PathLike, mode: str = "w", inputs: Iterable[Any] = ()) -> Iterator[IO[Any]]:
    """Yield a file that replaces `path` only if the block ends without an error, and never one of `inputs`.

    A .gz name compresses.
    """
    refuse_overwriting(path, inputs)
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": "\n"}
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or device cannot be replaced.
        with naming_full_disk(path), open(path, mode, **text) as file:
            yield file
        return
    final = Path(os.path.realpath(path))
    draft = final.with_name(f".{secrets.token_hex(6)}{Path(path).suffix.lower()}")
    try:
        try:
            draft.touch(exist_ok=False)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        with naming_full_disk(path), xopen(draft, mode, threads=0, **text) as file:  # type: ignore[call-overload]
            yield file
        if final.exists():
            shutil.copymode(final, draft)
        draft.replace(final)
    finally:
        with suppress(OSError):
            draft.unlink()
