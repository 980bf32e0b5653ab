"""What state a run is in, judged from its folder and from Slurm's queue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from einet.core.errors import InputError, log
from einet.jobs import slurm
from einet.jobs.chain import Chain, queue_of
from einet.jobs.slurm import Job
from einet.storage import metrics
from einet.storage.lock import is_locked
from einet.storage.run_folder import RunFolder


class Status(NamedTuple):
    folder: RunFolder
    state: str  # running, paused, finished or failed
    note: str = ""
    epochs: tuple[int, int] = (0, 0)  # done, and in all
    steps: tuple[int, int] = (0, 0)
    test_score: float | None = None
    test_step: int = 0  # the step at which that score was measured


def statuses(folders: Sequence[RunFolder]) -> list[Status]:
    """Returns each run's status. It asks Slurm only if one of them was ever submitted."""
    queue = None
    if chains := [chain for chain in map(Chain.of, folders) if chain.was_submitted()]:
        try:
            queue = queue_of(chains)
        except slurm.SlurmError as error:
            log.warning("Chains are not shown: %s", error)
    return [_status(folder, queue) for folder in folders]


def _status(folder: RunFolder, queue: Sequence[Job] | None) -> Status:
    try:
        record = folder.record()
        history = metrics.read(folder.metrics_path)
        progress = folder.checkpoints.progress()
    except InputError as problem:
        return Status(folder, "failed", str(problem))
    chain, config = Chain.of(folder), record.config
    jobs = chain.jobs(queue or ())
    note = ", ".join(map(str, jobs))
    # A job that several runs share goes on after one of them has ended.
    is_alone = len(chain.runs()) == 1
    if is_locked(folder.path) or (is_alone and not all(job.waiting for job in jobs)):
        state = "running"
    elif progress.epochs_done >= config.total_reload:
        state = "finished"
        note = f"It breaks a limit: {progress.breach}." if progress.breach else note
    elif failure := folder.failure():
        state, note = "failed", failure
    elif queue is not None and chain.broken(queue):
        state, note = "failed", f"Its chain broke off; see {chain.log_path}."
    else:
        state = "paused"
    # What a process measured after its last checkpoint was lost with its weights.
    step = history[-1].step if history and state == "running" else progress.step
    curve = metrics.curve(history, record.headline)
    test_step = max((tested for tested in curve if tested <= step), default=0)
    epochs, steps = (progress.epochs_done, config.total_reload), (step, config.total_steps)
    return Status(folder, state, note, epochs, steps, curve.get(test_step), test_step)
