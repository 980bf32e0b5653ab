"""The failures that einet explains in one sentence instead of a traceback."""

import logging

log = logging.getLogger("einet")


class EinetError(Exception):
    """Something went wrong that the message explains in full."""


class InputError(EinetError, ValueError):
    """A setting, file or argument is not valid. Nothing was changed."""
