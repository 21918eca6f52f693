"""The errors and warnings that users see."""


class ContextScoreError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(ContextScoreError, ValueError):
    """A sequence, alignment or file cannot be used. The message names the place and the remedy."""


class EmptyRecordError(InputError):
    """A record has no residues."""


class SettingError(ContextScoreError, ValueError):
    """An option is out of range or cannot be honoured."""


class InputWarning(UserWarning):
    """Part of the input was skipped or renamed."""


class SkipCountWarning(InputWarning):
    """How many entries of a file, folder or database were skipped in all."""
