"""One trainer a model."""

from bio_ctxscore.training.columns import TrainingColumns
from bio_ctxscore.training.crf import train_crf
from bio_ctxscore.training.library import train_library

__all__ = ["TrainingColumns", "train_crf", "train_library"]
