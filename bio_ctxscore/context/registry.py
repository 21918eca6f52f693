"""What other packages register through entry points."""

from typing import Any


def registered(group: str, name: str) -> Any:
    """Return what another package registered under this name, called if it is a class or function."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=f"bio_ctxscore.{group}", name=name):
        found = entry.load()
        return found() if callable(found) else found
    return None
