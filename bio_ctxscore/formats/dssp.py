"""DSSP's classic output."""

from typing import NamedTuple

from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.files import PathLike, open_text


class DsspResidue(NamedTuple):
    chain: str
    number: str
    letter: str
    state: str
    area: float


def read_dssp(path: PathLike) -> list[DsspResidue]:
    residues = []
    with open_text(path) as file:
        if not any(line.lstrip().startswith("#  RESIDUE") for line in file):
            raise InputError(f"{path}: not a classic DSSP file; write it with 'mkdssp --output-format dssp'")
        for line in filter(str.strip, file):
            try:
                if line[13] != "!":
                    letter = "C" if line[13].islower() else line[13]  # Lower case marks disulphide pairs.
                    residues.append(
                        DsspResidue(line[11].strip(), line[5:11].strip(), letter, line[16], float(line[34:38]))
                    )
            except (IndexError, ValueError) as error:
                raise InputError(f"{path}: the line {line[:20]!r} is cut short or damaged") from error
    if not residues:
        raise InputError(f"{path}: the file lists no residues")
    return residues
