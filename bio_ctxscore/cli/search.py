"""ctxscore search"""

import os
from argparse import BooleanOptionalAction, Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

from bio_ctxscore.cli import common
from bio_ctxscore.errors import SettingError


def add_command(commands: Any) -> None:
    parser = commands.add_parser("search", help="find the homologues of queries among targets")
    parser.add_argument("queries", help="a file or folder, or - for standard input")
    parser.add_argument("targets", help="a file, a folder or a database")
    parser.add_argument("--evalue", type=float, help="report hits up to this E-value (default 10)")
    parser.add_argument("--max-hits", type=int, metavar="N", help="report at most this many hits a query")
    parser.add_argument("--database-size", type=float, metavar="N", help="the number of targets that E-values assume")
    parser.add_argument("--iterations", type=int, metavar="N", help="rounds that add hits to the query (default 1)")
    parser.add_argument("--inclusion-evalue", type=float, metavar="E", help="add hits up to this (default 0.01)")
    parser.add_argument("--save-alignment", metavar="PATH", help="a file for one query, or a folder/ of A3Ms")
    common.add_workers(parser)
    parser.add_argument("--architecture", action="store_true", help="keep the best of domains that overlap")
    parser.add_argument(
        "--format",
        choices=("tabular", "text", "domains", "table", "hhr"),
        default="tabular",
        help="domains is for annotation; table and hhr need models as the targets",
    )
    parser.add_argument("--outfmt", metavar="'6 NAMES'", help="columns by BLAST's names, such as '6 std qlen stitle'")
    for name in "identity", "query-coverage", "target-coverage":
        parser.add_argument(f"--min-{name}", type=float, metavar="F", help="report and include domains from this share")
    parser.add_argument("--prefilter", action=BooleanOptionalAction, help="default: on for large databases")
    common.add_output(parser, "a file instead of standard output, or a folder/ for a file a query")
    common.add_types(parser, "query", "target")
    common.add_scoring(parser)
    parser.set_defaults(run=run)


def _only(results: Iterator[Any], complaint: str) -> Iterator[Any]:
    """Fail before anything is written if there are several."""
    if len(opening := list(islice(results, 2))) > 1:
        raise SettingError(complaint)
    return iter(opening)


def run(options: Namespace) -> None:
    from bio_ctxscore.formats.alignments import alignment_format
    from bio_ctxscore.homology.reports import REPORTS, Report, table_of
    from bio_ctxscore.homology.searching import search

    names = "evalue max_hits database_size iterations inclusion_evalue prefilter threads query_type target_type"
    names += " min_identity min_query_coverage min_target_coverage architecture"
    if options.outfmt is not None and options.format != "tabular":
        raise SettingError("--outfmt chooses the columns of the tabular format; leave --format out")
    report = REPORTS[options.format] if options.outfmt is None else Report(table_of(options.outfmt))
    inputs, saved = (options.queries, options.targets, options.scorer), options.save_alignment
    common.refuse_overwriting(saved, *inputs)
    alignments, reports = (
        common.Folder(path, *inputs) if common.names_folder(path) else None for path in (saved, options.output)
    )
    if saved and not alignments:
        if options.output and os.path.realpath(saved) == os.path.realpath(options.output):
            raise SettingError(f"{saved}: the hits and the alignment need a file each")
        alignment_format(saved)  # A wrong name fails before the search.
    with ExitStack() as stack:
        file = None if reports else stack.enter_context(common.open_output(options.output, *inputs))
        settings = common.given(options, *names.split())
        settings["keep_alignment"] = bool(saved)
        executor = stack.enter_context(common.cluster(options.scheduler))
        results = search(*inputs[:2], scorer=common.chosen_scorer(options), executor=executor, **settings)
        if file and report.is_for_one_query:
            results = _only(results, f"{options.format} holds one query; add -o FOLDER/ for a file each")
        if saved and not alignments:
            results = _only(results, f"{saved}: several queries need a folder for their alignments; end it with /")
        for number, hits in enumerate(common.with_progress(results, "queries", options.output)):
            if reports:
                with common.open_output(reports.file_for(hits.query.id, report.suffix)) as own:
                    own.write(report.header + report.of(hits))
            elif file:
                file.write(report.header * (number == 0) + report.of(hits))
            if saved:
                hits.save_alignment(alignments.file_for(hits.query.id, ".a3m") if alignments else saved)
