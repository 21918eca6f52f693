"""The `ctxscore` command. Each module adds its options cheaply and imports the rest only when it runs."""

import argparse
import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from bio_ctxscore import __version__
from bio_ctxscore.cli import align, index, profile, search, train
from bio_ctxscore.errors import ContextScoreError, InputWarning


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see '{self.prog} --help'\n")


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"ctxscore: warning: {message}", file=sys.stderr)


def _fail(message: object) -> int:
    print(f"ctxscore: {' '.join(str(message).splitlines())}", file=sys.stderr)
    return 2


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="ctxscore", description="Protein alignment and search with context-specific scores.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (search, align, profile, index, train):
        module.add_command(commands)
    options = parser.parse_args(arguments)
    # Our own threads do the work, and one BLAS thread makes training reproducible.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = _show_warning
            options.run(options)
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit.
        return 141
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except ContextScoreError as error:
        return _fail(error)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}; check the path" if error.filename else error)
    return 0


def program() -> NoReturn:
    """Run `main` as a process of its own. Searching numba's objects for cycles would take a fifth of a short run."""
    gc.set_threshold(200_000)
    status = main()
    if status > 128:  # All is tidied away, but a thread may be deep in a kernel.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    gc.freeze()
    sys.exit(status)
