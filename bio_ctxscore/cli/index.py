"""ctxscore index"""

from argparse import Namespace
from typing import Any

from bio_ctxscore.cli import common


def add_command(commands: Any) -> None:
    parser = commands.add_parser("index", help="prepare alignments, HMMs or sequences once, for many searches")
    parser.add_argument("targets", help="a file, a folder or an HH-suite database")
    parser.add_argument("-o", "--output", required=True, metavar="DATABASE")
    parser.add_argument("--scorer", metavar="NAME", help="the provider of the models' pseudocounts (default context)")
    parser.add_argument("--threads", type=int, metavar="N", help="default: all cores")
    common.add_types(parser, "target")
    parser.set_defaults(run=run)


def run(options: Namespace) -> None:
    from bio_ctxscore.homology.database import index

    common.refuse_overwriting(options.output, options.targets, options.scorer)
    index(options.targets, options.output, **common.given(options, "scorer", "threads", "target_type"))
