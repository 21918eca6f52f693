"""ctxscore train heads, labels, network and scorer"""

import os
from argparse import ArgumentTypeError, Namespace
from typing import Any

from bio_ctxscore.cli import common
from bio_ctxscore.cli.train_common import (
    DATA_HELP,
    PASS_OPTIONS,
    add_embeddings,
    add_model,
    epochs,
    save,
    stored_provider,
)

_PROTEINS_HELP = "structures, FASTA files, or .tsv tables of annotations"


def _share(text: str) -> tuple[int, int]:
    own, _, total = text.partition("/")
    if not (own.isdecimal() and total.isdecimal() and 1 <= int(own) <= int(total)):
        raise ArgumentTypeError("give a share such as 1/2")
    return int(own), int(total)


def add_models(models: Any) -> None:
    shape = {"width": int} | PASS_OPTIONS
    heads = add_model(models, "heads", "profile and structure heads on an encoder such as ESM-2", _heads, shape)
    heads.add_argument("encoder", help="ESM-2's name on the Hugging Face hub, its folder, or a registered encoder")
    heads.add_argument("--shapes", metavar="PATH", help="a .tsv table with the columns id and 3di")
    heads.add_argument("--columns", type=int, default=500_000, help="of the deepest profiles to use (default 500000)")
    network = add_model(models, "network", "a network that reads residues alone", _network, shape)
    network.add_argument("--labels", metavar="FOLDER", help="made by 'train labels'")
    network.add_argument("--batch-residues", type=int, help="of a step (default 3000; a GPU wants 60000)")
    network.add_argument("--exclude", nargs="+", default=[], metavar="PATH", help="structures to keep out of training")
    for each in heads, network:
        each.add_argument("data", nargs="+", help=_PROTEINS_HELP)
        each.add_argument("--profiles", required=True, metavar="PATH", help=DATA_HELP)

    labels = models.add_parser("labels", help="label sequences with a teacher's predictions")
    labels.add_argument("teacher", help="a name such as esm2-8m, or a model file")
    labels.add_argument("data", nargs="+", help="FASTA")
    labels.add_argument("-o", "--output", required=True, metavar="FOLDER")
    labels.add_argument("--share", type=_share, default=(1, 1), metavar="K/N", help="be process K of N")
    labels.add_argument("--quantised", action="store_true", help="run ESM-2 in 8 bits, which is faster on a CPU")
    labels.set_defaults(run=_labels)

    scorer = add_model(models, "scorer", "two-sided vectors and their E-values", _scorer, shape)
    scorer.add_argument("model", help="made by 'train network' or 'train heads'")
    scorer.add_argument("data", nargs="+", help="tables of reference alignments: target, query, cigar, maybe group")
    scorer.add_argument("--proteins", nargs="+", required=True, metavar="PATH", help="FASTA with SCOP classes")
    scorer.add_argument("--held-out", required=True, metavar="PATH", help="the same of other folds, for E-values")
    scorer.add_argument("--components", type=int, help="of a vector (default 48, or 128 on a language model)")
    scorer.add_argument("--learning-rate", type=float, help="of the head, at the start; it falls to zero")
    add_families(scorer)
    for each in heads, scorer:
        add_embeddings(each)


def _encoder(name: str) -> Any:
    """ESM-2 needs no prefix here: a hub name has a slash, and a folder exists."""
    from bio_ctxscore.context.encoders import load_encoder
    from bio_ctxscore.context.esm import ESM2_PREFIX
    from bio_ctxscore.context.registry import registered

    if (found := registered("encoders", name)) is not None:
        return found
    return load_encoder(ESM2_PREFIX + name.removeprefix(ESM2_PREFIX) if "/" in name or os.path.isdir(name) else name)


def _heads(options: Namespace) -> None:
    from bio_ctxscore.formats.tables import read_table
    from bio_ctxscore.training import read_proteins, train_heads
    from bio_ctxscore.training.columns import read_training_profiles
    from bio_ctxscore.training.embeddings import StoringEncoder
    from bio_ctxscore.training.neural import deepest

    common.refuse_overwriting(options.output, *options.data, options.profiles, options.shapes)
    encoder = _encoder(options.encoder)
    model = train_heads(
        StoringEncoder(encoder, options.embeddings) if options.embeddings else encoder,
        read_proteins(options.data, ["train"]).values(),
        deepest(read_training_profiles(options.profiles), options.columns),
        shapes=options.shapes and {row["id"]: row["3di"] for row in read_table(options.shapes, "id", "3di")},
        **common.given(options, "width", *PASS_OPTIONS),
        **epochs(options, "heads"),
    )
    save(model, options)


def _labels(options: Namespace) -> None:
    from bio_ctxscore.context.providers import load_provider
    from bio_ctxscore.formats.fasta import read_fasta
    from bio_ctxscore.training.labels import write_labels

    sequences = (record.letters for path in options.data for record in read_fasta(path))
    report = epochs(options, "labels", "bits a residue", "part")["report"]
    teacher = load_provider(options.teacher)
    write_labels(teacher, sequences, options.output, share=options.share, quantised=options.quantised, report=report)


def _network(options: Namespace) -> None:
    from bio_ctxscore.structure import Template
    from bio_ctxscore.training import read_proteins, train_network
    from bio_ctxscore.training.columns import read_training_profiles
    from bio_ctxscore.training.labels import read_labels

    common.refuse_overwriting(options.output, *options.data, options.profiles, *options.exclude)
    model = train_network(
        [protein for protein in read_proteins(options.data, ["train"]).values() if isinstance(protein, Template)],
        read_training_profiles(options.profiles),
        labels=read_labels(options.labels) if options.labels else (),
        exclude=[protein.letters for protein in read_proteins(options.exclude).values()],
        **common.given(options, "width", "batch_residues", *PASS_OPTIONS),
        **epochs(options, "network"),
    )
    save(model, options)


def add_families(parser: Any) -> None:
    parser.add_argument("--decoys", metavar="PATH", help="FASTA of whole proteins, whose pieces flank the domains")
    parser.add_argument("--alignments", nargs="+", default=[], metavar="PATH", help="alignments of the domains")


def read_families(options: Namespace) -> tuple[Any, Any]:
    from bio_ctxscore.homology.sources import read_records

    alignments = (each for path in options.alignments for each in read_records(path, "alignment"))
    return read_records(options.decoys, "sequence") if options.decoys else (), alignments


def _scorer(options: Namespace) -> None:
    from bio_ctxscore.formats.fasta import read_fasta
    from bio_ctxscore.training import read_proteins, read_references, train_scorer

    inputs = options.model, *options.data, *options.proteins, options.held_out, options.decoys, *options.alignments
    common.refuse_overwriting(options.output, *inputs)
    proteins, (decoys, alignments) = read_proteins(options.proteins), read_families(options)
    model = train_scorer(
        stored_provider(options.model, options),
        read_references(options.data, proteins, structured=False),
        proteins.values(),
        read_fasta(options.held_out),
        decoys=decoys,
        alignments=alignments,
        **common.given(options, "width", "components", "learning_rate", *PASS_OPTIONS),
        **epochs(options, "scorer", "mean ranking loss"),
    )
    save(model, options)
