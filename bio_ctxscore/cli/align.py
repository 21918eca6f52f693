"""ctxscore align"""

import os
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from bio_ctxscore.cli import common
from bio_ctxscore.errors import SettingError

MODELLING = ("pir", "pdb")
FORMATS = ("text", "fasta", "clustal", "phylip", "sam", "psl", *MODELLING)


def add_command(commands: Any) -> None:
    parser = commands.add_parser("align", help="align each query with each target")
    parser.add_argument("target", help="a file, or - for standard input")
    parser.add_argument("query", help="a file, or - for standard input")
    parser.add_argument("--mode", choices=("local", "global"), default="global", help="global leaves end gaps free")
    parser.add_argument(
        "--precision", type=float, metavar="P", help="maximise expected accuracy, aligning pairs likelier than P"
    )
    parser.add_argument("--format", choices=FORMATS, default="text", help="pir and pdb need a structure as the target")
    parser.add_argument("--chain", help="use only this chain of a target structure")
    common.add_threads(parser)
    common.add_output(parser)
    common.add_types(parser, "query", "target")
    common.add_scoring(parser)
    parser.set_defaults(run=run)


def _text(alignment: Any, target: Any, query: Any, options: Namespace) -> str:
    from bio_ctxscore.scoring.tracks import show_alignment

    label = "Score" if options.precision is None else "Expected correct pairs"
    titles = (f"{role}: {side.id} {side.description}".rstrip() for role, side in (("Target", target), ("Query", query)))
    if alignment is None:
        return "\n".join([*titles, "Nothing aligns", "", ""])
    body = show_alignment(target, query, alignment.coordinates.T)
    return "\n".join([*titles, f"{label}: {alignment.score:g}", "", body])


def _for_modelling(alignment: Any, template: Any, query: Any, options: Namespace) -> str:
    import numpy as np

    from bio_ctxscore.formats import modelling

    if alignment is None or not alignment.aligned.size:
        remedy = "use --mode global without --precision" if alignment is None else "choose another template"
        raise SettingError(f"nothing of '{query.id}' aligns with '{template.id}'; {remedy}")
    columns = alignment.indices
    pairs = modelling.without_stranded_ends(columns[:, columns.min(axis=0) >= 0].T)
    if options.format == "pdb":
        return modelling.backbone_pdb(query.letters, pairs[:, 1], template.backbone[pairs[:, 0]])
    in_template, in_query = (row[row >= 0] for row in columns)
    in_template = np.setdiff1d(in_template, template.hetatm)  # MODELLER skips them by default.
    if not len(in_template):
        raise SettingError(f"'{template.id}' aligns only by HETATM residues, which MODELLER skips; use --format pdb")
    # Without a file's name, MODELLER looks for the entry's under the usual suffixes.
    file = os.path.basename(options.target) if os.path.isfile(options.target) else template.id
    entries = (
        modelling.Entry(template.id, template.letters, in_template),
        modelling.Entry(query.id, query.letters, in_query),
    )
    return modelling.pir(*entries, pairs, file, template.chain, template.residue_numbers)


def _targets(options: Namespace) -> list[Any]:
    from bio_ctxscore.homology.sources import read_records
    from bio_ctxscore.structure.template import Template, only_chain

    targets = list(read_records(options.target, options.target_type))
    if options.chain is None and options.format not in MODELLING:
        return targets
    if not all(isinstance(target, Template) and target.backbone is not None for target in targets):
        raise SettingError(f"{options.target}: --chain, pir and pdb need a .pdb or .cif file as the target")
    return [only_chain(targets, options.chain, options.target)]


def _aligned(aligner: Any, target: Any, query: Any, options: Namespace) -> str:
    if options.precision is None:
        alignment = next(iter(aligner.align(target, query)), None)
    else:
        alignment = aligner.align_accurately(target, query, precision=options.precision)
        alignment = alignment if alignment.length else None
    if options.format in ("text", *MODELLING):
        return (_text if options.format == "text" else _for_modelling)(alignment, target, query, options)
    if alignment is None or (options.format == "psl" and not alignment.aligned.size):  # PSL needs a pair.
        return ""
    return alignment.format(options.format)


def _pairs(targets: list[Any], options: Namespace) -> Iterator[tuple[Any, Any]]:
    from bio_ctxscore.homology.sources import read_records

    queries = common.with_progress(read_records(options.query, options.query_type), "queries", options.output)
    for number, query in enumerate(queries):
        if number and options.format in MODELLING:
            raise SettingError(f"{options.query}: a {options.format} file holds one model; give one query")
        yield from ((target, query) for target in targets)


def run(options: Namespace) -> None:
    from bio_ctxscore.context.torch_threads import torch_threads
    from bio_ctxscore.homology.threads import map_in_order
    from bio_ctxscore.plugins.biopython import ContextAligner

    if options.target == options.query == "-":
        raise SettingError("only one side can come from standard input")
    gaps = {name.replace("_gap", "_internal_gap"): score for name, score in common.chosen_gaps(options).items()}
    aligner = ContextAligner(scorer=common.chosen_scorer(options, with_gaps=False), mode=options.mode, **gaps)
    targets = _targets(options)
    with (
        torch_threads(options.threads),
        common.open_output(options.output, options.target, options.query, options.scorer) as file,
    ):
        texts = map_in_order(
            lambda pair: _aligned(aligner, pair[0], pair[1], options), _pairs(targets, options), options.threads
        )
        file.writelines(texts)
