"""HH-suite's databases: pairs of .ffindex and .ffdata files."""

import os
import re
from typing import NamedTuple

from bio_ctxscore.alphabet import MAX_LENGTH
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.files import PathLike, open_text

_PARTS = ("a3m", "hhm")  # A later part's entry is preferred.
_FIRST_SEQUENCE = re.compile(r"^>(?!ss_|sa_).*\n([^>#]*)[>#]", re.MULTILINE)
_OPENING_BYTES = 8192


def database_prefix(path: PathLike) -> str | None:
    """Return the database's name as hhsearch takes it, given that name, one of its files, or its folder."""
    prefixes = {re.sub(r"_(a3m|hhm|cs219)\.ff(index|data)$", "", os.fspath(path))}
    if os.path.isdir(path) and not os.path.exists(f"{os.fspath(path)}_a3m.ffindex"):
        names = (name for name in os.listdir(path) if name.endswith(("_a3m.ffindex", "_hhm.ffindex")))
        prefixes = {os.path.join(path, name[: -len("_a3m.ffindex")]) for name in names}
    elif os.path.isfile(path) and os.fspath(path) in prefixes:
        return None
    found = [prefix for prefix in prefixes if any(os.path.exists(f"{prefix}_{part}.ffindex") for part in _PARTS)]
    if len(found) > 1:
        raise InputError(f"{path}: the folder holds several databases; name one, such as {min(found)}")
    return found[0] if found else None


class Entry(NamedTuple):
    """Where an entry lies. `part` is 'hhm' or 'a3m'."""

    name: str
    part: str
    start: int
    length: int


def list_entries(prefix: str) -> list[Entry]:
    entries = {}
    for part in _PARTS:
        if not os.path.exists(index := f"{prefix}_{part}.ffindex"):
            continue
        size = os.path.getsize(f"{prefix}_{part}.ffdata")
        with open_text(index) as lines:
            for line in filter(str.strip, lines):
                fields = re.fullmatch(r"([^\t]+)\t(\d{1,18})\t(\d{1,18})\s*", line)
                if not fields or int(fields[2]) + int(fields[3]) > size:
                    raise InputError(f"{index}: the database is truncated or damaged at {line[:30]!r}; fetch it again")
                name = re.sub(r"\.(a3m|hhm)$", "", fields[1])
                entries[name] = Entry(name, part, int(fields[2]), int(fields[3]))
    return list(entries.values())


def read_entry(prefix: str, entry: Entry, most: int | None = None) -> str:
    """Return the entry's text, or its first `most` bytes."""
    with open(f"{prefix}_{entry.part}.ffdata", "rb") as file:
        file.seek(entry.start)
        return file.read(min(entry.length, most or entry.length)).rstrip(b"\0").decode("utf-8", "replace")


def first_sequence(prefix: str, entry: Entry) -> str:
    """Return an entry's consensus, or its master sequence if it has none, reading little more than that."""
    found = _FIRST_SEQUENCE.search(read_entry(prefix, entry, _OPENING_BYTES))
    found = found or _FIRST_SEQUENCE.search(f"{read_entry(prefix, entry)}\n>")
    return re.sub("[^A-Z]", "", found[1].upper() if found else "")[:MAX_LENGTH] or "X"
