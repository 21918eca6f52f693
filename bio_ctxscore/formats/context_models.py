"""HH-suite's and CS-BLAST's .crf and .lib files. Arrays have the state first and ACDE... order."""

import re
from typing import IO

import numpy as np

from bio_ctxscore.alphabet import FROM_NCBI, NCBI_ORDER, TO_NCBI, Floats
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.files import PathLike, open_text

_SCALE = 1000
_HEADING = "\t".join(NCBI_ORDER)


def _read_states(path: PathLike, magic: str, scalar: str, extra_rows: int) -> tuple[Floats, Floats]:
    """Return each state's `scalar` field, and its rows with '*' as infinity."""
    with open_text(path) as file:
        text = file.read()
    header = re.match(rf"\s*{magic}\s+SIZE\s+(\d+)\s+LENG\s+(\d+)\s", text)
    if not header:
        raise InputError(f"{path}: expected a context model that starts with {magic}, SIZE and LENG")
    states, rows = int(header[1]), int(header[2]) + extra_rows
    scalars = re.findall(rf"\n{scalar}\s+(\S+)", text)
    lines = re.findall(r"\n(?:\d+|PC)[ \t](.*)", text)
    if not states or len(scalars) != states or len(lines) != states * rows or text.count("\n//") != states:
        raise InputError(f"{path}: the model is truncated or damaged; it should hold {states} whole states")
    try:
        values = np.loadtxt([line.replace("*", "inf") for line in lines]).reshape(states, rows, 20)
        return np.array(scalars, float), values[..., FROM_NCBI] / _SCALE
    except ValueError as error:
        raise InputError(f"{path}: the model is damaged; each row needs 20 numbers") from error


def _rows(values: Floats, labels: list[str]) -> str:
    scaled = np.rint(values[:, TO_NCBI] * _SCALE).tolist()
    cells = (("*" if np.isinf(value) else str(int(value)) for value in row) for row in scaled)
    return "".join("\t".join((label, *row)) + "\n" for label, row in zip(labels, cells, strict=True))


def read_crf(path: PathLike) -> tuple[Floats, Floats, Floats]:
    """Return bias (states,), context weights (states, window, 20) and emission weights (states, 20)."""
    bias, rows = _read_states(path, "CRF", "BIAS", extra_rows=1)
    rows[np.isinf(rows)] = -1e3  # '*' is the logarithm of zero.
    return bias, rows[:, :-1], rows[:, -1]


def write_crf(file: IO[str], bias: Floats, context_weights: Floats, emission_weights: Floats) -> None:
    states, window, _ = context_weights.shape
    labels = [*map(str, range(1, window + 1)), "PC"]
    file.write(f"CRF\nSIZE\t{states}\nLENG\t{window}\n")
    for k in range(states):
        file.write(f"CrfState\nBIAS\t{bias[k]:.8g}\nLENG\t{window}\nALPH\t20\nWEIGHTS\t{_HEADING}\n")
        file.write(_rows(np.vstack([context_weights[k], emission_weights[k]]), labels) + "//\n")


def read_library(path: PathLike) -> tuple[Floats, Floats]:
    """Return priors (states,) and probabilities (states, window, 20)."""
    priors, rows = _read_states(path, "ContextLibrary", "PRIOR", extra_rows=0)
    return priors, np.exp2(-rows)


def write_library(file: IO[str], priors: Floats, probabilities: Floats) -> None:
    states, window, _ = probabilities.shape
    labels = list(map(str, range(1, window + 1)))
    with np.errstate(divide="ignore"):
        bits = -np.log2(probabilities)
    file.write(f"ContextLibrary\nSIZE\t{states}\nLENG\t{window}\n")
    for k in range(states):
        file.write(f"ContextProfile\nPRIOR\t{priors[k]:.8g}\nISLOG\tF\nLENG\t{window}\nALPH\t20\nPROBS\t{_HEADING}\n")
        file.write(_rows(bits[k], labels) + "//\n")
