"""ctxscore profile"""

import sys
from argparse import Namespace
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from bio_ctxscore.cli import common
from bio_ctxscore.errors import SettingError

_FORMATS = ("hmm", "hhm", "pssm", "asn", "npy")
_MANY_IN_A_FILE = ("hmm", "hhm")


def add_command(commands: Any) -> None:
    parser = commands.add_parser("profile", help="write a profile for each sequence or alignment")
    parser.add_argument("input", help="a file or folder, or - for standard input")
    parser.add_argument("--format", choices=_FORMATS, help="default: as the name of the output says")
    parser.add_argument("--provider", metavar="NAME", help="default: context, or structure for a structure")
    common.add_admixture(parser)
    parser.add_argument("--max-identity", type=float, metavar="F", help="drop rows more alike than this (default 0.9)")
    parser.add_argument("--depth", type=int, metavar="N", help="keep this many diverse rows (default 200; 0 for all)")
    common.add_threads(parser)
    common.add_output(parser, "a file, or a folder/ to hold a file each (default: standard output)")
    parser.add_argument("--type", choices=common.INPUT_TYPES, help="what the file holds, if its name does not say")
    parser.set_defaults(run=run)


def _render(record: Any, provider: Any, options: Namespace) -> bytes:
    from bio_ctxscore.formats.records import MSA
    from bio_ctxscore.plugins.exports import EXPORTS
    from bio_ctxscore.profiles import Profile

    filters = common.given(options, "max_identity", "depth")
    if options.depth == 0:
        filters["depth"] = None
    source = Profile.from_alignment(record, **filters) if isinstance(record, MSA) else record
    if options.format == "hmm" and isinstance(record, MSA) and record.original:
        source = replace(source, alignment=record)  # hmmalign --mapali wants the checksum of all the file's rows.
    return EXPORTS[options.format](source, provider, common.given(options, "admixture", "half_neff"))


def _format(options: Namespace) -> str:
    from bio_ctxscore.formats.files import suffix_of

    named = "" if common.names_folder(options.output) else suffix_of(options.output or "")[1:]
    if options.format is None and named not in _FORMATS:
        raise SettingError(f"give --format, one of {', '.join(_FORMATS)}")
    # PSI-BLAST's users call its ASN.1 checkpoints .pssm too.
    if named in _FORMATS and options.format not in (None, named) and (named, options.format) != ("pssm", "asn"):
        raise SettingError(f"{options.output}: the name says {named}, but --format says {options.format}; change one")
    return options.format or named


def run(options: Namespace) -> None:
    from bio_ctxscore.context.torch_threads import torch_threads

    with torch_threads(options.threads):
        _write_profiles(options)


def _write_profiles(options: Namespace) -> None:
    from bio_ctxscore.context.providers import load_provider
    from bio_ctxscore.homology.sources import read_records
    from bio_ctxscore.homology.threads import map_in_order

    options.format = _format(options)
    provider, records = options.provider and load_provider(options.provider), read_records(options.input, options.type)
    opening = list(islice(records, 2))
    results = map_in_order(lambda r: (r.id, _render(r, provider, options)), chain(opening, records), options.threads)
    counted = common.with_progress(results, "profiles", options.output)
    if common.names_folder(options.output):
        folder = common.Folder(options.output, options.input, options.provider)
        for name, data in counted:
            with common.open_output(folder.file_for(name, f".{options.format}"), mode="wb") as file:
                file.write(data)
        return
    if len(opening) > 1 and options.format not in _MANY_IN_A_FILE:
        raise SettingError(f"{options.input}: several {options.format} profiles need a folder; use -o FOLDER/")
    if options.format == "npy" and options.output is None and sys.stdout.isatty():
        raise SettingError("npy is binary; use -o FILE.npy")
    with common.open_output(options.output, options.input, options.provider, mode="wb") as file:
        for _, data in counted:
            file.write(data)
