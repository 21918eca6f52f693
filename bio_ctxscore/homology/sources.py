"""What users give to a search, as a stream of records of one kind."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from bio_ctxscore.context.structure_prediction import Prediction
from bio_ctxscore.errors import InputError, InputWarning, SettingError
from bio_ctxscore.formats.alignments import ALIGNMENT_SUFFIXES, read_alignments
from bio_ctxscore.formats.coordinates import STRUCTURE_SUFFIXES
from bio_ctxscore.formats.database import is_database
from bio_ctxscore.formats.fasta import read_fasta
from bio_ctxscore.formats.ffindex import database_prefix, list_entries
from bio_ctxscore.formats.files import PathLike, files_in, suffix_of
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.hmm.model import HMM_SUFFIXES, ProfileHMM, is_pyhmmer_hmm, read_hhsuite_entry, read_hmms
from bio_ctxscore.inputs import as_alignment, as_sequence, is_instance
from bio_ctxscore.profiles import Profile
from bio_ctxscore.structure.template import Template, is_biopython_structure, read_templates, templates_of_biopython

_READERS: dict[str, Callable[[PathLike], Iterable[Any]]] = {
    "sequence": read_fasta,
    "alignment": read_alignments,
    "structure": read_templates,
    "hmm": read_hmms,
}
_KIND_OF_SUFFIX = (
    dict.fromkeys(HMM_SUFFIXES, "hmm")
    | dict.fromkeys(ALIGNMENT_SUFFIXES, "alignment")
    | dict.fromkeys({*STRUCTURE_SUFFIXES, ".dssp"}, "structure")
)
_KIND_OF_CLASS = {
    SequenceRecord: "sequence",
    MSA: "alignment",
    Profile: "alignment",
    Prediction: "alignment",
    Template: "structure",
    ProfileHMM: "hmm",
}


def kind_of(record: Any) -> str:
    return _KIND_OF_CLASS[type(record)]


def read_records(path: PathLike, kind: str | None = None) -> Iterator[Any]:
    """Yield the entries of a file or folder. Without `kind`, each file's name says what it holds."""
    if kind is not None and kind not in _READERS:
        raise SettingError(f"'{kind}' is not a type of input; use one of {', '.join(_READERS)}")
    if prefix := database_prefix(path):
        for entry in list_entries(prefix):
            yield from read_hhsuite_entry(prefix, entry)
        return
    for file in files_in(path):
        if is_database(file):
            raise InputError(f"{file}: a database can only be the targets of a search, on its own")
        yield from _READERS[kind or _KIND_OF_SUFFIX.get(suffix_of(file), "sequence")](file)


def _as_record(value: Any, name: str) -> Any:
    if type(value) in _KIND_OF_CLASS and not isinstance(value, SequenceRecord):
        return value
    if is_pyhmmer_hmm(value):
        return ProfileHMM.from_pyhmmer(value)
    return as_sequence(value, name) or as_alignment(value, name)


def records_of(source: Any, role: str, kind: str | None = None) -> Iterator[Any]:
    """Yield the records of a path, one object or an iterable of objects. `role` names those without an id."""
    if isinstance(source, str | os.PathLike):
        if (
            isinstance(source, str)
            and source.isalpha()
            and source.isupper()
            and not (os.path.exists(source) or database_prefix(source))
        ):
            raise InputError(f"there is no file '{source[:20]}'; to give a sequence, put it in a list")
        yield from read_records(source, kind)
        return
    if is_biopython_structure(source):
        source = [source]
    elif (only := _as_record(source, role)) is not None:
        source = [only]
    elif not isinstance(source, Iterable) or isinstance(source, dict) or is_instance(source, "io", "IOBase"):
        raise TypeError(f"the {role} side must be a path or an iterable of sequences, not {type(source).__name__}")
    for number, value in enumerate(source, 1):
        if isinstance(value, os.PathLike):
            yield from read_records(value, kind)
        elif is_biopython_structure(value):
            yield from templates_of_biopython(value)
        elif (record := _as_record(value, f"{role}_{number}")) is None:
            raise TypeError(f"{role} {number} is a {type(value).__name__}, not a protein sequence or an alignment")
        elif record.letters:
            yield record
        else:
            warnings.warn(f"skipped the empty record '{record.id}'", InputWarning, stacklevel=2)
