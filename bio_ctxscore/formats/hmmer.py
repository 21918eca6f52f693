"""HMMER's model files, through pyhmmer. Its parsers trust a text model's outline and crash on some damaged ones."""

import io
import os
import re
import struct
from collections.abc import Iterator
from typing import IO, Any, BinaryIO

from bio_ctxscore.alphabet import MAX_LENGTH
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.blocks import easel_name
from bio_ctxscore.formats.files import PRESSED_ENDING, PathLike

HMM_SUFFIXES = {".hhm", ".hmm", ".hmm2", ".hmm3", ".h3m"}
_HEADER = re.compile(r"HMMER(.).*\n((?:(?:[A-Z]+[ \t]+\S.*|[A-Z]+[ \t]*|#.*|[ \t]*)\n)*?)HMM[ \t].*\n.*m->m.*\n")
_READABLE = re.compile(r"HMMER(?:2\.0|3/[a-f])\b")
_NEWER = re.compile(r"HMMER(?:3/[g-z]|[4-9])\S*")
_NUMBER, _SCORE = r"[ \t]+(?:\d{1,4}\.\d+|\*)", r"[ \t]+(?:-?\d{1,6}|\*)"
_MOVES = rf"(?:{_NUMBER}){{20}}\s*\n(?:{_NUMBER}){{7}}\s*\n"
# The begin state and a node, by the format's major version.
_OUTLINES = {
    "3": (
        re.compile(rf"(?:[ \t]*COMPO(?:{_NUMBER}){{20}}\s*\n)?{_MOVES}"),
        re.compile(rf"[ \t]*\d+(?:{_NUMBER}){{20}}(?:[ \t].*)?\n{_MOVES}"),
    ),
    "2": (
        re.compile(rf"(?:{_SCORE}){{3}}\s*\n"),
        re.compile(
            rf"[ \t]*\d+(?:{_SCORE}){{20,21}}\s*\n[ \t]*\S(?:{_SCORE}){{20}}\s*\n[ \t]*\S(?:{_SCORE}){{9}}\s*\n"
        ),
    ),
}


def _damaged(place: str, cause: object) -> InputError:
    return InputError(f"{place}: not a whole HMMER model ({cause}); fetch it again")


def _check_outline(text: str, place: str) -> tuple[str, str]:
    """Return the model's name and description."""
    if newer := _NEWER.match(text):
        raise InputError(f"{place}: {newer[0]} is a newer format than we read; convert it to HMMER3/f with hmmconvert")
    header = _HEADER.match(text)
    if not header or not _READABLE.match(text) or "\0" in text:
        raise _damaged(place, "a bad header")
    fields = [line.split(None, 1) for line in header[2].splitlines()]
    name, length, alphabet, description = (
        [f[1].strip() for f in fields if len(f) == 2 and f[0] == tag] for tag in ("NAME", "LENG", "ALPH", "DESC")
    )
    if not len(name) == len(length) == len(alphabet) == 1:
        raise _damaged(place, "it needs one NAME, LENG and ALPH")
    if alphabet[0].lower() in ("dna", "rna", "nucleic"):
        raise InputError(f"{place}: '{name[0]}' is a nucleotide HMM; give a protein model")
    begin, each_node = _OUTLINES[header[1]]
    if alphabet[0].lower() != "amino" or not (part := begin.match(text, header.end())):
        raise _damaged(place, f"'{name[0]}' starts badly")
    if header[1] == "2" and not re.search(rf"^NULE(?:{_SCORE}){{20}}\s*$", header[2].partition("ALPH")[2], re.M):
        raise _damaged(place, f"'{name[0]}' has no null model")
    count = 0
    while node := each_node.match(text, part.end()):
        part, count = node, count + 1
    if not count or str(count) != length[0] or text[part.end() :].strip() != "//":
        raise _damaged(place, f"'{name[0]}' breaks off after column {count}")
    return name[0].split()[0], " ".join(description)


def _read_with_pyhmmer(data: BinaryIO, place: str) -> Iterator[Any]:
    from pyhmmer.plan7 import HMMFile

    try:
        with HMMFile(data) as file:
            # Not `yield from file`, which closes it a second time if the reader stops early. That aborts Python.
            while (hmm := file.read()) is not None:
                yield hmm
    except (ValueError, EOFError, RuntimeError, MemoryError, OSError) as error:
        raise _damaged(place, error) from error


def parse_hmmer(text: str, place: str) -> Any:
    """Return a model in HMMER's text format, version 2 or 3, as a `pyhmmer.plan7.HMM`."""
    name, description = _check_outline(text, place)
    # The parser's messages quote the text, and would fail on half a character.
    (hmm,) = _read_with_pyhmmer(io.BytesIO(text.encode("ascii", "replace")), place)
    hmm.name, hmm.description = name, description or None
    return hmm


def is_binary_hmm(opening: bytes) -> bool:
    """HMMER3's magic numbers are 'hmm' and a version, with the high bits set."""
    return opening[1:4] == b"\xed\xed\xe8"


def read_binary_hmms(data: io.BufferedReader, place: str) -> Iterator[Any]:
    # After the magic number and the flags come the length and the alphabet. HMMER exits if it does not know that.
    length, alphabet = struct.unpack("<8xii", data.peek(16)[:16].ljust(16, b"\0"))
    if not (0 < length <= MAX_LENGTH and 1 <= alphabet <= 3):
        raise _damaged(place, "a bad header")
    return _read_with_pyhmmer(data, place)


def pressed_models(path: PathLike) -> PathLike:
    """Return the .h3m file for any name of a pressed database that holds no models itself, or else the path."""
    name = os.fspath(path)
    models = f"{PRESSED_ENDING.sub('', name)}.h3m"
    return models if (PRESSED_ENDING.search(name) or not os.path.exists(name)) and os.path.isfile(models) else path


def write_hmmer(file: IO[bytes], hmm: Any) -> None:
    """Write a `pyhmmer.plan7.HMM` as text that HMMER reads back. A leading '#' would make a comment of a field."""
    hmm = hmm.copy()
    hmm.name = easel_name(hmm.name)
    hmm.description = " ".join((hmm.description or "").split()).lstrip("# ") or None
    hmm.write(file)
