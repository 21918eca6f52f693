"""Sources of many entries, in which a bad one costs only itself."""

import warnings
from collections.abc import Callable, Iterable, Iterator

from bio_ctxscore.errors import EmptyRecordError, InputError, InputWarning, SkipCountWarning


def warn_skipped(cause: object) -> None:
    warnings.warn(f"skipped {cause}", InputWarning, stacklevel=3)


def warn_of_count(place: object, skipped: int, total: int, unit: str) -> None:
    if skipped:
        warnings.warn(f"{place}: skipped {skipped:,} of {total:,} {unit}", SkipCountWarning, stacklevel=3)


def read_each[Source, Result](
    entries: Iterable[Source], read: Callable[[Source], Iterable[Result]], place: object, unit: str
) -> Iterator[Result]:
    """Yield what `read` makes of each entry. One that raises `InputError` is skipped with a warning.

    It is an error if no entry is good, or if most are bad. Empty records do not count as bad.
    `unit` is the plural that the closing count uses.
    """
    good = bad = skipped = 0
    first, held = "", list[str]()  # Warnings wait for as long as an error is in prospect.
    for entry in entries:
        try:
            yield from read(entry)
            good += 1
        except InputError as error:
            held.append(str(error))
            skipped += 1
            if not isinstance(error, EmptyRecordError):
                bad, first = bad + 1, first or str(error)
        if held and good >= max(bad, 1):
            for cause in held:
                warn_skipped(cause)
            held.clear()
    if held:
        share = f" ({skipped:,} of the {good + skipped:,} {unit} cannot be used)" if good + skipped > 1 else ""
        raise InputError(f"{first or held[0]}{share}")
    warn_of_count(place, skipped, good + skipped, unit)


def closed_entries(lines: Iterable[str], place: object) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of the first line, and the lines, of each entry that '//' closes."""
    first, entry, closed = 1, list[str](), False
    for number, line in enumerate(lines, 1):
        if not line.lstrip().startswith("//"):
            entry.append(line)
            continue
        yield first, [*entry, "//\n"]
        # Concatenating a file that lacks its last newline puts the next entry on this line.
        first, entry, closed = number, [line.lstrip().lstrip("/")], True
    if any(line.strip("\0 \t\n") and not line.startswith("# ") for line in entry):
        cause = "truncated" if closed else "truncated, or of another type"
        raise InputError(
            f"{place}: no '//' closes its last entry, so the file is {cause}; check that it is not cut short"
        )
    if not closed:
        raise InputError(f"{place}: the file is empty")
