"""Finds the folder of a run that was given no --RUN_DIR.

The folder is named after the run's settings. The same command must find it again, even where the
defaults now differ because the device or the release does.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from einet.config.agent import AgentSettings
from einet.core.errors import InputError
from einet.storage.record import Record
from einet.storage.run_folder import RunFolder
from einet.training.records import Request, new_record

# A request as it was once understood, what stood in for the agent's declaration, and a test of
# whether a stored run really began in that way.
_Reading = tuple[Request, AgentSettings | None, Callable[[Record], bool]]


def default_folder(request: Request) -> Path:
    today = new_record(request).default_folder()
    if RunFolder(today).exists():
        return today
    for as_then, agent, is_from_then in _other_readings(request):
        with contextlib.suppress(InputError):  # there is no such run, or the flags are new
            earlier = RunFolder(new_record(as_then, agent).default_folder())
            if is_from_then(earlier.record()):
                return earlier.path
    return today


def _other_readings(request: Request) -> Iterator[_Reading]:
    yield request._replace(on_gpu=not request.on_gpu), None, lambda _: True

    request, facts = request._replace(on_gpu=False), request.facts
    # The earlier releases gave a simulator in Python none of the defaults that depend on that.
    spec = replace(facts.spec, in_python=False)
    spec = replace(spec, defaults=facts.earlier_defaults or spec.defaults)
    request = request._replace(facts=facts._replace(spec=spec, logs_share=1))
    with_adam = request._replace(given=request.given.over({"optimizer": "adam"}))
    yield request, None, lambda old: not old.spec.in_python and not (old.logs and old.inherits)
    yield with_adam, None, lambda old: not old.spec.muon_defaults
    yield request, AgentSettings(), lambda old: not old.inherits
