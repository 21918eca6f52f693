"""ctxscore train"""

from argparse import Namespace
from typing import Any

from bio_ctxscore.cli import common, train_networks
from bio_ctxscore.cli.train_common import (
    DATA_HELP,
    PASS_OPTIONS,
    add_embeddings,
    add_model,
    epochs,
    save,
    stored_provider,
)

_EPOCH_OPTIONS = {"epochs": int, "samples": int, "seed": int}
_SVM_OPTIONS = {"features": str, "loss": str, "mode": str, "precision": float, "groups": int, "seed": int}
_SHAPE_OPTIONS = {"states": int, "window": int}
_CRF_OPTIONS = dict.fromkeys(("learning_rate", "prior_width", "prior_decay", "mutation"), float)


def add_command(commands: Any) -> None:
    parser = commands.add_parser("train", help="train a model; the same command resumes after an interruption")
    models = parser.add_subparsers(required=True, metavar="KIND")
    shared = _SHAPE_OPTIONS | _EPOCH_OPTIONS
    library = add_model(models, "library", "generative context library", _library, shared)
    crf = add_model(models, "crf", "discriminative context model", _crf, shared | _CRF_OPTIONS)
    for each in library, crf:
        each.add_argument("data", nargs="+", help=f"{DATA_HELP}, or a folder of labels")
    crf.add_argument("--start", metavar="MODEL", help="a library or CRF to start from (default: train a library)")
    train_networks.add_models(models)
    predictor = add_model(models, "predictor", "structure predictor", _predictor, {"width": int} | PASS_OPTIONS)
    predictor.add_argument("data", nargs="+", help="structure files, folders of them, or .tsv tables of annotations")
    predictor.add_argument("--profiles", metavar="PATH", help=f"profiles of the same proteins: {DATA_HELP}")
    predictor.add_argument(
        "--start", metavar="MODEL", help="a predictor to continue from; it labels the other profiles"
    )
    predictor.add_argument("--exclude", nargs="+", default=[], metavar="PATH", help="proteins to keep out of training")
    structure = add_model(models, "structure", "structure-aware provider", _structure, {"width": int} | PASS_OPTIONS)
    threading = add_model(models, "threading", "threading scorer", _threading, _SVM_OPTIONS)
    for each in structure, threading:
        each.add_argument("data", nargs="+", help="tables of reference alignments: target, query, cigar, maybe group")
        each.add_argument("--proteins", nargs="+", required=True, metavar="PATH", help="their structures and sequences")
    threading.add_argument("--validation", nargs="+", metavar="PATH", help="pairs that choose C (default: a tenth)")
    threading.add_argument("-C", dest="c", type=float, nargs="+", help="values of C to try")
    threading.add_argument("--provider", metavar="NAME", help="whose vectors are features (default context)")
    add_embeddings(threading)
    calibration = add_model(models, "calibration", "E-values of matrices and providers", _calibration, {"seed": int})
    calibration.add_argument("data", help="FASTA of domains, with a SCOP class after each id")
    calibration.add_argument("--scorer", metavar="MODEL", help="write this two-sided scorer with E-values fitted anew")
    train_networks.add_families(calibration)
    add_embeddings(calibration)


def _library(options: Namespace) -> None:
    from bio_ctxscore.context.mixture import check_model_name
    from bio_ctxscore.training import TrainingColumns, train_library

    check_model_name(options.output, ".lib")
    common.refuse_overwriting(options.output, *options.data)
    settings = common.given(options, *_SHAPE_OPTIONS, *_EPOCH_OPTIONS)
    if "epochs" in settings:
        settings["rounds"] = settings.pop("epochs")
    save(train_library(TrainingColumns.from_files(options.data), **settings, **epochs(options, "library")), options)


def _crf(options: Namespace) -> None:
    from bio_ctxscore.context.mixture import check_model_name
    from bio_ctxscore.context.providers import load_provider
    from bio_ctxscore.errors import SettingError
    from bio_ctxscore.training import TrainingColumns, train_crf, train_library

    check_model_name(options.output, ".crf")
    common.refuse_overwriting(options.output, *options.data, options.start)
    if options.start and common.given(options, *_SHAPE_OPTIONS):
        raise SettingError("--start sets the states and the window; leave those options out")
    columns = TrainingColumns.from_files(options.data)
    start: Any = options.start and load_provider(options.start)
    if not start:
        start = train_library(columns, **common.given(options, *_SHAPE_OPTIONS, "seed"), **epochs(options, "library"))
    settings = common.given(options, *_EPOCH_OPTIONS, *_CRF_OPTIONS)
    save(train_crf(columns, start=start, **settings, **epochs(options, "crf")), options)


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
        **common.given(options, "width", *PASS_OPTIONS),
        **epochs(options, "predictor", "held-out Q3"),
    )
    save(model, options)


def _structure(options: Namespace) -> None:
    from bio_ctxscore.training import read_proteins, read_references, train_structure_provider

    common.refuse_overwriting(options.output, *options.data, *options.proteins)
    references = read_references(options.data, read_proteins(options.proteins))
    settings = common.given(options, "width", *PASS_OPTIONS) | epochs(options, "structure", "held-out bits gained")
    save(train_structure_provider(references, **settings), options)


def _threading(options: Namespace) -> None:
    from bio_ctxscore.training import read_proteins, read_references, train_threading

    common.refuse_overwriting(options.output, *options.data, *options.proteins, *(options.validation or ()))
    proteins = read_proteins(options.proteins)
    model = train_threading(
        read_references(options.data, proteins),
        validation=options.validation and read_references(options.validation, proteins),
        provider=stored_provider(options.provider or ("esm2" if options.features == "esm2" else "context"), options),
        **common.given(options, "c", *_SVM_OPTIONS),
        **epochs(options, "threading", "validation accuracy"),
    )
    save(model, options)


def _calibration(options: Namespace) -> None:
    import numpy as np

    from bio_ctxscore.formats.arrays import write_model
    from bio_ctxscore.formats.fasta import read_fasta
    from bio_ctxscore.training.calibration import train_bundled_calibrations
    from bio_ctxscore.training.flanks import Flanks
    from bio_ctxscore.training.two_sided import profiles_by_letters, recalibrated

    common.refuse_overwriting(options.output, options.data, options.scorer, options.decoys, *options.alignments)
    (decoys, alignments), seed = train_networks.read_families(options), options.seed or 0
    flanks = Flanks([decoy.letters for decoy in decoys], np.random.default_rng(seed))
    profiles = profiles_by_letters(alignments, np.random.default_rng(seed))
    domains = list(read_fasta(options.data))
    if options.scorer:
        recalibrated(stored_provider(options.scorer, options), domains, flanks, profiles, seed).save(options.output)
    else:
        write_model(options.output, "calibrations", train_bundled_calibrations(domains, flanks, profiles, seed))
