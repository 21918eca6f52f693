"""Our own model files: .npz archives that carry a kind and a format version."""

import os
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.files import PathLike, write_atomically

FORMAT_VERSION = 2  # Since 2, heads record any encoder's name, where 1 had a bare ESM-2 name.


class Archive(dict[str, Any]):
    """Arrays by name. A missing one is the file's fault."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        with open(path, "rb") as file:
            try:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                    super().__init__(arrays)
            except MemoryError:
                raise
            except Exception as error:  # Damage shows as almost any error of the zip and array readers.
                raise InputError(f"{path}: not a whole .npz archive of plain arrays ({error})") from error

    def __missing__(self, name: str) -> NoReturn:
        raise InputError(f"{self.path}: the archive has no array '{name}'; is it the right file?")


def read_model(path: PathLike) -> tuple[str, Archive]:
    """Return the kind of model in a file, and its arrays."""
    arrays = Archive(path)
    if arrays["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path}: format version {arrays['format_version']} is newer than ours; upgrade bio_ctxscore")
    return str(arrays["kind"]), arrays


def as_group(arrays: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Name one part's arrays, so that they can share a file with others."""
    return {prefix + name: array for name, array in arrays.items()}


def named_group(arrays: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def kind_of_model(path: PathLike) -> str | None:
    """Return the kind of one of our model files, or None for anything else."""
    return read_model(path)[0] if os.fspath(path).endswith(".npz") and os.path.isfile(path) else None


def write_model(path: PathLike, kind: str, arrays: Mapping[str, Any]) -> None:
    with write_atomically(path, "wb") as file:
        np.savez(file, **{**arrays, "kind": kind, "format_version": FORMAT_VERSION})
