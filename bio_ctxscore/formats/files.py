"""Opening inputs and writing outputs atomically."""

import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from bio_ctxscore.errors import InputError

PathLike = str | os.PathLike[str]
_COMPRESSED = {".gz", ".bz2", ".xz", ".zst"}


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


def files_in(path: PathLike) -> list[PathLike]:
    """Return a folder's visible files in name order, or else the path itself."""
    if not os.path.isdir(path):
        return [path]
    files: list[PathLike] = [p for p in sorted(Path(path).iterdir()) if p.is_file() and not p.name.startswith(".")]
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
def open_text(path: PathLike) -> Iterator[IO[str]]:
    """Open a file, a pipe or '-', compressed or not, as UTF-8 with any line ending."""
    with (
        open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as raw,
        xopen(raw, "rb", threads=0) as data,
    ):
        yield io.TextIOWrapper(io.BufferedReader(_Checked(data, path), 1 << 16), "utf-8-sig", "replace")


@contextmanager
def write_atomically(path: PathLike, mode: str = "w") -> Iterator[IO[Any]]:
    """Yield a file that replaces `path` only if the block ends without an error. A .gz name compresses."""
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": "\n"}
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or device cannot be replaced.
        with open(path, mode, **text) as file:
            yield file
        return
    final = Path(os.path.realpath(path))
    draft = final.with_name(f".{secrets.token_hex(6)}{final.suffix.lower()}")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with xopen(draft, mode, threads=0, **text) as file:  # type: ignore[call-overload]
            yield file
        if final.exists():
            shutil.copymode(final, draft)
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)
