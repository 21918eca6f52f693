"""Options and output that the commands share."""

import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from bio_ctxscore.errors import SettingError

INPUT_TYPES = ("sequence", "alignment", "hmm", "structure")


def add_output(parser: ArgumentParser, text: str = "write here instead of standard output") -> None:
    parser.add_argument("-o", "--output", metavar="PATH", help=text)


def add_types(parser: ArgumentParser, *roles: str) -> None:
    for role in roles:
        parser.add_argument(f"--{role}-type", choices=INPUT_TYPES, help="what the file holds, if its name does not say")


def add_admixture(parser: Any) -> None:
    parser.add_argument("--admixture", type=float, help="the provider's share of a single sequence's profile, 0 to 1")
    parser.add_argument("--half-neff", type=float, help="how slowly that share falls as an alignment gets deeper")


def add_scoring(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("scoring")
    group.add_argument("--scorer", metavar="NAME", help="context, esm2, crf, threading, a matrix, or a model file")
    add_admixture(group)
    group.add_argument("--offset", type=float, metavar="BITS", help="added to the score of every pair")
    group.add_argument("--open-gap-score", type=float, metavar="SCORE", help="of a gap's first residue, such as -11")
    group.add_argument("--extend-gap-score", type=float, metavar="SCORE", help="of each later one, such as -1")


def add_threads(parser: ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="default: all cores")


def add_workers(parser: ArgumentParser) -> None:
    add_threads(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to share the shards among")


@contextmanager
def cluster(address: str | None) -> Iterator[Any]:
    """Yield an executor on a Dask cluster, or None without an address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise SettingError('--scheduler needs Dask: in a clone, run pip install ".[dask]"') from error
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingError(f"{address}: no Dask scheduler answers there ({error}); check the address") from error
    with client:
        yield client.get_executor(pure=False)


def given(options: Namespace, *names: str) -> dict[str, Any]:
    """The options that were set, so that the library's defaults hold for the rest."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def chosen_gaps(options: Namespace) -> dict[str, Any]:
    gaps = given(options, "open_gap_score", "extend_gap_score")
    if not all(score <= 0 for score in gaps.values()):
        raise SettingError("gap scores are negative, such as --open-gap-score -11")
    return gaps


def chosen_scorer(options: Namespace, *, with_gaps: bool = True) -> Any:
    """None if the inputs are to decide."""
    from bio_ctxscore.scoring.scorers import WithGaps, load_scorer

    scorer, settings = options.scorer, given(options, "admixture", "half_neff", "offset")
    if settings:
        scorer = load_scorer(scorer or "context", **settings)
    if with_gaps and (gaps := chosen_gaps(options)):
        return WithGaps(scorer and load_scorer(scorer), **gaps)
    return scorer


def refuse_overwriting(output: Any, *inputs: Any) -> None:
    """Fail before the work rather than after it."""
    from bio_ctxscore.formats import files

    files.refuse_overwriting(output, inputs)


@contextmanager
def open_output(path: Any, *inputs: Any, mode: str = "w") -> Iterator[IO[Any]]:
    from bio_ctxscore.formats.files import naming_full_disk, write_atomically

    if path not in (None, "-"):
        with write_atomically(path, mode, inputs) as file:
            yield file
        return
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    with naming_full_disk("standard output"):
        yield sys.stdout.buffer if "b" in mode else sys.stdout
        sys.stdout.flush()


class Folder:
    """Gives each entry a file of its own, whatever its id holds and however often that recurs, but never an input."""

    def __init__(self, path: str, *inputs: Any) -> None:
        from bio_ctxscore.formats.files import InputGuard

        self.path, self.counts, self.guard = Path(path), dict[str, int](), InputGuard(inputs)
        self.path.mkdir(parents=True, exist_ok=True)

    def file_for(self, name: str, suffix: str) -> Path:
        base = stem = re.sub(r"^[.-]|[^\w.-]", "_", name, flags=re.ASCII)[:100]
        while stem.lower() in self.counts:
            self.counts[base.lower()] += 1
            stem = f"{base}_{self.counts[base.lower()]}"
        self.counts[stem.lower()] = 1
        self.guard.check(path := self.path / f"{stem}{suffix}")
        return path


def names_folder(path: str | None) -> bool:
    return path is not None and (os.path.isdir(path) or path.endswith(("/", os.sep)))


def with_progress[Item](items: Iterable[Item], unit: str, output: str | None) -> Iterable[Item]:
    """Count on a terminal, unless the results go there too."""
    if not sys.stderr.isatty() or (output in (None, "-") and sys.stdout.isatty()):
        return items
    from bio_ctxscore.formats.progress import progress

    return progress(items, unit=unit)
