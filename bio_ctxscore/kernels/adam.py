"""One step of the Adam optimiser."""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import kernel


@kernel
def adam_step(values: Any, slopes: Any, mean: Any, square: Any, rate: float, step: int) -> None:
    """Move `values` up `slopes`. All four arrays are flat float32; `step` counts from 1."""
    scale = np.float32(rate * np.sqrt(1 - 0.995**step) / (1 - 0.9**step))
    for k in range(len(values)):
        # The tiny terms keep idle weights' moments from decaying into slow subnormal numbers.
        mean[k] = np.float32(0.9) * mean[k] + np.float32(0.1) * slopes[k] + np.float32(1e-20)
        square[k] = np.float32(0.995) * square[k] + np.float32(0.005) * slopes[k] * slopes[k] + np.float32(1e-20)
        values[k] += scale * mean[k] / (np.sqrt(square[k]) + np.float32(1e-4))
