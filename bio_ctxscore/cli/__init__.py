"""The `ctxscore` command. Each module adds its options cheaply and imports the rest only when it runs."""

import argparse
import errno
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from bio_ctxscore import __version__
from bio_ctxscore.cli import align, index, msa, profile, search, train
from bio_ctxscore.errors import ContextScoreError, InputWarning, SkipCountWarning

_REMEDIES = (
    dict.fromkeys((errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG), "check the path")
    | dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "check the permissions")
    | dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "free some space, or write to another disk")
    | {errno.EFBIG: "raise the limit on file size, or write to another disk"}
)


class _Terminated(KeyboardInterrupt):
    """A signal to end, which unwinds as Ctrl-C does. Its argument is the signal's number."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see '{self.prog} --help'\n")


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Print each warning as one line. Counts of skipped entries wait until the run has ended well."""
    counts = []

    def show(message: Any, *_: Any, **__: Any) -> None:
        if isinstance(message, SkipCountWarning):
            counts.append(str(message))
        else:
            print(f"ctxscore: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = show
        yield
    for count in counts:
        show(count)


def _fail(message: object) -> int:
    print(f"ctxscore: {' '.join(str(message).splitlines())}", file=sys.stderr)
    return 2


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="ctxscore", description="Protein alignment and search with context-specific scores.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (search, align, msa, profile, index, train):
        module.add_command(commands)
    options = parser.parse_args(arguments)
    # Our own threads do the work, and one BLAS thread makes training reproducible.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        with _plain_warnings():
            options.run(options)
            sys.stdout.flush()
    except BrokenPipeError:
        return 141
    except KeyboardInterrupt as error:
        return 128 + (error.args[0] if isinstance(error, _Terminated) else signal.SIGINT)
    except ContextScoreError as error:
        return _fail(error)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        return _fail(f"{cause}; {_REMEDIES[error.errno]}" if error.errno in _REMEDIES else cause)
    return 0


def _terminate(number: int, _: Any) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)  # A second one must not cut the tidying short.
    raise _Terminated(number)


def program() -> NoReturn:
    """Run `main` as a process of its own. Searching numba's objects for cycles would take a fifth of a short run."""
    gc.set_threshold(200_000)
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _terminate)
    if isinstance(
        sys.stdout.buffer, io.RawIOBase
    ):  # With PYTHONUNBUFFERED, Python takes a short write for a whole one.
        sys.stdout = open(sys.stdout.fileno(), "w", buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
    status = main()
    try:
        sys.stdout.flush()
    except OSError:  # Already reported, but Python would try again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if status > 128:  # All is tidied away, but a thread may be deep in a kernel.
        os._exit(status)
    gc.freeze()
    sys.exit(status)
