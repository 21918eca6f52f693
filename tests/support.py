"""Inputs and outside programs for the tests."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyhmmer
import pytest

from bio_ctxscore.alphabet import AMINO_ACIDS, BACKGROUND
from bio_ctxscore.formats.fasta import read_fasta

EXAMPLES = Path(__file__).parents[1] / "examples"
STRUCTURES = EXAMPLES / "structures"
PYHMMER_DATA = Path(pyhmmer.__file__).parent / "tests/data"
PUBLISHED = Path("/usr/share/hhsuite/data")
(QUERY,) = read_fasta(EXAMPLES / "query.fa")
PROTEINS = list(read_fasta(EXAMPLES / "proteins.fa"))
GLOBINS = [record for record in PROTEINS if "globin" in record.description.lower()]
# One protein of each family, and of each superfamily that is known to recur: P-loops, Rossmann folds and knottins.
_KINDS = "globin doxin RS15 EFP_ NUSB ATPE ATPD VE7_ VA5 RSMG|CBIT|FM521|ADH_ AROK|ENGB|KTHY toxin"
_LATER = {
    record
    for kind in _KINDS.split()
    for record in [each for each in PROTEINS if re.search(kind, each.id + each.description, re.IGNORECASE)][1:]
}
UNRELATED = [record for record in PROTEINS if record not in _LATER]


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name, *arguments):
    """Run a peer program and return what it prints."""
    require(shutil.which(name), name)
    result = subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def published(name):
    require((PUBLISHED / name).exists(), "hhsuite-data")
    return PUBLISHED / name


def random_protein(rng, length, letters=None):
    return "".join(rng.choice(list(letters or AMINO_ACIDS), length, p=None if letters else BACKGROUND))


def mutated(rng, letters, share):
    return "".join(np.where(rng.random(len(letters)) < share, list(random_protein(rng, len(letters))), list(letters)))


def family(rng, master, rows, share=0.5):
    """A3M text of descendants of `master`, with end gaps, deletions, insertions and near copies."""
    lines, ancestors = [f">master\n{master}\n"], [master]
    for number in range(1, rows):
        ancestors.append(mutated(rng, ancestors[rng.integers(len(ancestors))], rng.uniform(0.02, share)))
        row = list(ancestors[-1])
        start, cut, left, right = rng.integers(10, len(row) - 15), *rng.integers(0, 4, 3) * (1, 2, 2)
        row[start : start + cut], row[:left], row[len(row) - right :] = "-" * cut, "-" * left, "-" * right
        row[rng.integers(8, len(row) - 8)] += random_protein(rng, rng.integers(0, 3)).lower()
        lines.append(f">row{number}\n{''.join(row)}\n")
    return "".join(lines)


def fasta(path, records):
    path.write_text("".join(f">{record.id} {record.description}\n{record.letters}\n" for record in records))
    return path


def hhmake(source, *options):
    """Return hhmake's frequencies (length, 20), and its transition lines (length, 10) as printed."""
    text = program("hhmake", "-i", source, "-o", "stdout", "-v", 0, *options)
    lines = text[text.index("\nHMM ") :].replace("*", "inf").split("\n")[4:-2]
    frequencies = np.exp2(-np.array([line.split()[2:22] for line in lines[::3]], float) / 1000)
    return frequencies, np.array([line.split() for line in lines[1::3]], float)
