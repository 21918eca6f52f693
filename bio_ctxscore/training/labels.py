"""Model-labelled proteins: a teacher's predictions, as a folder of profile arrays."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import FROM_NCBI, TO_NCBI, Floats, encode, offsets_of
from bio_ctxscore.context.neural import RESIDUES, NeuralProvider
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.arrays import Archive, write_model
from bio_ctxscore.formats.files import PathLike, files_in
from bio_ctxscore.portions import portions
from bio_ctxscore.scoring.two_sided import has_vectors, pair_head_of
from bio_ctxscore.training.epochs import Report

_PART_RESIDUES = 100_000
_BATCH_RESIDUES = 8_000
_NEFF = 4.0  # What a label weighs beside the columns of real alignments.
_COMPONENTS = slice(1, 49)  # The strongest of a two-sided teacher's vectors. The first is constant.


def _predictions(teacher: NeuralProvider, sequences: list[str]) -> tuple[Floats, dict[str, Any]]:
    """Return the probabilities, and any vectors with the scales that give them a mean squared length of 1."""
    head, probabilities, vectors = pair_head_of(teacher) if has_vectors(teacher) else None, [], []
    for batch in portions(sequences, len, _BATCH_RESIDUES):
        probabilities.append((reading := teacher.read_joined(batch)).probabilities)
        if head:
            vectors.append(head.vectors(reading.features, encode("".join(batch)), offsets_of(batch))[:, _COMPONENTS])
    if not head:
        return np.vstack(probabilities), {}
    joined, weights = np.vstack(vectors), np.abs(head.weights[_COMPONENTS])
    scales = np.sqrt(weights / (weights @ np.square(joined, dtype=np.float32).mean(axis=0) + 1e-9))
    return np.vstack(probabilities), {"vectors": joined, "vector_scales": scales}


def write_labels(
    teacher: Any,
    sequences: Iterable[str],
    folder: PathLike,
    *,
    share: tuple[int, int] = (1, 1),
    quantised: bool = False,
    report: Report | None = None,
) -> None:
    """Label the sequences a part at a time, passing over the parts that are there already.

    `share` (k, n) does every nth part from the kth on, so that n processes can work on one folder.
    `quantised` has ESM-2 multiply in 8 bits. `report` gets the teacher's mean information in bits after each part.
    """
    if not isinstance(teacher, NeuralProvider):
        raise SettingError(f"a teacher is a network or heads on an encoder, not {teacher!r}")
    if quantised and teacher.encoder is not None:
        teacher = teacher.on(bits=8)
    Path(folder).mkdir(parents=True, exist_ok=True)
    parts = list(portions(sequences, len, _PART_RESIDUES))
    for number in range(share[0] - 1, len(parts), share[1]):
        part, path = sorted(parts[number], key=len), Path(folder) / f"{number:05}.npz"
        residues = np.frombuffer("".join(part).encode(), np.uint8)
        if path.exists():
            stored = Archive(path)
            if str(stored["teacher"]) != teacher.fingerprint or not np.array_equal(stored["residues"], residues):
                raise SettingError(
                    f"{folder}: these labels are of other sequences or another teacher; use a new folder"
                )
            continue
        found, vectors = _predictions(teacher, part)
        scaled = np.rint(255 * found).astype(np.uint8)
        arrays = {
            "residues": residues,
            "offsets": offsets_of(part),
            "freqs": scaled[:, RESIDUES][:, TO_NCBI],
            "neff": np.full(len(residues), _NEFF, np.float16),
            "structure": scaled[:, : RESIDUES.start],
            "teacher": teacher.fingerprint,
        }
        write_model(path, "labels", arrays | vectors)
        if report:
            report(number + 1, len(parts), float((found * np.log2(20 * found + 1e-9))[:, RESIDUES].sum(axis=1).mean()))


def read_labels(folder: PathLike) -> Iterator[tuple[str, Floats]]:
    """Yield each sequence with the teacher's probabilities, and then its vectors if it has any."""
    for path in files_in(folder):
        arrays = Archive(path)
        letters = arrays["residues"].tobytes().decode()
        values = np.hstack([arrays["structure"], arrays["freqs"][:, FROM_NCBI]]) / np.float32(255)
        if "vectors" in arrays:
            values = np.hstack([values, arrays["vectors"] * arrays["vector_scales"]])
        yield from ((letters[start:stop], values[start:stop]) for start, stop in pairwise(arrays["offsets"]))
