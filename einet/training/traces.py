"""Decides whether a run's trace may be kept for its later jobs, and under which name."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import Path

from einet.config.groups import LAYERS
from einet.config.registry import AGENTS
from einet.core import xla
from einet.runtime import compilation, startup
from einet.storage.record import Record, short_hash

_PACKAGES = "einet", "envs"


def stem(record: Record) -> Path | None:
    """Returns a path in the compilation cache that changes with all that the trace depends on.

    That is known only if all of the traced code is einet's. A user's code may read any file.
    """
    task, config, folder = record.task, record.scheduled, compilation.cache_folder()
    is_ours = config.agent in AGENTS and config.layer in (None, *LAYERS) and not task.rule_is_plugin
    if not (folder and is_ours and task.environment) or task.is_plugin or task.instances:
        return None
    homes = (home for package in _PACKAGES for home in sys.modules[package].__path__)
    sources = (path for home in homes for path in Path(home).rglob("*.py"))
    changed = {str(path): os.path.getmtime(path) for path in sources}
    if max(changed.values()) >= startup.BEGAN:  # This process may have read an earlier text.
        return None
    settings = task.given(), replace(config, seed=0).fixed(), record.spec
    parts = sorted(changed.items()), settings, xla.on_gpu()
    return folder / f"trace_{''.join(short_hash(repr(part)) for part in parts)}"
