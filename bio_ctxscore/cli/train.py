"""ctxscore train"""

import os
import sys
from argparse import ArgumentTypeError, Namespace
from typing import Any

from bio_ctxscore.cli import common

_DATA_HELP = "a folder or file of alignments, or profile arrays (.npz)"
_TEXT_FORMATS = ("library", "crf")
_ROUND_OPTIONS = {"rounds": int, "samples": int, "seed": int}
_PASS_OPTIONS = {"rounds": int, "seed": int}
_SVM_OPTIONS = {"features": str, "loss": str, "mode": str, "precision": float, "groups": int, "seed": int}
_SHAPE_OPTIONS = {"states": int, "window": int}
_CRF_OPTIONS = dict.fromkeys(("learning_rate", "prior_width", "prior_decay", "mutation"), float)
_HELP = {
    "rounds": "passes, each ending in a checkpoint",
    "samples": "windows a round",
    "seed": "of the random numbers (default 0)",
    "states": "context states (default 4000)",
    "window": "columns a state, odd (default 13)",
    "learning_rate": "at the start; it falls to zero",
    "prior_width": "standard deviation of the central weights' prior",
    "prior_decay": "its factor for each column away from the centre",
    "mutation": "share of context residues redrawn from the profile",
    "features": "context (default), simple, anova2, simple+anova2 or simple+anova2+window3",
    "loss": "q (default) or q4",
    "mode": "global (default) or local",
    "precision": "stop within C times this of the optimum (default 0.01)",
    "groups": "of pairs that share a slack (default 64)",
    "width": "of the hidden layers",
    "queries": "how many to simulate",
}


def _npz(path: str) -> str:
    if not path.endswith(".npz"):
        raise ArgumentTypeError("name the model file .npz")
    return path


def _add_model(models: Any, name: str, text: str, run: Any, options: dict[str, Any]) -> Any:
    parser = models.add_parser(name, help=text)
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", type=str if name in _TEXT_FORMATS else _npz)
    for option, kind in options.items():
        parser.add_argument(f"--{option.replace('_', '-')}", type=kind, help=_HELP[option])
    parser.set_defaults(run=run)
    return parser


def add_command(commands: Any) -> None:
    parser = commands.add_parser("train", help="train a model; the same command resumes after an interruption")
    models = parser.add_subparsers(required=True, metavar="KIND")
    shared = _SHAPE_OPTIONS | _ROUND_OPTIONS
    _add_model(models, "library", "generative context library", _library, shared).add_argument("data", help=_DATA_HELP)
    crf = _add_model(models, "crf", "discriminative context model", _crf, shared | _CRF_OPTIONS)
    crf.add_argument("data", help=_DATA_HELP)
    crf.add_argument("--start", metavar="MODEL", help="a library or CRF to start from (default: train a library)")
    predictor = _add_model(models, "predictor", "structure predictor", _predictor, {"width": int} | _PASS_OPTIONS)
    predictor.add_argument("data", nargs="+", help="structure files, folders of them, or .tsv tables of annotations")
    predictor.add_argument("--profiles", metavar="PATH", help=f"profiles of the same proteins: {_DATA_HELP}")
    predictor.add_argument(
        "--start", metavar="MODEL", help="a predictor to continue from; it labels the other profiles"
    )
    predictor.add_argument("--exclude", nargs="+", default=[], metavar="PATH", help="proteins to keep out of training")
    structure = _add_model(models, "structure", "structure-aware provider", _structure, {"width": int} | _PASS_OPTIONS)
    threading = _add_model(models, "threading", "threading scorer", _threading, _SVM_OPTIONS)
    for each in structure, threading:
        each.add_argument("data", nargs="+", help="tables of reference alignments: target, query, cigar, maybe group")
        each.add_argument("--proteins", nargs="+", required=True, metavar="PATH", help="their structures and sequences")
    threading.add_argument("--validation", nargs="+", metavar="PATH", help="pairs that choose C (default: a tenth)")
    threading.add_argument("-C", dest="c", type=float, nargs="+", help="values of C to try")
    models_statistics = _add_model(models, "hmm-statistics", "HMM-HMM calibration", _hmm_statistics, {"seed": int})
    models_statistics.add_argument("data", help="a folder of alignments")
    models_statistics.add_argument("classes", help="FASTA with each alignment's id and SCOP class")
    statistics = _add_model(models, "statistics", "E-value calibration", _statistics, {"queries": int, "seed": int})
    statistics.add_argument("data", nargs="+", help="FASTA of SCOP domains and of whole proteins, and alignments")


def _rounds(options: Namespace, stage: str, figure: str = "held-out log2 likelihood") -> dict[str, Any]:
    """The checkpoint and report of one stage of training. Each round's figure is a result."""
    checkpoint = f"{options.output}.{stage}.checkpoint"
    options.checkpoints = [*getattr(options, "checkpoints", []), checkpoint]

    def report(done: int, total: int, value: float) -> None:
        line = f"{stage} round {done} of {total}: {figure} {value:.4f}"
        print(line, flush=True)
        if sys.stderr.isatty() and not sys.stdout.isatty():
            print(line, file=sys.stderr)

    return {"checkpoint": checkpoint, "report": report}


def _save(model: Any, options: Namespace) -> None:
    model.save(options.output)
    for checkpoint in options.checkpoints:
        os.remove(checkpoint)


def _library(options: Namespace) -> None:
    from bio_ctxscore.context.mixture import check_model_name
    from bio_ctxscore.training import train_library

    check_model_name(options.output, ".lib")
    common.refuse_overwriting(options.output, options.data)
    settings = common.given(options, *_SHAPE_OPTIONS, *_ROUND_OPTIONS)
    _save(train_library(options.data, **settings, **_rounds(options, "library")), options)


def _crf(options: Namespace) -> None:
    from bio_ctxscore.context.mixture import check_model_name
    from bio_ctxscore.context.providers import load_provider
    from bio_ctxscore.errors import SettingError
    from bio_ctxscore.training import TrainingColumns, train_crf, train_library

    check_model_name(options.output, ".crf")
    common.refuse_overwriting(options.output, options.data, options.start)
    if options.start and common.given(options, *_SHAPE_OPTIONS):
        raise SettingError("--start sets the states and the window; leave those options out")
    columns = TrainingColumns.of(options.data)
    start: Any = options.start and load_provider(options.start)
    if not start:
        start = train_library(columns, **common.given(options, *_SHAPE_OPTIONS, "seed"), **_rounds(options, "library"))
    settings = common.given(options, *_ROUND_OPTIONS, *_CRF_OPTIONS)
    _save(train_crf(columns, start=start, **settings, **_rounds(options, "crf")), options)


def _predictor(options: Namespace) -> None:
    from bio_ctxscore.context.structure_prediction import StructurePredictor
    from bio_ctxscore.structure import Template
    from bio_ctxscore.training import read_proteins, train_predictor
    from bio_ctxscore.training.columns import read_training_profiles

    common.refuse_overwriting(options.output, *options.data, options.profiles, *options.exclude)
    model = train_predictor(
        [protein for protein in read_proteins(options.data, ["train"]).values() if isinstance(protein, Template)],
        profiles=read_training_profiles(options.profiles) if options.profiles else (),
        start=options.start and StructurePredictor.read(options.start),
        exclude=[protein.letters for protein in read_proteins(options.exclude).values()],
        **common.given(options, "width", *_PASS_OPTIONS),
        **_rounds(options, "predictor", "held-out Q3"),
    )
    _save(model, options)


def _structure(options: Namespace) -> None:
    from bio_ctxscore.training import read_proteins, read_references, train_structure_provider

    common.refuse_overwriting(options.output, *options.data, *options.proteins)
    references = read_references(options.data, read_proteins(options.proteins))
    settings = common.given(options, "width", *_PASS_OPTIONS) | _rounds(options, "structure", "held-out bits gained")
    _save(train_structure_provider(references, **settings), options)


def _threading(options: Namespace) -> None:
    from bio_ctxscore.training import read_proteins, read_references, train_threading

    common.refuse_overwriting(options.output, *options.data, *options.proteins, *(options.validation or ()))
    proteins = read_proteins(options.proteins)
    model = train_threading(
        read_references(options.data, proteins),
        validation=options.validation and read_references(options.validation, proteins),
        **common.given(options, "c", *_SVM_OPTIONS),
        **_rounds(options, "threading", "validation accuracy"),
    )
    _save(model, options)


def _hmm_statistics(options: Namespace) -> None:
    from bio_ctxscore.formats.arrays import write_model
    from bio_ctxscore.homology.sources import read_records
    from bio_ctxscore.training.model_statistics import train_model_statistics

    classes = {record.id: record.description for record in read_records(options.classes, "sequence")}
    arrays = train_model_statistics(
        list(read_records(options.data, "alignment")), classes, **common.given(options, "seed")
    )
    write_model(options.output, "null model", arrays)


def _statistics(options: Namespace) -> None:
    from bio_ctxscore.homology.sources import kind_of, read_records
    from bio_ctxscore.profiles import as_profile
    from bio_ctxscore.training.sequence_statistics import train_sequence_statistics

    common.refuse_overwriting(options.output, *options.data)
    records = [record for path in options.data for record in read_records(path)]
    sequences = [record for record in records if kind_of(record) == "sequence"]
    profiles = [as_profile(record) for record in records if kind_of(record) == "alignment"]
    train_sequence_statistics(sequences, profiles, **common.given(options, "queries", "seed")).save(options.output)
