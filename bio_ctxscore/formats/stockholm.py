"""Stockholm alignments."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import IO

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.blocks import Rows, easel_name, row_names
from bio_ctxscore.formats.entries import closed_entries, read_each
from bio_ctxscore.formats.records import MSA, split_header

_POSTERIOR_MARKS = np.frombuffer(b"0123456789*", np.uint8)


def _match_mask(msa: MSA, line: str, place: str) -> str:
    if not line or msa.original is None:
        return ""
    if len(line) != (width := msa.original.codes.shape[1]):
        raise InputError(f"{place}: the MM line has {len(line)} columns, but the rows have {width}; remove or mend it")
    return "".join("m" if line[column] == "m" else "." for column in msa.original.places)


def _parse_one(first: int, lines: list[str], place: str, default_id: str) -> MSA:
    rows, descriptions = Rows(place), {}
    features, columns = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for number, line in enumerate(lines[:-1], first):
        if not (line := line.strip().lstrip("\ufeff")):
            rows.end_block()
        elif not line.startswith("#"):
            rows.add(line, number)
        elif line.startswith("# STOCKHOLM") and rows.pieces:
            raise InputError(f"{place}, line {number}: the alignment before it has no closing '//'; add that line")
        elif len(words := line.split(None, 2)) == 3:
            if words[0] == "#=GF":
                features[words[1]].append(words[2])
            elif words[0] == "#=GC":
                columns[words[1]].append(words[2])
            elif words[0] == "#=GS" and (tagged := split_header(words[2]))[0] == "DE":
                descriptions[words[1]] = tagged[1]
    name, accession = ("_".join("".join(features[tag][:1]).split()) for tag in ("ID", "AC"))
    msa = rows.alignment(descriptions, "".join(columns["RF"]))
    mask = _match_mask(msa, "".join(columns["MM"]), place)
    return replace(msa, id=name or default_id, description=" ".join(features["DE"]), accession=accession, mask=mask)


def read_stockholm(lines: Iterable[str], place: str, stem: str) -> Iterator[MSA]:
    """Yield each alignment. One without an ID line is named after `stem`."""
    entries = closed_entries(lines, place)
    opening = list(islice(entries, 2))

    def read(entry: tuple[int, tuple[int, list[str]]]) -> list[MSA]:
        number, (first, own) = entry
        if len(opening) == 1:
            return [_parse_one(first, own, place, stem)]
        return [_parse_one(first, own, f"{place}, alignment {number}", f"{stem}_{number}")]

    return read_each(enumerate(chain(opening, entries), 1), read, place, "alignments")


def _posterior_line(template: str, probabilities: Floats) -> str:
    """Put HMMER's mark for each probability (tenths, and '*' from 0.95) where `template` has a letter."""
    line = np.frombuffer(template.replace("-", ".").encode(), np.uint8).copy()
    places = np.flatnonzero(line != ord("."))
    if len(places) != len(probabilities):
        raise ValueError(f"{len(probabilities)} posterior probabilities for {len(places)} positions")
    line[places] = _POSTERIOR_MARKS[(np.clip(probabilities, 0, 1) * 10 + 0.5).astype(int)]
    return line.tobytes().decode()


def write_stockholm(
    file: IO[str], msa: MSA, residue_posteriors: Sequence[Floats] | None, column_posteriors: Floats | None
) -> None:
    names = row_names(msa.headers)
    margin = max(len("#=GC PP_cons"), max(map(len, names)) + len("#=GR  PP")) + 1
    file.write("# STOCKHOLM 1.0\n")
    features = {"ID": easel_name(msa.id), "AC": msa.accession, "DE": " ".join(msa.description.split())}
    file.writelines(f"#=GF {tag} {text}\n" for tag, text in features.items() if text)
    for name, header in zip(names, msa.headers, strict=True):
        if description := " ".join(header.split()[1:]):
            file.write(f"#=GS {name} DE {description}\n")
    file.write("\n")
    for number, (name, row) in enumerate(zip(names, msa.a2m_rows(), strict=True)):
        file.write(f"{name:<{margin}}{row}\n")
        if residue_posteriors is not None:
            file.write(f"{f'#=GR {name} PP':<{margin}}{_posterior_line(row, residue_posteriors[number])}\n")
    reference = msa.spread("x" * msa.matches.shape[1])
    if column_posteriors is not None:
        file.write(f"{'#=GC PP_cons':<{margin}}{_posterior_line(reference, column_posteriors)}\n")
    if msa.mask:
        file.write(f"{'#=GC MM':<{margin}}{msa.spread(msa.mask)}\n")
    file.write(f"{'#=GC RF':<{margin}}{reference}\n//\n")
