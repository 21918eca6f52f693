"""The loop that every trainer shares: seeded epochs, checkpoints and progress."""

import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.arrays import read_model, write_model
from bio_ctxscore.formats.files import PathLike

State = dict[str, Any]
Report = Callable[[int, int, float], None]  # Epochs done, epochs in all, held-out figure.


def require_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 < value < np.inf:
            raise SettingError(f"{name} must be positive, not {value}")


def epoch_generator(seed: int, epoch: int) -> np.random.Generator:
    """Each epoch has its own random numbers, so a checkpoint needs none. Epoch 0 is the initialisation."""
    if seed < 0:
        raise SettingError(f"seed must be zero or more, not {seed}")
    return np.random.default_rng([seed, epoch])


def run_epochs(
    start: Callable[[np.random.Generator], State],
    advance: Callable[[State, int, np.random.Generator], float],
    *,
    epochs: int,
    seed: int,
    settings: dict[str, Any],
    checkpoint: PathLike | None,
    report: Report | None,
) -> State:
    """Run `advance`, which edits the state in place. A resumed run ends exactly as an unbroken one."""
    first = epoch_generator(seed, 0)
    description = json.dumps(settings | {"epochs": epochs, "seed": seed}, sort_keys=True)
    state: State
    if checkpoint is not None and os.path.exists(checkpoint):
        state = read_model(checkpoint)[1]
        if str(state["settings"]) != description:
            raise SettingError(f"{checkpoint}: this checkpoint has other data or settings; delete it to start again")
    else:
        state = start(first) | {"settings": description, "done": 0}
    for number in range(int(state["done"]), epochs):
        figure = advance(state, number, epoch_generator(seed, number + 1))
        state["done"] = number + 1
        if checkpoint is not None:
            write_model(checkpoint, "checkpoint", state)
        if report:
            report(number + 1, epochs, figure)
    return state
