"""HH-suite's .hhm models."""

import re
from typing import IO, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, BACKGROUND, Floats
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.a3m import a3m_rows, row_header, split_annotations
from bio_ctxscore.formats.records import MSA, check_length, split_header

_ROWS_KEPT = 10
_LABELS = "M->M\tM->I\tM->D\tI->M\tI->I\tD->M\tD->D\tNeff\tNeff_I\tNeff_D"


class HhmRecord(NamedTuple):
    """`transitions` (length + 1, 7) and `neffs` (length + 1, 3), of match, insert and delete, start at the begin state.

    `rows` is the A3M text of the representative sequences.
    """

    id: str
    description: str
    letters: str
    emissions: Floats
    transitions: Floats
    neffs: Floats
    neff: float
    has_pseudocounts: bool
    annotations: dict[str, str]
    rows: str


def parse_hhm(text: str, place: str) -> HhmRecord:
    head, _, body = text.partition("\nHMM ")
    head, _, sequences = head.partition("\nSEQ\n")
    fields = dict(re.findall(r"^([A-Z]+)[ \t]+(.*)", head, re.MULTILINE))
    name, description = split_header(fields.get("NAME", ""))
    if not text.lstrip().startswith("HH"):
        raise InputError(f"{place}: expected a model that starts with 'HHsearch' or 'HMMER'; is it the right file?")
    if newer := re.match(r"\s*HHsearch +[2-9]\S*", text):
        raise InputError(f"{place}: {newer[0].strip()} is a newer format than we read; give the alignment instead")
    try:
        length = int(fields["LENG"].split()[0])
        check_length(length, place)
        *words, end = body.replace("*", "inf").split()[30:]
        columns = np.array(words[10:], object).reshape(length, 33)
        emissions = columns[:, 2:22].astype(float)
        likeliest = np.array(list(AMINO_ACIDS))[emissions.argmin(axis=1)]  # For where the master has a gap.
        letters = "".join(np.where(columns[:, 0] == "-", likeliest, columns[:, 0])).replace("inf", "X").upper()
        moves = np.vstack([words[:10], columns[:, 23:]]).astype(float) / 1000
        neff = float(fields.get("NEFF", 1))
        valid = end == "//" and len(letters) == length and letters.isascii() and letters.isalpha() and neff < 100
        if not (valid and emissions.min() >= -1 and moves.min() >= -1e-3 and (emissions.min(axis=1) < 1e4).all()):
            raise ValueError
    except (KeyError, IndexError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{place}, model '{name}': the model is truncated or damaged; fetch it again") from error
    sequences = sequences.rpartition("\n#")[0]
    headers, bodies, annotations = split_annotations(sequences, place) if ">" in sequences else ([], [], {})
    rows = "".join(f">{h}\n{body}\n" for h, body in zip(headers, bodies, strict=True) if h.strip() != "Consensus")
    return HhmRecord(
        name,
        description,
        letters,
        np.exp2(-emissions / 1000),
        np.exp2(-moves[:, :7]),
        np.nan_to_num(moves[:, 7:], posinf=0),
        max(neff, 1),
        "true" in fields.get("PCT", "").lower(),
        {key: value for key, value in annotations.items() if len(value) == length},
        rows,
    )


def _scaled(probabilities: Floats) -> list[str]:
    with np.errstate(divide="ignore"):
        values = np.rint(-1000 * np.log2(np.minimum(probabilities, 1))).tolist()
    return ["".join("*\t" if value > 99_999 else f"{int(value)}\t" for value in row) for row in values]


def _shown_header(header: str) -> str:
    """HH-suite takes a row whose name starts with 'Consensus' for its own, and crashes if no other is left."""
    return re.sub("^(?=Consensus)", "_", row_header(header))


def write_hhm(file: IO[str], model: HhmRecord, alignment: MSA | None) -> None:
    length, title = len(model.letters), " ".join(f"{model.id} {model.description}".split())
    letters = model.letters.replace("*", "X")
    count = 1 if alignment is None else len(alignment.matches)
    file.write(
        f"HHsearch 1.5\nNAME  {title}\nFAM   \nLENG  {length} match states, {length} columns in multiple alignment\n"
    )
    file.write(f"FILT  {count} out of {count} sequences passed filter\nNEFF  {model.neff:.1f}\n")
    file.write("PCT   true\nSEQ\n" if model.has_pseudocounts else "SEQ\n")
    shown = [*model.annotations.items(), (_shown_header(title), letters)]
    if alignment is not None:
        some = alignment.subset(np.unique(np.linspace(0, count - 1, _ROWS_KEPT).astype(int)))
        shown += list(zip(map(_shown_header, some.headers), a3m_rows(some), strict=True))[1:]
    for header, row in shown:
        row = row.replace("P", "C") if header == "ss_dssp" else row  # HH-suite stops at DSSP's newer state.
        file.write(f">{header}\n" + "".join(f"{row[k : k + 100]}\n" for k in range(0, len(row), 100)))
    acids = "\t".join(AMINO_ACIDS)
    file.write(f"#\nNULL   {_scaled(BACKGROUND[None])[0]}\nHMM    {acids}\t\n       {_LABELS}\n")
    moves, emissions = _scaled(model.transitions), _scaled(model.emissions)
    file.write(f"       {moves[0]}*\t*\t*\t\n")
    for k, neffs in enumerate(np.rint(1000 * model.neffs[1:]).astype(int).tolist(), 1):
        diversity = "".join(f"{value}\t" for value in neffs)
        file.write(f"{letters[k - 1]} {k:<4} {emissions[k - 1]}{k}\n       {moves[k]}{diversity}\n\n")
    file.write("//\n")
