"""ctxscore msa"""

from argparse import Namespace
from typing import Any

from bio_ctxscore.cli import common
from bio_ctxscore.errors import SettingError

_FORMATS = ("fasta", "stockholm", "clustal", "a3m", "a2m")


def add_command(commands: Any) -> None:
    parser = commands.add_parser("msa", help="make a multiple alignment")
    parser.add_argument("sequences", nargs="+", help="files or folders of sequences and structures, or -")
    parser.add_argument("--format", choices=_FORMATS, help="default: as the name of the output says, or else fasta")
    parser.add_argument("--scorer", metavar="NAME", help="context, esm2, crf, a matrix, or a model file")
    parser.add_argument("--type", choices=common.INPUT_TYPES, help="what the files hold, if their names do not say")
    common.add_threads(parser)
    common.add_output(parser)
    parser.set_defaults(run=run)


def _format(options: Namespace) -> str:
    from bio_ctxscore.formats.alignments import alignment_format

    named = alignment_format(options.output or "", default="")
    if named and options.format not in (None, named):
        raise SettingError(f"{options.output}: the name says {named}, but --format says {options.format}; change one")
    return options.format or named or "fasta"


def run(options: Namespace) -> None:
    from bio_ctxscore.formats.alignments import write_alignment_to
    from bio_ctxscore.multiple.aligning import align_members, read_members

    format, inputs = _format(options), (*options.sequences, options.scorer)
    common.refuse_overwriting(options.output, *inputs)
    records = [record for path in options.sequences for record in read_members(path, options.type)]
    aligned = align_members(records, options.scorer, options.threads)
    msa = aligned.to_msa(by_occupancy=format not in ("a3m", "a2m"))
    assert msa.original is not None
    by_column = aligned.column_confidence[msa.original.places]
    with common.open_output(options.output, *inputs) as file:
        write_alignment_to(file, msa, format, residue_posteriors=aligned.confidence, column_posteriors=by_column)
