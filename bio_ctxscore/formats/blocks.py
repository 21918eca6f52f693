"""Stockholm and Clustal: alignments written as blocks of 'name residues' lines."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.records import MSA


class _Rows:
    """Pieces of rows. A name that recurs within a block is another row."""

    def __init__(self, place: str) -> None:
        self.place = place
        self.pieces: dict[tuple[str, int], list[str]] = defaultdict(list)
        self.seen: Counter[str] = Counter()

    def add(self, line: str, number: int) -> None:
        words = line.split()
        if len(words) > 2 and words[-1].isdigit():  # Clustal may count residues at the end of a line.
            words.pop()
        if len(words) < 2:
            raise InputError(f"{self.place}, line {number}: expected a name and residues; is the file cut short?")
        self.pieces[words[0], self.seen[words[0]]].append("".join(words[1:]))
        self.seen[words[0]] += 1

    def alignment(self) -> MSA:
        rows = ["".join(pieces) for pieces in self.pieces.values()]
        return MSA.from_rows([name for name, _ in self.pieces], rows, self.place)


def parse_stockholm(lines: Iterable[str], place: str) -> Iterator[MSA]:
    """Yield each alignment. One without an ID line has an empty id."""
    rows, features = _Rows(place), dict[str, str]()
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line:
            rows.seen.clear()
        elif line == "//":
            yield replace(
                rows.alignment(), id="_".join(features.get("ID", "").split()), description=features.get("DE", "")
            )
            rows, features = _Rows(place), {}
        elif line.startswith("#=GF") and len(words := line.split(None, 2)) == 3:
            features.setdefault(words[1], words[2])
        elif not line.lstrip("\ufeff").startswith("#"):
            rows.add(line, number)
    if rows.pieces or features:
        raise InputError(f"{place}: the last alignment has no closing '//'; is the file cut short?")


def parse_clustal(lines: Iterable[str], place: str) -> MSA:
    """Parse the lines after the title."""
    rows = _Rows(place)
    for number, line in enumerate(lines, 2):
        if line.strip(" \t\n*:."):
            rows.add(line, number)
        else:
            rows.seen.clear()
    return rows.alignment()
