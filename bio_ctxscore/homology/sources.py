"""What users give to a search, as a stream of records of one kind."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bio_ctxscore.context.structure_prediction import Prediction
from bio_ctxscore.errors import EmptyRecordError, InputError, InputWarning, SettingError
from bio_ctxscore.formats.alignments import ALIGNMENT_SUFFIXES, read_alignments
from bio_ctxscore.formats.coordinates import STRUCTURE_SUFFIXES
from bio_ctxscore.formats.database import is_database
from bio_ctxscore.formats.entries import read_each, warn_skipped
from bio_ctxscore.formats.fasta import SEQUENCE_SUFFIXES, read_fasta, starts_like_sequences
from bio_ctxscore.formats.ffindex import database_prefix, list_entries
from bio_ctxscore.formats.files import PRESSED_ENDING, PathLike, files_in, stem_of, suffix_of
from bio_ctxscore.formats.hmmer import HMM_SUFFIXES, pressed_models
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.hmm.model import ProfileHMM, is_pyhmmer_hmm, read_hhsuite_entry, read_hmms
from bio_ctxscore.homology.domains import ModelRecord
from bio_ctxscore.inputs import as_alignment, as_chains, is_instance
from bio_ctxscore.profiles import Profile
from bio_ctxscore.structure.template import Template, is_biopython_structure, read_templates, templates_of_biopython

_READERS: dict[str, Callable[[PathLike], Iterable[Any]]] = {
    "sequence": read_fasta,
    "alignment": read_alignments,
    "structure": read_templates,
    "hmm": read_hmms,
}
_KIND_OF_SUFFIX = (
    dict.fromkeys(SEQUENCE_SUFFIXES, "sequence")
    | dict.fromkeys(HMM_SUFFIXES, "hmm")
    | dict.fromkeys(ALIGNMENT_SUFFIXES, "alignment")
    | dict.fromkeys({*STRUCTURE_SUFFIXES, ".dssp"}, "structure")
)
_NEVER_INPUT = {".json", ".md", ".log", ".png", ".pdf", ".html", ".csv", ".tsv", ".pkl", ".npz", ".npy", ".ffdata"}
_KIND_OF_CLASS = {
    SequenceRecord: "sequence",
    ModelRecord: "sequence",
    MSA: "alignment",
    Profile: "alignment",
    Prediction: "alignment",
    Template: "structure",
    ProfileHMM: "hmm",
}


def kind_of(record: Any) -> str:
    return _KIND_OF_CLASS[type(record)]


def _kind_by_name(path: PathLike, kind: str | None) -> str:
    if kind is not None and kind not in _READERS:
        raise SettingError(f"'{kind}' is not a type of input; use one of {', '.join(_READERS)}")
    return kind or _KIND_OF_SUFFIX.get(suffix_of(pressed_models(path)), "sequence")


def _read_file(path: PathLike, kind: str) -> Iterable[Any]:
    if is_database(path := pressed_models(path)):
        raise InputError(f"{path}: a database can only be the targets of a search, on its own")
    return _READERS[kind](path)


def _is_companion(file: PathLike) -> bool:
    """Whether hmmpress or hmmfetch made it from a file beside it, which is read instead."""
    name = os.fspath(file)
    if name.endswith(".ssi"):
        return os.path.isfile(name.removesuffix(".ssi"))
    return (source := PRESSED_ENDING.sub("", name)) != name and os.fspath(pressed_models(source)) != name


def _kind_in_folder(file: PathLike) -> str | None:
    if (suffix := suffix_of(file)) in _KIND_OF_SUFFIX or suffix in _NEVER_INPUT:
        return _KIND_OF_SUFFIX.get(suffix)
    with suppress(InputError, OSError):
        return "sequence" if starts_like_sequences(file) else None
    return None


def _warn_of_files(files: list[PathLike], folder: PathLike, what: str) -> None:
    if files:
        names = ", ".join(os.path.relpath(file, folder) for file in files[:5]) + ", ..." * (len(files) > 5)
        warn_skipped(f"{len(files):,} {'files' if files[1:] else 'file'} in {folder}, not named as {what}: {names}")


def _chosen_files(folder: PathLike, kind: str | None, of_one_kind: bool) -> dict[PathLike, str]:
    """Return the files of a folder that are to be read, each with its kind, and warn of the others."""
    named = {file: _kind_in_folder(file) for file in files_in(folder) if not _is_companion(file)}
    chosen, what = {file: own for file, own in named.items() if own}, "any type of input"
    if kind and kind in chosen.values():  # Aligned FASTA is named like sequences.
        wanted = {kind, "sequence"} if kind == "alignment" else {kind}
        chosen, what = {file: kind for file, own in chosen.items() if own in wanted}, f"the type '{kind}'"
    elif kind:
        chosen = {file: kind for file in named if suffix_of(file) not in _NEVER_INPUT}
    elif of_one_kind:  # A predictor leaves its alignments beside its structures.
        structures = {file: own for file, own in chosen.items() if own == "structure"}
        if 2 * len(structures) > len(chosen):
            chosen, what = structures, "structures, as most are"
    if not chosen:
        first = os.path.relpath(next(iter(named)), folder)
        raise InputError(
            f"{folder}: no file's name, such as {first}, says what it holds; rename them or set their type"
        )
    _warn_of_files([file for file in named if file not in chosen], folder, what)
    return chosen


def _first_id(file: PathLike, kind: str) -> str | None:
    """Return the name of a file's first family, or its structure's. Sequences may share their ids."""
    if kind in ("sequence", "structure"):
        return stem_of(file) if kind == "structure" else None
    with warnings.catch_warnings(action="ignore", category=InputWarning), suppress(InputError, OSError):
        return next(iter(_read_file(file, kind))).id
    return None


def _labels(files: dict[PathLike, str]) -> dict[PathLike, str]:
    """Label each file whose names would collide with another's by its stem, after its subfolders if needed."""
    ids = {file: _first_id(file, kind) for file, kind in files.items()} if len(files) > 1 else {}
    counts = Counter(ids.values())
    colliding = [file for file, name in ids.items() if name is not None and counts[name] > 1]
    if not colliding:
        return {}
    root = os.path.commonpath([os.path.dirname(os.path.abspath(file)) for file in files])
    folders = {file: Path(os.path.abspath(file)).parent.relative_to(root).parts for file in colliding}
    stems = Counter(stem for _, stem in {(folders[file], stem_of(file)) for file in colliding})
    words = {file: (*folders[file] * (stems[stem_of(file)] > 1), stem_of(file)) for file in colliding}
    return {file: "_".join(" ".join(own).split()) for file, own in words.items()}


def _relabelled(records: Iterable[Any], stem: str, label: str) -> Iterator[Any]:
    """Give an only entry the label as its name, and put it before the names of several."""
    records = iter(records)
    opening = list(islice(records, 2))
    for record in chain(opening, records):
        name = f"{label}_{record.id.removeprefix(f'{stem}_')}" if len(opening) > 1 else label
        yield record.with_id(name) if isinstance(record, ProfileHMM) else replace(record, id=name)


def _read_files(files: dict[PathLike, str], place: PathLike) -> Iterator[Any]:
    labels = _labels(files)

    def read(file: PathLike) -> Iterator[Any]:
        try:
            records = _read_file(file, files[file])
            yield from _relabelled(records, stem_of(file), labels[file]) if file in labels else records
        except OSError as error:
            raise InputError(f"{file}: {error.strerror or error}") from error

    return read_each(files, read, place, "files")


def read_records(path: PathLike, kind: str | None = None, *, of_one_kind: bool = False) -> Iterator[Any]:
    """Yield the entries of a file, a folder or an HH-suite database.

    Without `kind`, each file's name says what it holds. With `of_one_kind`, a folder that holds mostly structures
    gives only those.
    """
    own = _kind_by_name(path, kind)
    if prefix := database_prefix(path):
        if os.path.isdir(path) and prefix != os.fspath(path):
            others = [file for file in files_in(path) if suffix_of(file) in _KIND_OF_SUFFIX]
            _warn_of_files(others, path, "parts of its HH-suite database")
        yield from read_each(list_entries(prefix), partial(read_hhsuite_entry, prefix), prefix, "entries")
    elif os.path.isdir(path):
        yield from _read_files(_chosen_files(path, kind, of_one_kind), path)
    else:
        yield from _read_file(path, own)


def _are_distinct_files(source: Any) -> bool:
    if not isinstance(source, list | tuple) or not all(isinstance(each, os.PathLike) for each in source):
        return False
    return len(set(source)) == len(source) and all(os.path.isfile(p) and not database_prefix(p) for p in source)


def _as_records(value: Any, name: str) -> list[Any] | None:
    """Return a record, or one for each of its chains. None means that `value` is not one thing to search."""
    if type(value) in _KIND_OF_CLASS and not isinstance(value, SequenceRecord):
        return [value]
    if is_pyhmmer_hmm(value):
        return [ProfileHMM.from_pyhmmer(value)]
    if is_biopython_structure(value):
        return templates_of_biopython(value)
    return as_chains(value, name) or ([msa] if (msa := as_alignment(value, name)) else None)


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
        yield from read_records(source, kind, of_one_kind=role == "target")
        return
    if _are_distinct_files(source):
        yield from _read_files({file: _kind_by_name(file, kind) for file in source}, f"the {role} files")
        return
    if (only := _as_records(source, role)) is not None:
        source = only
    elif not isinstance(source, Iterable) or isinstance(source, dict) or is_instance(source, "io", "IOBase"):
        raise TypeError(f"the {role} side must be a path or an iterable of sequences, not {type(source).__name__}")

    def read(entry: tuple[int, Any]) -> Iterable[Any]:
        number, value = entry
        if isinstance(value, os.PathLike):
            return read_records(value, kind)
        if (records := _as_records(value, f"{role}_{number}")) is None:
            raise TypeError(f"{role} {number} is a {type(value).__name__}, not a protein sequence or an alignment")
        if not records[0].letters:
            raise EmptyRecordError(f"the empty record '{records[0].id}'")
        return records

    if role in ("query", "target"):
        yield from read_each(enumerate(source, 1), read, f"the {role} list", "records")
        return
    for entry in enumerate(source, 1):  # Outside a search, a result that lacks a sequence would mislead.
        try:
            yield from read(entry)
        except EmptyRecordError as error:
            warn_skipped(error)
