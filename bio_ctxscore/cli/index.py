"""ctxscore index"""

from argparse import Namespace
from typing import Any

from bio_ctxscore.cli import common


def add_command(commands: Any) -> None:
    parser = commands.add_parser("index", help="prepare targets once; the same command resumes after an interruption")
    parser.add_argument("targets", help="a file, a folder or an HH-suite database")
    parser.add_argument("-o", "--output", required=True, metavar="DATABASE")
    parser.add_argument("--scorer", metavar="NAME", help="default: context, or threading for structures")
    common.add_workers(parser)
    common.add_types(parser, "target")
    parser.set_defaults(run=run)


def run(options: Namespace) -> None:
    from bio_ctxscore.homology.indexing import index

    settings = common.given(options, "scorer", "threads", "target_type")
    with common.cluster(options.scheduler) as executor:
        index(options.targets, options.output, executor=executor, **settings)
