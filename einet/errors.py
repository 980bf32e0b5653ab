"""The failures that einet explains in one sentence instead of a traceback."""

import logging
from enum import IntEnum

log = logging.getLogger("einet")


class EinetError(Exception):
    """Something went wrong that the message explains in full."""


class InputError(EinetError, ValueError):
    """A setting, file or argument is not valid. Nothing was changed."""


class ExitStatus(IntEnum):
    """What a command's process tells the scheduler or sweep that started it."""

    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    PAUSED = 75  # EX_TEMPFAIL: saved, and resumable by the same command
