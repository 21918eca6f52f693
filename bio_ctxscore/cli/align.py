"""ctxscore align"""

from argparse import Namespace
from typing import Any

from bio_ctxscore.cli import common
from bio_ctxscore.errors import SettingError


def add_command(commands: Any) -> None:
    parser = commands.add_parser("align", help="align each query with each target")
    parser.add_argument("target", help="a file, or - for standard input")
    parser.add_argument("query", help="a file, or - for standard input")
    parser.add_argument("--mode", choices=("local", "global"), default="global", help="global leaves end gaps free")
    parser.add_argument(
        "--precision", type=float, metavar="P", help="maximise expected accuracy, aligning pairs likelier than P"
    )
    parser.add_argument("--format", choices=("text", "fasta", "clustal", "phylip", "sam", "psl"), default="text")
    common.add_output(parser)
    common.add_types(parser, "query", "target")
    common.add_scoring(parser)
    parser.set_defaults(run=run)


def _text(alignment: Any, target: Any, query: Any, options: Namespace) -> str:
    from bio_ctxscore.formats.display import display_alignment

    label = "Score" if options.precision is None else "Expected correct pairs"
    titles = (f"{role}: {side.id} {side.description}".rstrip() for role, side in (("Target", target), ("Query", query)))
    if alignment is None:
        return "\n".join([*titles, "Nothing aligns", "", ""])
    body = display_alignment(target.letters, query.letters, alignment.coordinates.T)
    return "\n".join([*titles, f"{label}: {alignment.score:g}", "", body])


def run(options: Namespace) -> None:
    from bio_ctxscore.homology.sources import read_records
    from bio_ctxscore.plugins.biopython import ContextAligner

    if options.target == options.query == "-":
        raise SettingError("only one side can come from standard input")
    aligner = ContextAligner(scorer=common.chosen_scorer(options), mode=options.mode)
    targets = list(read_records(options.target, options.target_type))
    with common.open_output(options.output, options.target, options.query, options.scorer) as file:
        for query in common.with_progress(read_records(options.query, options.query_type), "queries", options.output):
            for target in targets:
                if options.precision is None:
                    alignment = next(iter(aligner.align(target, query)), None)
                else:
                    alignment = aligner.align_accurately(target, query, precision=options.precision)
                    alignment = alignment if alignment.length else None
                if options.format == "text":
                    file.write(_text(alignment, target, query, options))
                elif alignment is not None:
                    file.write(alignment.format(options.format))
