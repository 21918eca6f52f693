"""Annotated proteins and reference alignments to train on."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Integers
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.files import PathLike, files_in, suffix_of
from bio_ctxscore.formats.records import SequenceRecord, clean_letters
from bio_ctxscore.formats.tables import read_table
from bio_ctxscore.homology.sources import read_records
from bio_ctxscore.scoring.pairwise import tidy_path
from bio_ctxscore.structure import Template

# Related folds, whose pairs are neither true nor false (Angermueller et al. 2012).
_RELATED_FOLDS = ("b.66 b.67 b.68 b.69 b.70", "c.2 c.3 c.4 c.5 c.30 c.66 c.78 c.79 c.111", "a.1 d.58")
_GROUP_OF_FOLD = {fold: group for group in _RELATED_FOLDS for fold in group.split()}


def class_of(description: str, depth: int) -> str:
    """Return the first levels of the SCOP class, such as a.1.1.1, that a description starts with, or else ''."""
    parts = description.split(" ")[0].split(".")
    return ".".join(parts[:depth]) if len(parts) == 4 and parts[1].isdigit() else ""


def fold_of(description: str) -> str:
    """The same for the fold, where related folds count as one."""
    return _GROUP_OF_FOLD.get(fold := class_of(description, 2), fold)


def _table_proteins(path: PathLike, splits: Iterable[str] | None) -> Iterator[Any]:
    for row in read_table(path, "id", "sequence"):
        if splits is not None and "split" in row and row["split"] not in splits:
            continue
        record = SequenceRecord(row["id"], "", clean_letters(row["sequence"], f"{path}, '{row['id']}'"))
        states, percentages = row.get("ss8") or row.get("ss3") or "-", row.get("rsa") or "-"
        try:
            exposed = None if percentages == "-" else np.array(percentages.split(","), float) / 100
        except ValueError as error:
            raise InputError(f"{path}, '{record.id}': rsa needs percentages between commas") from error
        yield record if states == "-" else Template.from_annotation(record, states, exposed)


def read_proteins(paths: Iterable[PathLike], splits: Iterable[str] | None = None) -> dict[str, Any]:
    """Return by id what is in sequence, alignment and structure files, and in .tsv tables of annotations.

    Of a table with a split column, only the rows of `splits` are read. A structure replaces a bare sequence.
    """
    proteins: dict[str, Any] = {}
    for file in (file for path in paths for file in files_in(path)):
        for protein in _table_proteins(file, splits) if suffix_of(file) == ".tsv" else read_records(file):
            known = proteins.setdefault(protein.id, protein)
            if known.letters != protein.letters:
                raise InputError(f"{file}: '{protein.id}' was already read with another sequence; rename one")
            best, other = (protein, known) if isinstance(protein, Template) else (known, protein)
            if isinstance(best, Template):
                proteins[protein.id] = replace(best, description=best.description or other.description)
    return proteins


class Reference(NamedTuple):
    """A trusted alignment. `corners` (k, 2) run from the start to the end of both, the template first."""

    template: Template
    query: Any
    corners: Integers
    group: str = ""

    @classmethod
    def from_cigar(cls, template: Template, query: Any, cigar: str, group: str = "") -> Reference:
        """M aligns two residues, D skips one of the template, and I one of the query."""
        lengths = len(template.letters), len(query if isinstance(query, str) else query.letters)
        runs = re.findall(r"(\d{1,6})([MDI])", cigar)
        steps = [(int(count) * (kind != "I"), int(count) * (kind != "D")) for count, kind in runs]
        corners = np.cumsum([(0, 0), *steps], axis=0)
        if "".join(map("".join, runs)) != cigar or (corners[-1] > lengths).any() or not any(map(min, steps)):
            raise InputError(
                f"'{template.id}': the CIGAR {cigar[:30]!r} does not align {lengths[0]} and {lengths[1]} residues"
            )
        return cls(template, query, tidy_path(np.vstack([corners, (lengths[0], corners[-1, 1]), lengths])), group)

    @classmethod
    def from_alignment(cls, template: Template, query: Any, alignment: Any, group: str = "") -> Reference:
        """Take a Biopython alignment of the template's sequence and the query's."""
        steps = np.diff(alignment.coordinates, prepend=0).T.tolist()
        runs = [
            f"{steps[0][0]}D{steps[0][1]}I",
            *(f"{max(a, b)}{'M' if a and b else 'D' if a else 'I'}" for a, b in steps[1:]),
        ]
        return cls.from_cigar(template, query, "".join(runs), group)


def read_references(paths: Iterable[PathLike], proteins: Mapping[str, Any], structured: bool = True) -> list[Reference]:
    """Read tables of target, query and cigar. If `structured`, pairs whose target has no structure are passed over."""
    references = []
    for path in paths:
        for row in read_table(path, "target", "query", "cigar"):
            for name in row["target"], row["query"]:
                if name not in proteins:
                    raise InputError(f"{path}: '{name}' is in none of the protein files; add its file")
            if isinstance(template := proteins[row["target"]], Template) or not structured:
                references.append(
                    Reference.from_cigar(template, proteins[row["query"]], row["cigar"], row.get("group", ""))
                )
        if not references:
            raise InputError(f"{path}: no pair has a target of known structure; give the structures too")
    return references
