"""HH-suite's databases: pairs of .ffindex and .ffdata files."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import IO, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import MAX_LENGTH, Integers
from bio_ctxscore.errors import InputError, InputWarning
from bio_ctxscore.formats.ca3m import expand_ca3m, split_ca3m
from bio_ctxscore.formats.files import FFINDEX_ENDING, PathLike, open_text

_PARTS = ("ca3m", "a3m", "hhm")  # A later part's entry is preferred.
_INDEX_LINE = re.compile(r"([^\t]+)\t(\d{1,18})\t(\d{1,18})\s*")
_FIRST_SEQUENCE = re.compile(r"^>(?!ss_|sa_|aa_dssp|aa_pred).*\n([^>#]*)[>#]", re.MULTILINE)
_OPENING_BYTES = 8192


def _is_prefix(prefix: str) -> bool:
    return any(os.path.exists(f"{prefix}_{part}.ffindex") for part in _PARTS)


def database_prefix(path: PathLike) -> str | None:
    """Return the database's name as hhsearch takes it, given that name, one of its files, or its folder."""
    name = os.fspath(path)
    prefixes = {FFINDEX_ENDING.sub("", name)}
    if os.path.isdir(name) and not _is_prefix(name):
        files = filter(FFINDEX_ENDING.search, os.listdir(name))
        prefixes = {os.path.join(name, FFINDEX_ENDING.sub("", file)) for file in files}
    elif os.path.isfile(name) and name in prefixes:
        return None
    found = list(filter(_is_prefix, prefixes))
    if len(found) > 1:
        raise InputError(f"{path}: the folder holds several databases; name one, such as {min(found)}")
    return found[0] if found else None


class Entry(NamedTuple):
    """Where an entry lies. `part` is 'hhm', 'a3m' or 'ca3m'."""

    name: str
    part: str
    start: int
    length: int


def _index(prefix: str, part: str) -> Iterator[Entry]:
    """Yield a part's entries, if the database has it. Their names lack the endings in which the parts differ."""
    if not os.path.exists(index := f"{prefix}_{part}.ffindex"):
        return
    size = np.inf if part == "cs219" else os.path.getsize(f"{prefix}_{part}.ffdata")  # Its data is never read.
    with open_text(index) as lines:
        for line in filter(str.strip, lines):
            fields = _INDEX_LINE.fullmatch(line)
            if not fields or int(fields[2]) + int(fields[3]) > size:
                raise InputError(f"{index}: the database is truncated or damaged at {line[:30]!r}; fetch it again")
            yield Entry(re.sub(r"(\.(c?a3m|hhm|cs219))+$", "", fields[1]), part, int(fields[2]), int(fields[3]))


def _warn_of(names: set[str], prefix: str, cause: str) -> None:
    if names:
        warnings.warn(f"{prefix}: skipped {len(names):,} entries, such as '{min(names)}', {cause}", InputWarning, 3)


def list_entries(prefix: str) -> list[Entry]:
    """Return the entries that hhsearch searches: those that _cs219 lists, each as a model if there is one.

    Without a _cs219 that names any of them, return those of every part.
    """
    entries = {}
    for part in _PARTS:
        seen = Counter[str]()  # ffindex cuts long names short, so they may recur.
        for entry in _index(prefix, part):
            entries[entry.name, seen[entry.name]] = entry
            seen[entry.name] += 1
    if not entries:
        raise InputError(f"{prefix}: the database has no entries")
    stored, listed = {name for name, _ in entries}, {entry.name for entry in _index(prefix, "cs219")}
    if stored.isdisjoint(listed):
        return list(entries.values())
    _warn_of(listed - stored, prefix, "that _cs219 lists but that have no alignment or model")
    _warn_of(stored - listed, prefix, "that _cs219 does not list, as hhsearch does")
    return [entry for entry in entries.values() if entry.name in listed]


@lru_cache(maxsize=4)
def _spans(prefix: str, part: str, version: tuple[int, int]) -> Integers:
    """Return the start and length (entries, 2) of each entry. `version` tells a rebuilt index from a cached one."""
    return np.fromiter((entry[2:] for entry in _index(prefix, part)), (np.int64, 2))


def _read(file: IO[bytes], start: int, length: int) -> bytes:
    file.seek(start)
    return file.read(length)


def _expanded(prefix: str, data: bytes, place: str) -> bytes:
    with ExitStack() as stack:
        parts = {}
        for part in "sequence", "header":
            if part == "sequence" or os.path.exists(f"{prefix}_{part}.ffindex"):
                status = os.stat(f"{prefix}_{part}.ffindex")
                file = stack.enter_context(open(f"{prefix}_{part}.ffdata", "rb", buffering=0))
                parts[part] = file, _spans(prefix, part, (status.st_mtime_ns, status.st_size))

        def look_up(number: int) -> tuple[bytes, bytes]:
            texts = {part: _read(file, *spans[number]).rstrip(b"\0\n") for part, (file, spans) in parts.items()}
            return texts.get("header", b"row_%d" % number).lstrip(b">"), b"".join(texts["sequence"].split())

        return expand_ca3m(data, look_up, place)


def entry_place(prefix: str, entry: Entry) -> str:
    return f"{prefix}, entry '{entry.name}'"


def read_entry(prefix: str, entry: Entry, most: int | None = None) -> str:
    """Return the entry's text, or that of its first `most` bytes. A compressed alignment comes as A3M."""
    with open(f"{prefix}_{entry.part}.ffdata", "rb") as file:
        data = _read(file, entry.start, min(entry.length, most or entry.length))
    if entry.part == "ca3m" and not most:
        data = _expanded(prefix, data, entry_place(prefix, entry))
    elif entry.part == "ca3m":
        text, rows = split_ca3m(data)
        data = text + b">" * bool(rows)
    return data.rstrip(b"\0").decode("utf-8-sig", "replace").replace("\r\n", "\n")


def first_sequence(prefix: str, entry: Entry) -> str:
    """Return an entry's consensus, or its master sequence if it has none, reading little more than that."""
    found = _FIRST_SEQUENCE.search(read_entry(prefix, entry, _OPENING_BYTES))
    with suppress(InputError):  # Reading the entry itself reports that.
        found = found or _FIRST_SEQUENCE.search(f"{read_entry(prefix, entry)}\n>")
    return re.sub("[^A-Z]", "", found[1].upper() if found else "")[:MAX_LENGTH] or "X"
