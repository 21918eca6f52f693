"""The outline of a HMMER3 text model. HMMER's parser trusts it, and crashes on some damaged files."""

import re

from bio_ctxscore.errors import InputError

_HEADER = re.compile(r"HMMER3/[a-f].*\n((?:(?:[A-Z]+[ \t]+\S.*|[A-Z]+[ \t]*|#.*|[ \t]*)\n)*?)HMM[ \t].*\n.*m->m.*\n")
_NUMBER = r"[ \t]+(?:\d{1,4}\.\d+|\*)"
_MOVES = rf"(?:{_NUMBER}){{20}}\s*\n(?:{_NUMBER}){{7}}\s*\n"
_BEGIN = re.compile(rf"(?:[ \t]*COMPO(?:{_NUMBER}){{20}}\s*\n)?{_MOVES}")
_NODE = re.compile(rf"[ \t]*\d+(?:{_NUMBER}){{20}}[ \t].*\n{_MOVES}")


def damaged(place: str, cause: object) -> InputError:
    return InputError(f"{place}: not a whole HMMER3 text model ({cause}); fetch it again")


def check_outline(text: str, place: str) -> tuple[str, str]:
    """Return the model's name and description."""
    header = _HEADER.match(text)
    if not header or "\0" in text:
        raise damaged(place, "a bad header")
    fields = [line.split(None, 1) for line in header[1].splitlines()]
    name, length, alphabet, description = (
        [f[1].strip() for f in fields if len(f) == 2 and f[0] == tag] for tag in ("NAME", "LENG", "ALPH", "DESC")
    )
    if not len(name) == len(length) == len(alphabet) == 1:
        raise damaged(place, "it needs one NAME, LENG and ALPH")
    if alphabet[0].lower() in ("dna", "rna"):
        raise InputError(f"{place}: '{name[0]}' is a nucleotide HMM; give a protein model")
    if alphabet[0].lower() != "amino" or not (part := _BEGIN.match(text, header.end())):
        raise damaged(place, f"'{name[0]}' starts badly")
    count = 0
    while node := _NODE.match(text, part.end()):
        part, count = node, count + 1
    if not count or str(count) != length[0] or text[part.end() :].strip() != "//":
        raise damaged(place, f"'{name[0]}' breaks off after column {count}")
    return name[0].split()[0], " ".join(description)
