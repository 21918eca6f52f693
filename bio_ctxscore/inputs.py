"""Any host library's sequence or alignment as our plain records. Imports no library that is not loaded yet."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.records import MSA, SequenceRecord, clean_chains, clean_letters


def is_instance(value: Any, module: str, *names: str) -> bool:
    """Test against classes of a module, which cannot have instances unless it is loaded."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in names))


def _text(value: Any) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes | bytearray) else str(value or "")


def _as_text_mode(value: Any) -> Any:
    if not is_instance(value, "pyhmmer.easel", "DigitalSequence", "DigitalMSA"):
        return value
    if not value.alphabet.is_amino():
        raise InputError(f"'{_text(value.name)}' holds nucleotides; translate it first")
    return value.textize()


def _fields(value: Any) -> tuple[str, str, str] | None:
    """Return the id, the description and the letters as given, or None for something that is not a sequence."""
    if isinstance(value, SequenceRecord):
        return value
    if isinstance(value, str | bytes | bytearray):
        return "", "", _text(value)
    if is_instance(value, "Bio.Seq", "Seq", "MutableSeq"):
        return "", "", _defined(value, "a Seq")
    if is_instance(value, "Bio.SeqRecord", "SeqRecord"):
        name = "" if value.id in (None, "<unknown id>") else value.id
        description = "" if value.description == "<unknown description>" else value.description
        return name, description.removeprefix(name + " ") if description != name else "", _defined(value.seq, name)
    if is_instance(value, "skbio.sequence", "Sequence"):
        name = _text(value.metadata.get("id"))
        if is_instance(value, "skbio.sequence", "DNA", "RNA"):
            raise InputError(f"'{name}' holds nucleotides; translate it first")
        return name, _text(value.metadata.get("description")), str(value)
    if is_instance(value, "pyhmmer.easel", "Sequence"):
        return _text(value.name), _text(value.description), _as_text_mode(value).sequence
    return None


def _defined(seq: Any, name: str) -> str:
    if seq is None or not getattr(seq, "defined", True):
        raise InputError(f"{name or 'a record'} has no defined residues")
    return str(seq)


def as_sequence(value: Any, default_id: str = "sequence") -> SequenceRecord | None:
    """Return a clean record, which may be empty, or None if `value` is not a sequence."""
    fields = _fields(value)
    if fields is None:
        return None
    name = "_".join(fields[0].split()) or default_id
    return SequenceRecord(name, fields[1], clean_letters(fields[2], f"'{name}'"))


def as_chains(value: Any, default_id: str) -> list[SequenceRecord] | None:
    """As `as_sequence`, but chains joined by ':' are a record each."""
    fields = _fields(value)
    if fields is None:
        return None
    name = "_".join(fields[0].split()) or default_id
    return clean_chains(name, fields[1], fields[2], f"'{name}'") or [SequenceRecord(name, fields[1], "")]


def _header(value: Any, number: int) -> str:
    name, description, _ = _fields(value) or ("", "", "")
    return f"{name or f'row_{number}'} {description}".strip()


def _family(value: Any) -> tuple[Any, Any, Any]:
    """Return the name, accession and reference line that a host's alignment holds. Each may be missing."""
    if is_instance(value, "pyhmmer.easel", "MSA"):
        return value.name, value.accession, value.reference
    if is_instance(value, "skbio.alignment", "TabularMSA"):
        reference = value.positional_metadata.get("RF", ()) if value.has_positional_metadata() else ()
        metadata = value.metadata if value.has_metadata() else {}
        return metadata.get("ID"), metadata.get("AC"), "".join(map(str, reference))
    # Biopython's two classes, which have these attributes only if a reader set them.
    own, columns = getattr(value, "annotations", {}), getattr(value, "column_annotations", {})
    reference = columns.get("reference coordinate annotation") or columns.get("reference_annotation")
    return own.get("identifier"), own.get("accession"), reference or columns.get("state", "").replace("I", ".")


def _gapped_rows(alignment: Any) -> list[str]:
    """Biopython reads all rows' coordinates to give one row, which takes minutes for a thousand."""
    steps = np.diff(alignment.coordinates)
    if ((steps != 0) & (steps != np.abs(steps).max(axis=0, initial=0))).any():  # Reversed or translated rows.
        return list(alignment)
    widths, rows = steps.max(axis=0, initial=0), []
    for member, corners, own in zip(alignment.sequences, alignment.coordinates, steps, strict=True):
        row, aligned = np.full(widths.sum(), "-"), member[corners[0] : corners[-1]]
        row[np.repeat(own > 0, widths)] = list((_fields(aligned) or ("", "", aligned))[2])
        rows.append(row.tobytes().decode("utf-32"))
    return rows


def as_alignment(value: Any, default_id: str = "alignment") -> MSA | None:
    """Return our form of an alignment, or None if `value` is not one. `value` is left as it is."""
    if isinstance(value, MSA):
        return value
    if is_instance(value, "Bio.Align", "Alignment"):
        members, rows = value.sequences, _gapped_rows(value)
    elif is_instance(value, "Bio.Align", "MultipleSeqAlignment") or is_instance(value, "skbio.alignment", "TabularMSA"):
        members = list(value)
        rows = [(_fields(member) or ("", "", ""))[2] for member in members]
    elif is_instance(value, "pyhmmer.easel", "MSA"):
        text = _as_text_mode(value)
        members = [SequenceRecord(_text(row_name), "", "") for row_name in text.names]
        rows = list(text.alignment)
    else:
        return None
    name, accession, reference = map(_text, _family(value))
    headers, place = [_header(member, number) for number, member in enumerate(members, 1)], f"'{name or default_id}'"
    msa = MSA.from_rows(headers, rows, place, reference=reference)
    msa.refuse_nucleotides(place)
    return replace(msa, id="_".join(name.split()) or (default_id if msa.id == "row_1" else msa.id), accession=accession)


def as_record(value: Any, default_id: str = "sequence") -> SequenceRecord | MSA:
    """Return a sequence that has residues, or an alignment."""
    record = as_sequence(value, default_id) or as_alignment(value, default_id)
    if record is None:
        raise TypeError(f"expected a protein sequence or an alignment, not {type(value).__name__}")
    if not record.letters:
        raise InputError(f"'{record.id}' has no residues")
    return record
