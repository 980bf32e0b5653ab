"""Trains several runs at once on this machine, for a sweep or in a job that they share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from einet.config.config import Launch
from einet.core.errors import ExitStatus
from einet.jobs import pool
from einet.runtime import devices
from einet.runtime.pause import Pause, Paused
from einet.storage.lock import locked
from einet.storage.run_folder import RunFolder
from run import process


def workplaces(
    launch: Launch, n_jobs: int | None, n_devices: int
) -> tuple[list[pool.Slot], list[str]]:
    """Returns the cores and GPUs of each process, and the command that trains in it."""
    numbers = devices.gpu_numbers(launch)
    slots = pool.slots(n_jobs, numbers, n_devices)
    if numbers:  # a process sees only the GPUs of its slot
        launch = replace(launch, device=devices.ANY_GPU)
    return slots, [*process.command("train"), *launch.as_flags()]


def train_together(runs: Sequence[RunFolder], launch: Launch, pause: Pause) -> int:
    """Does the work of a job that the runs share. It has failed only when no run can go on."""

    def unfinished() -> list[RunFolder]:
        return [run for run in runs if not (run.failure() or _is_done(run, launch))]

    if left := unfinished():
        for run in left:
            with locked(run.path):
                pass  # raises if a dead node's lock has not expired yet, so that the chain knows
        n_devices = max(run.record().config.num_devices for run in left)
        slots, command = workplaces(launch, len(left), n_devices)
        try:
            pool.run_all(command, left, slots, pause)
        except Paused:
            return ExitStatus.PAUSED
    if unfinished():
        return ExitStatus.PAUSED
    return ExitStatus.FAILED if any(run.failure() for run in runs) else ExitStatus.DONE


def _is_done(run: RunFolder, launch: Launch) -> bool:
    last = run.record().config.total_reload - 1 if launch.reload_ep is None else launch.reload_ep
    return run.checkpoints.progress().epochs_done > last
