"""Model-labelled proteins: a teacher's predictions, as a folder of profile arrays."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import FROM_NCBI, TO_NCBI, Floats, offsets_of
from bio_ctxscore.context.neural import RESIDUES, NeuralProvider
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.arrays import Archive, write_model
from bio_ctxscore.formats.files import PathLike, files_in
from bio_ctxscore.portions import portions
from bio_ctxscore.training.epochs import Report

_PART_RESIDUES = 100_000
_BATCH_RESIDUES = 8_000
_NEFF = 4.0  # What a label weighs beside the columns of real alignments.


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
        batches = portions(part, len, _BATCH_RESIDUES)
        found = np.vstack([reading.probabilities for batch in batches for reading in teacher.read_sequences(batch)])
        scaled = np.rint(255 * found).astype(np.uint8)
        arrays = {
            "residues": residues,
            "offsets": offsets_of(part),
            "freqs": scaled[:, RESIDUES][:, TO_NCBI],
            "neff": np.full(len(residues), _NEFF, np.float16),
            "structure": scaled[:, : RESIDUES.start],
            "teacher": teacher.fingerprint,
        }
        write_model(path, "labels", arrays)
        if report:
            report(number + 1, len(parts), float((found * np.log2(20 * found + 1e-9))[:, RESIDUES].sum(axis=1).mean()))


def read_labels(folder: PathLike) -> Iterator[tuple[str, Floats]]:
    """Yield each sequence with the teacher's probabilities."""
    for path in files_in(folder):
        arrays = Archive(path)
        letters = arrays["residues"].tobytes().decode()
        values = np.hstack([arrays["structure"], arrays["freqs"][:, FROM_NCBI]]) / np.float32(255)
        yield from ((letters[start:stop], values[start:stop]) for start, stop in pairwise(arrays["offsets"]))
