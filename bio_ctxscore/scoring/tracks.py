"""An alignment for people to read, with structure tracks if the target is a template."""

from typing import Any

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.context.structure_prediction import predict_structure
from bio_ctxscore.formats.display import display_alignment
from bio_ctxscore.structure.template import Template, accessibility_classes


def _digits(accessibility: Floats) -> str:
    return "".join("01234?"[number] for number in accessibility_classes(accessibility))


def show_alignment(target: Any, query: Any, corners: Integers) -> str:
    """The query's tracks are predicted, and exposure runs from 0, buried, to 4. Residue numbers are the file's."""
    if not isinstance(target, Template):
        return display_alignment(target.letters, query.letters, corners)
    predicted = predict_structure(query)
    tracks = {
        "target states": (0, target.three_states),
        "query states": (1, predicted.secondary_structure),
        "target exposure": (0, _digits(target.accessibility)),
        "query exposure": (1, _digits(predicted.accessibility)),
    }
    return display_alignment(target.letters, query.letters, corners, tracks, target.residue_numbers)
