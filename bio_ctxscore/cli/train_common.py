"""Options, checkpoints and reports that the training commands share."""

import os
import sys
from argparse import ArgumentTypeError, Namespace
from typing import Any

DATA_HELP = "a folder or file of alignments, or profile arrays (.npz)"
_TEXT_FORMATS = ("library", "crf")
PASS_OPTIONS = {"epochs": int, "seed": int}
_HELP = {
    "epochs": "passes over the data, each ending in a checkpoint",
    "samples": "windows an epoch",
    "seed": "of the random numbers (default 0)",
    "states": "context states (default 4000)",
    "window": "columns a state, odd (default 13)",
    "learning_rate": "at the start; it falls to zero",
    "prior_width": "standard deviation of the central weights' prior",
    "prior_decay": "its factor for each column away from the centre",
    "mutation": "share of context residues redrawn from the profile",
    "features": "vectors (default), esm2, context, simple, anova2, simple+anova2 or simple+anova2+window3",
    "loss": "q (default) or q4",
    "mode": "global (default) or local",
    "precision": "stop within C times this of the optimum (default 0.01)",
    "groups": "of pairs that share a slack (default 64)",
    "width": "of the hidden layers",
}


def _npz(path: str) -> str:
    if not path.endswith(".npz"):
        raise ArgumentTypeError("name the model file .npz")
    return path


def add_model(models: Any, name: str, text: str, run: Any, options: dict[str, Any]) -> Any:
    parser = models.add_parser(name, help=text)
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", type=str if name in _TEXT_FORMATS else _npz)
    for option, kind in options.items():
        parser.add_argument(f"--{option.replace('_', '-')}", type=kind, help=_HELP[option])
    parser.set_defaults(run=run)
    return parser


def epochs(
    options: Namespace, stage: str, figure: str = "held-out log2 likelihood", unit: str = "epoch"
) -> dict[str, Any]:
    """The checkpoint and report of one stage of training. Each epoch's figure is a result."""
    checkpoint = f"{options.output}.{stage}.checkpoint"
    options.checkpoints = [*getattr(options, "checkpoints", []), checkpoint]

    def report(done: int, total: int, value: float) -> None:
        line = f"{stage} {unit} {done} of {total}: {figure} {value:.4f}"
        print(line, flush=True)
        if sys.stderr.isatty() and not sys.stdout.isatty():
            print(line, file=sys.stderr)

    return {"checkpoint": checkpoint, "report": report}


def save(model: Any, options: Namespace) -> None:
    model.save(options.output)
    for checkpoint in options.checkpoints:
        os.remove(checkpoint)


def add_embeddings(parser: Any) -> None:
    parser.add_argument("--embeddings", metavar="FOLDER", help="keeps the encoder's embeddings for later runs")


def stored_provider(name: str, options: Namespace) -> Any:
    """Load a provider whose encoder, if it has one, keeps its embeddings in the folder of --embeddings."""
    from bio_ctxscore.context.neural import NeuralProvider
    from bio_ctxscore.context.providers import load_provider
    from bio_ctxscore.training.embeddings import StoringEncoder

    provider = load_provider(name)
    if options.embeddings and isinstance(provider, NeuralProvider) and provider.encoder is not None:
        return provider.with_encoder(StoringEncoder(provider.encoder, options.embeddings))
    return provider
