"""HH-suite's compressed A3M, in which each row points into a database of sequences.

After the text of the consensus come ';' and the rows. A row is its sequence's line in the index (32 bits), its first
residue and its number of blocks (16 bits each), then two bytes a block: matches, and insertions or, if negative, gaps.
"""

import struct
from collections.abc import Callable

from bio_ctxscore.errors import InputError

_ROW = struct.Struct("<IHH")


def split_ca3m(data: bytes) -> tuple[bytes, bytes]:
    """Return the text and the packed rows."""
    text, _, rows = (b"\n" + data).partition(b"\n;")
    return text[1:] + b"\n", rows


def expand_ca3m(data: bytes, look_up: Callable[[int], tuple[bytes, bytes]], place: str) -> bytes:
    """Return A3M. `look_up` gives the header and the residues of a sequence by its number."""
    text, packed = split_ca3m(data)
    length = len(b"".join(text.rpartition(b"\n>")[2].split(b"\n")[1:]).strip()) if b">" in text else 0
    lines, offset = [text], 0
    try:
        while offset < len(packed) - 1:  # A NUL closes the entry.
            number, start, count = _ROW.unpack_from(packed, offset)
            blocks = struct.unpack_from("Bb" * count, packed, offset + _ROW.size)
            offset += _ROW.size + 2 * count
            (header, residues), position, columns, row = look_up(number), start - 1, 0, list[bytes]()
            for matches, other in zip(blocks[::2], blocks[1::2], strict=True):
                middle, stop = position + matches, position + matches + max(other, 0)
                row += residues[position:middle].upper(), residues[middle:stop].lower(), b"-" * -other
                position, columns = stop, columns + matches - min(other, 0)
            if position > len(residues):
                raise IndexError
            lines += b">", header, b"\n", *row, b"-" * (length - columns), b"\n"
    except (struct.error, IndexError) as error:
        raise InputError(f"{place}: its rows do not fit the _sequence files; fetch the database again") from error
    return b"".join(lines)
