"""Sets up TensorFlow for a process: its devices, its compiler and the compilation cache."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from einet.config.config import Launch
from einet.core.quiet import quieten
from einet.runtime import cluster, compilation, devices

BEGAN = time.time()  # about when this process began to read einet's source
_STARTED = threading.Event()
# TensorFlow imports this if it can, and with it all of Keras, SciPy and Matplotlib.
_KERAS = "keras.src.optimizers"


def start(launch: Launch | None = None, n_devices: int = 1) -> None:
    """Imports and configures TensorFlow, once. Only commands call it, since they own the process.

    Only training has a `launch`, and only training insists on the GPUs that its job was given.
    """
    if _STARTED.is_set():
        return
    trains, launch = launch is not None, launch or Launch()
    numbers = devices.gpu_numbers(launch)
    compilation.forget_inherited_flags(os.environ)
    compilation.use_cache(numbers)
    tf = import_tensorflow()
    if trains:
        devices.require_gpu_if_given(launch)
    compilation.set_compiler_flags(numbers != [] and bool(tf.config.list_physical_devices("GPU")))
    # A command that only plays may have loaded a task which has set up the GPUs in its own way.
    with contextlib.suppress(*() if trains else (RuntimeError,)):
        devices.claim(launch, n_devices, cluster.find() if n_devices > 1 else None)
    _STARTED.set()


def import_tensorflow() -> Any:
    """Imports it quickly and quietly. A worker process inherits all the rest of `start`."""
    quieten()
    with _quick_import():
        import tensorflow as tf

    tf.debugging.disable_traceback_filtering()  # it slows tracing
    return tf


@contextlib.contextmanager
def _quick_import() -> Iterator[None]:
    """Skips Keras, which takes a third of the import's time. `tf.keras` loads it on first use."""
    hidden = sys.modules.setdefault(_KERAS, None) is None  # type: ignore[arg-type]
    gc.disable()  # the import makes a million objects and no garbage
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        if hidden:
            del sys.modules[_KERAS]
