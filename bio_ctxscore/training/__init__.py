"""One trainer a model."""

from bio_ctxscore.training.columns import TrainingColumns
from bio_ctxscore.training.crf import train_crf
from bio_ctxscore.training.environment import train_structure_provider
from bio_ctxscore.training.library import train_library
from bio_ctxscore.training.neural import train_heads, train_network
from bio_ctxscore.training.predictor import train_predictor
from bio_ctxscore.training.proteins import Reference, read_proteins, read_references
from bio_ctxscore.training.threading import train_threading
from bio_ctxscore.training.two_sided import train_scorer

__all__ = [
    "Reference",
    "TrainingColumns",
    "read_proteins",
    "read_references",
    "train_crf",
    "train_heads",
    "train_library",
    "train_network",
    "train_predictor",
    "train_scorer",
    "train_structure_provider",
    "train_threading",
]
