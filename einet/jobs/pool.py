"""Trains many runs on this machine, each in a process of its own on its own cores or GPU.

A process cannot be reused, since every compiled model keeps memory until it exits.
"""

from __future__ import annotations

import itertools
import os
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

from einet.core.errors import ExitStatus, InputError, log
from einet.runtime import nvidia
from einet.runtime.pause import Pause
from einet.storage.lock import is_locked
from einet.storage.run_folder import RunFolder

LOG_NAME = "log.txt"
Process = subprocess.Popen[bytes]


class Slot(NamedTuple):
    cores: Sequence[int] = ()  # empty if the process is not pinned
    gpu: str | None = None  # a value for CUDA_VISIBLE_DEVICES


def slots(
    n_jobs: int | None = None, chosen: Sequence[int] | None = None, each: int = 1
) -> list[Slot]:
    """Shares out the cores and the `chosen` GPUs. A slot gets `each` so many GPUs.

    By default there are as many slots as the GPUs allow, or without GPUs one for each core.
    """
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    usable = [name for number, name in enumerate(gpus()) if chosen is None or number in chosen]
    if len(usable) < len(chosen or ()):
        raise InputError(f"--DEVICE must name GPUs of this machine, which has {len(gpus())}.")
    if 0 < len(usable) < each:
        raise InputError(f"--NUM_DEVICES must be at most {len(usable)}, one for each GPU to use.")
    names = [",".join(usable[i : i + each]) for i in range(0, len(usable) - each + 1, each)]
    n_jobs = n_jobs or len(names) or len(cores) or os.cpu_count() or 1
    pinned = cores if n_jobs <= len(cores) else []
    gpus_in_turn = itertools.cycle(names)
    return [Slot(pinned[i::n_jobs], next(gpus_in_turn, None)) for i in range(n_jobs)]


def run_all(
    command: Sequence[str], folders: Sequence[RunFolder], free: list[Slot], pause: Pause
) -> None:
    """Runs `command --RUN_DIR=...` for each folder. On a pause, waits until all have saved."""
    waiting = list(folders)
    running: dict[Process, tuple[RunFolder, Slot]] = {}
    try:
        while waiting or running:
            pause.check()
            while waiting and free:
                folder, slot = waiting.pop(0), free.pop(0)
                running[start(command, folder, slot)] = folder, slot
            time.sleep(0.1)
            pause.check()  # The signal may have ended a process that was starting.
            for process in [process for process in running if process.poll() is not None]:
                folder, slot = running.pop(process)
                free.append(slot)
                n_ended = len(folders) - len(waiting) - len(running)
                log.info("[%d/%d] %s: %s", n_ended, len(folders), folder, verdict(process, folder))
    finally:
        passed_on = None
        while any(process.poll() is None for process in running):
            # Every signal is passed on, since a second one ends a run whose simulator hangs.
            if passed_on != pause.n_signals:
                passed_on = pause.n_signals
                for process in running:
                    process.terminate()
            time.sleep(0.1)


def start(command: Sequence[str], folder: RunFolder, slot: Slot) -> Process:
    gpu = {} if slot.gpu is None else {"CUDA_VISIBLE_DEVICES": slot.gpu}
    with (folder.path / LOG_NAME).open("ab") as output:
        return subprocess.Popen(
            [*command, f"--RUN_DIR={folder}"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **gpu},
            preexec_fn=(lambda: os.sched_setaffinity(0, slot.cores)) if slot.cores else None,
        )


def verdict(process: Process, folder: RunFolder) -> str:
    """Returns how a process ended. It also notes a failure that the process could not note."""
    if process.returncode in (ExitStatus.DONE, ExitStatus.PAUSED):
        return ExitStatus(process.returncode).name.lower()
    ending = f"ended with status {process.returncode}; see {folder.path / LOG_NAME}"
    if not (folder.failure() or is_locked(folder.path)):
        folder.note_failure(f"It {ending}.")
    return ending


def gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name not in ("", "-1")]
    return [gpu.uuid for gpu in nvidia.gpus()]
