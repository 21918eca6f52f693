"""HH-suite's databases: pairs of .ffindex and .ffdata files."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack

from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.files import PathLike, open_text

_PARTS = ("a3m", "hhm")  # A later part's entry is preferred.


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


def read_entries(prefix: str) -> Iterator[tuple[str, str, str]]:
    """Yield each entry's name, its format ('hhm' or 'a3m') and its text, reading one at a time."""
    entries, files = {}, {}
    with ExitStack() as stack:
        for part in _PARTS:
            if not os.path.exists(index := f"{prefix}_{part}.ffindex"):
                continue
            files[part] = stack.enter_context(open(f"{prefix}_{part}.ffdata", "rb"))
            size = files[part].seek(0, os.SEEK_END)
            with open_text(index) as lines:
                for line in filter(str.strip, lines):
                    fields = re.fullmatch(r"([^\t]+)\t(\d+)\t(\d+)\s*", line)
                    if not fields or int(fields[2]) + int(fields[3]) > size:
                        raise InputError(
                            f"{index}: the database is truncated or damaged at {line[:30]!r}; fetch it again"
                        )
                    entries[re.sub(r"\.(a3m|hhm)$", "", fields[1])] = part, int(fields[2]), int(fields[3])
        for name, (part, start, length) in entries.items():
            files[part].seek(start)
            yield name, part, files[part].read(length).rstrip(b"\0").decode("utf-8", "replace")
