"""Carries out a launch from start to finish, for Python callers and for the commands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from einet.config.config import Config, Launch
from einet.config.task import TaskConfig
from einet.errors import EinetError, log
from einet.storage.checkpoints import Checkpoint, Progress
from einet.storage.lock import locked
from einet.training import runtime
from einet.training.display import showing
from einet.training.pause import Pause, Paused, in_background
from einet.training.plan import Plan, check_catch_up, plan_run

if TYPE_CHECKING:
    from einet.problem.types import Environment
    from einet.training.engine import Engine


@dataclass(frozen=True, kw_only=True)
class Result:
    """Where a run stands after a launch.

    Attributes:
        run_dir: The run folder.
        step: The steps played so far.
        epochs_done: The reload epochs completed so far.
        test_reward: The latest evaluation's mean score per step.
        paused: Why the launch stopped early, or None if it did all that was asked.
    """

    run_dir: Path
    step: int
    epochs_done: int
    test_reward: float | None
    paused: str | None


def train(
    env: Environment,
    config: Config | None = None,
    run_dir: str | Path | None = None,
    *,
    reload_ep: int | None = None,
    max_minutes: float | None = None,
) -> Result:
    """Trains on a batched environment, resuming the run in `run_dir` if there is one.

    Ctrl-C, SIGTERM, SIGUSR1 and SIGUSR2 save the run and return with `paused` set.

    Args:
        env: The task.
        config: How to learn; on resume, what is left out comes from the run.
        run_dir: The run folder. Built-in tasks have a default, named after the settings.
        reload_ep: Stop at the end of this epoch, counting from 0.
        max_minutes: Save and pause after this long.
    """
    task = getattr(env, "config", None)
    task = task if isinstance(task, TaskConfig) else TaskConfig()
    launch = Launch(reload_ep=reload_ep, max_minutes=max_minutes)  # type: ignore[arg-type]
    with Pause.on_signals() as pause:
        plan = plan_run(task, env.spec, config or Config(), launch, run_dir)
        return carry_out(plan, lambda: env, pause)


def carry_out(plan: Plan, make_env: Callable[[], Environment], pause: Pause) -> Result:
    """`make_env` is called, and TensorFlow needed, only if there is something to do."""
    folder, launch = plan.folder, plan.launch
    pause.after(launch.max_minutes)
    plan.create()
    with locked(folder.path):
        checkpoint = folder.resume_point()
        progress = checkpoint.progress if checkpoint else Progress()
        check_catch_up(launch, progress.epochs_done)
        paused = None
        if progress.epochs_done >= plan.target_epochs:
            log.info("Epoch %d is already done.", plan.target_epochs - 1)
        else:
            _announce(plan, progress)
            try:
                plan.store_record()
                folder.clear_failure()
                _train(plan, make_env, checkpoint, pause)
            except Paused as request:
                paused = str(request)
            except OSError as error:
                reason = error.strerror or error
                message = f"Could not read or write {error.filename or folder}: {reason}."
                folder.note_failure(message)
                raise EinetError(f"{message} The last checkpoint is intact.") from error
            except Exception as error:
                folder.note_failure(str(error) or type(error).__name__)
                raise
            progress = folder.checkpoints.progress()
    return Result(
        run_dir=folder.path,
        step=progress.step,
        epochs_done=progress.epochs_done,
        test_reward=progress.test_reward,
        paused=paused,
    )


def _train(
    plan: Plan, make_env: Callable[[], Environment], checkpoint: Checkpoint | None, pause: Pause
) -> None:
    def start() -> Engine:
        env = make_env()
        from einet.training.engine import Engine

        with runtime.explained_exhaustion():
            return Engine(env, plan.record, checkpoint)

    progress = checkpoint.progress if checkpoint else Progress()
    with showing(progress, plan.target_epochs * plan.record.config.epoch_steps) as display:
        engine = pause.wait_for(in_background(start))
        from einet.training.trainer import Trainer

        Trainer(plan, engine, checkpoint, pause, display).run(plan.target_epochs)


def _announce(plan: Plan, progress: Progress) -> None:
    first, last = progress.epochs_done, plan.target_epochs - 1
    if progress.step:
        log.info("Resuming %s at step %s, in epoch %d.", plan.folder, f"{progress.step:,}", first)
    else:
        log.info("Starting %s.", plan.folder)
    if plan.launch.reload_ep is not None and first < last:
        missing = f"Epoch {first} is" if first + 1 == last else f"Epochs {first} to {last - 1} are"
        log.info("%s not done yet and will run first.", missing)
