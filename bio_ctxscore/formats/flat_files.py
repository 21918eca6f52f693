"""PIR, GenPept and UniProt entries, through Biopython's readers, as a FASTA header and body."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from bio_ctxscore.errors import InputError

_PIR_HEADER = re.compile(r"(?:P1|F1|D1|DL|DC|RL|RC|N1|N3|XX);")
_PIR_COMMENT = re.compile(r"^[A-Z];.*\n?", re.MULTILINE)
_RESIDUES = re.compile(r"[A-Za-z.*-]{30,}")


@contextmanager
def reading_with_biopython(place: str, name: str) -> Iterator[None]:
    """Turn the failure of a parser, which may raise nearly anything, into our error."""
    from Bio import BiopythonParserWarning

    try:
        with warnings.catch_warnings(action="ignore", category=BiopythonParserWarning):
            yield
    except (ValueError, LookupError, AssertionError, AttributeError, TypeError, StopIteration) as error:
        cause = " ".join(str(error).split())[:120] or "a malformed line"
        raise InputError(f"{place}: not valid {name} ({cause}); mend it or fetch it again") from error


def parse_flat_entry(text: str, format: str, place: str) -> tuple[str, str]:
    """`format` is Biopython's name for it."""
    from Bio import SeqIO

    with reading_with_biopython(place, {"genbank": "GenPept", "swiss": "UniProt"}.get(format, format.upper())):
        record = SeqIO.read(io.StringIO(text), format)
        return f"{record.id} {record.description}", str(record.seq)


def without_pir_title(header: str, body: str, place: str) -> tuple[str, str]:
    """Move the title line of a PIR record to its header. Any other record is returned as it is."""
    if not _PIR_HEADER.match(header):
        return header, body
    title, _, rest = body.partition("\n")
    if not rest.strip() or _RESIDUES.fullmatch(title.strip()):  # FASTA that kept a PIR name.
        return header, body
    text = f">{header}\n{title}\n{_PIR_COMMENT.sub('', rest)}\n"
    header, body = parse_flat_entry(text, "pir", f"{place}, record '{header[3:].strip()}'")
    return header, body.replace("/", ":")  # MODELLER's chain break.
