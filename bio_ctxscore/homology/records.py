"""Targets as the arrays of a shard, and back. A shard holds them whole, so that any scorer can encode them."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import decode, encode, offsets_of
from bio_ctxscore.formats.a3m import parse_a3m, write_a3m
from bio_ctxscore.formats.database import Arrays
from bio_ctxscore.formats.ffindex import Entry, first_sequence
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.hmm.comparison import FiveStateModel
from bio_ctxscore.hmm.model import ProfileHMM, as_hmm, read_hhsuite_entry
from bio_ctxscore.hmm.transitions import normalised
from bio_ctxscore.kernels.hmm import D_D, M_M
from bio_ctxscore.profiles import Profile
from bio_ctxscore.structure import Template


def _texts(name: str, texts: Sequence[str]) -> dict[str, Any]:
    parts = [text.encode("utf-8", "replace") for text in texts]
    return {f"{name}s": np.frombuffer(b"".join(parts), np.uint8), f"{name}_offsets": offsets_of(parts)}


def _text(arrays: Arrays, name: str, k: int) -> str:
    start, stop = arrays[f"{name}_offsets"][k : k + 2]
    return arrays[f"{name}s"][start:stop].tobytes().decode()


def _sequence_arrays(records: Sequence[Any]) -> dict[str, Any]:
    letters = [record.letters for record in records]
    headers = _texts("header", [f"{record.id} {record.description}" for record in records])
    return headers | {"codes": encode("".join(letters)), "offsets": offsets_of(letters)}


def _sequence(arrays: Arrays, k: int) -> SequenceRecord:
    name, _, description = _text(arrays, "header", k).partition(" ")
    return SequenceRecord(name, description, decode(arrays["codes"][slice(*arrays["offsets"][k : k + 2])]))


def _structure_arrays(templates: Sequence[Template]) -> dict[str, Any]:
    return _sequence_arrays(templates) | {
        "states": np.frombuffer("".join(each.secondary_structure for each in templates).encode(), np.uint8),
        "accessibility": np.concatenate([each.accessibility for each in templates], dtype=np.float32),
        "numbers": np.array([number.encode("ascii", "replace") for t in templates for number in t.residue_numbers]),
    }


def _structure(arrays: Arrays, k: int) -> Template:
    rows = slice(*arrays["offsets"][k : k + 2])
    numbers, states = arrays["numbers"][rows].astype(str).tolist(), arrays["states"][rows].tobytes().decode()
    return Template(*_sequence(arrays, k), states, arrays["accessibility"][rows], numbers)


def _a3m(alignment: MSA | None) -> str:
    if alignment is not None:
        write_a3m(text := io.StringIO(), replace(alignment, annotations={}))
    return "" if alignment is None else text.getvalue()


_PROFILE_FIELDS = "has_pseudocounts", "annotations", "has_prior", "accession"


def _model_arrays(models: Sequence[ProfileHMM]) -> dict[str, Any]:
    profiles = [model.profile for model in models]
    fields = [[model.neff, {name: getattr(model.profile, name) for name in _PROFILE_FIELDS}] for model in models]
    return {
        **_sequence_arrays(models),
        **_texts("row", [_a3m(profile.alignment) for profile in profiles]),
        **_texts("field", [json.dumps(each) for each in fields]),
        "emissions": np.vstack([np.column_stack([each.frequencies, each.neff]) for each in profiles], dtype="f"),
        "transitions": np.vstack([np.hstack([each.transitions, each.state_neffs]) for each in models], dtype="f"),
    }


def _model(arrays: Arrays, k: int) -> ProfileHMM:
    record, (start, stop), rows = _sequence(arrays, k), arrays["offsets"][k : k + 2], _text(arrays, "row", k)
    alignment = parse_a3m(rows, record.id, record.id)[0] if rows else None
    alignment = alignment if alignment is not None and alignment.matches.shape[1] == stop - start else None
    nodes = slice(start + k, stop + k + 1)  # Each model has a begin state too.
    if "columns" in arrays:
        return _model_of_version_2(record, alignment, arrays["columns"][nodes], np.exp(arrays["summaries"][k, 1]))
    (neff, fields), emissions = json.loads(_text(arrays, "field", k)), arrays["emissions"][start:stop].astype(float)
    if emissions[:, 20].max() == 1 and np.allclose(
        (plain := Profile.from_alignment(record)).frequencies, emissions[:, :20]
    ):
        emissions[:, :20] = plain.frequencies  # A lone sequence stays exactly one.
    transitions = arrays["transitions"][nodes].astype(float)
    profile = Profile(*record, emissions[:, :20], emissions[:, 20], alignment, **fields)
    return ProfileHMM(profile, transitions[:, :7], transitions[:, 7:], neff)


def _model_of_version_2(record: SequenceRecord, alignment: MSA | None, columns: Any, neff: float) -> ProfileHMM:
    """Those databases hold a model's rows if it had any, and its emissions and transitions with pseudocounts."""
    if alignment is not None and len(alignment.matches) > 1 and alignment.letters == record.letters:
        return as_hmm(replace(alignment, id=record.id, description=record.description))
    factors = np.where([0, 1, 1, 0, 1, 0, 1], FiveStateModel.gap_factor, 1)
    transitions, depths = normalised(np.exp2(columns[:, M_M : D_D + 1] / factors)), np.full(len(columns), float(neff))
    profile = Profile(*record, columns[1:, :20].astype(float), depths[1:], alignment, has_pseudocounts=True)
    return ProfileHMM(profile, transitions, np.full((len(columns), 3), 5.0), float(neff))


def sketches(prefix: str, entries: Sequence[Entry]) -> Iterator[SequenceRecord]:
    """Yield each entry of an HH-suite database as its first sequence. The description says where the rest lies."""
    for entry in entries:
        yield SequenceRecord("entry", json.dumps([prefix, *entry]), first_sequence(prefix, entry))


def _hhsuite_entry(arrays: Arrays, k: int) -> ProfileHMM:
    prefix, *entry = json.loads(_sequence(arrays, k).description)
    return as_hmm(next(read_hhsuite_entry(prefix, Entry(*entry))))


# By layout: the arrays of consecutive targets, and one target from those.
LAYOUTS: dict[str, tuple[Callable[[Any], dict[str, Any]], Callable[[Arrays, int], Any]]] = {
    "sequence": (_sequence_arrays, _sequence),
    "structure": (_structure_arrays, _structure),
    "model": (_model_arrays, _model),
    "sketch": (_sequence_arrays, _hhsuite_entry),
}
