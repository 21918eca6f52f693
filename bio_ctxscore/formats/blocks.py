"""What Stockholm and Clustal share: alignments written as blocks of 'name residues' lines.

Biopython and Easel refuse or fuse rows of one name, which search tools write all the time.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.a3m import row_header, separate_annotations
from bio_ctxscore.formats.records import MSA, renamed, split_header


class Rows:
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

    def end_block(self) -> None:
        self.seen.clear()

    def alignment(self, descriptions: Mapping[str, str], reference: str = "") -> MSA:
        named = (
            (f"{name} {descriptions.get(name, '')}".rstrip(), "".join(own)) for (name, _), own in self.pieces.items()
        )
        headers, rows, annotations = separate_annotations(named, self.place)
        return MSA.from_rows(headers, rows, self.place, annotations, reference)


def easel_name(name: str) -> str:
    """Return a name that HMMER's programs take for neither a comment nor the end of an entry."""
    return renamed(name, re.sub("^(#|//)", "_", name), "HMMER would not read it as a name")


def row_names(headers: Iterable[str]) -> list[str]:
    """Return a distinct name for each row."""
    wanted = [easel_name(split_header(row_header(header))[0] or f"row_{k}") for k, header in enumerate(headers, 1)]
    taken, counts, names = set(wanted), Counter[str](), []
    for name in wanted:
        counts[name] += 1
        if counts[name] > 1:
            while (other := f"{name}_{counts[name]}") in taken:
                counts[name] += 1
            taken.add(name := renamed(name, other, "the format needs distinct names"))
        names.append(name)
    return names
