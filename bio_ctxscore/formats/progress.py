"""Progress bars, for terminals and notebooks only."""

import sys
import threading
from typing import Any

from tqdm import tqdm

_DELAY = 2  # Seconds before a bar appears.


class _Bar(tqdm):
    """tqdm's own lock is shared between processes, and Python reports it as leaked if a signal ends ours."""


_Bar.set_lock(threading.RLock())


def is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def progress(items: Any = None, what: str = "", unit: str = "", total: int | None = None) -> Any:
    return _Bar(
        items, what, total, unit=f" {unit}", unit_scale=True, leave=False, delay=_DELAY, disable=not is_watched()
    )
