"""The provider `structure`: substitutions from a template's sequence context and true environment."""

from typing import Any

import numpy as np

from bio_ctxscore.alphabet import BACKGROUND, Floats
from bio_ctxscore.context.mixture import softmax
from bio_ctxscore.context.network import Network
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.arrays import write_model
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.structure.template import STATES, Template, accessibility_classes, as_template


def environment_inputs(template: Template, from_sequence: Floats) -> tuple[Floats, Floats]:
    """Return the network's inputs, and the logarithms that its outputs correct."""
    states = np.array(list(template.secondary_structure))[:, None] == np.array(list(STATES[:-1]))
    burial = accessibility_classes(template.accessibility)[:, None] == np.arange(5)
    exposure, logs = np.nan_to_num(3 * template.accessibility - 1), np.log(from_sequence + 1e-6)
    return np.column_stack([(logs - np.log(BACKGROUND)) / 2, states, burial, exposure]).astype(np.float32), logs


class StructureProvider:
    """A small network that corrects the prediction of the sequence model `base`."""

    admixture = 1.0
    takes_templates = True

    def __init__(self, network: Network, base: Any) -> None:
        self.network, self.base = network, base

    def predict(self, query: Any) -> Floats:
        """Return (length, 20) substitution probabilities for a `Template`."""
        template = as_template(query)
        if template is None:
            raise SettingError("the provider 'structure' needs a structure; give a Template, or use 'context'")
        inputs, logs = environment_inputs(template, self.base.predict(template.letters))
        return softmax(logs + self.network.forward(inputs))

    def save(self, path: PathLike) -> None:
        write_model(path, "structure", self.network.arrays())

    def __repr__(self) -> str:
        return "<StructureProvider>"
