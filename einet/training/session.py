"""Holds a run for one process: takes its lock, builds its engine, and notes any failure."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from einet.adapters.stock import keeping
from einet.core.blame import describe_exit
from einet.core.errors import EinetError, WorkerLostError, log
from einet.core.numerals import plus_minus
from einet.core.user_calls import users_failure
from einet.runtime import compilation, devices
from einet.runtime.pause import Pause, Paused, in_background
from einet.storage.checkpoints import Progress
from einet.storage.lock import locked
from einet.storage.run_folder import RunFolder
from einet.training.callbacks import Callback
from einet.training.display import showing
from einet.training.epochs import Epochs
from einet.training.plan import Plan, check_catch_up
from einet.training.wandb_mirror import WandbMirror

if TYPE_CHECKING:
    from einet.training.engine import Engine


class Tasks(NamedTuple):
    """The tasks to train on and to test on. Each is an `Environment` or a `Simulator`."""

    train: Any
    test: Any


@dataclass(frozen=True, kw_only=True)
class Result:
    """Where a run stands after a launch.

    Attributes:
        run_dir: The run folder.
        step: The steps played so far.
        epochs_done: The reload epochs completed so far.
        score: The score of the saved run's latest evaluation. It is `test/return` if episodes can
            terminate, and otherwise `test/reward`, the mean score per step.
        paused: Why the launch stopped early, or None if it did all that was asked.
        baseline: The rule's score on the same episodes, for a run that was given one.
        below_rule: Whether `score` is below the rule's by more than chance explains.
        best_epoch: The epoch, from 0, of the weights that `load_policy(which="best")` gives.
        breaks_limits: Whether the latest evaluation broke any of the limits.
    """

    run_dir: Path
    step: int
    epochs_done: int
    score: float | None
    paused: str | None
    baseline: float | None = None
    below_rule: bool = False
    best_epoch: int | None = None
    breaks_limits: bool = False


class Session:
    """Carries out a plan. It calls `make_tasks`, which needs TensorFlow, only if work is left."""

    def __init__(
        self, plan: Plan, make_tasks: Callable[[], Tasks], callbacks: Sequence[Callback] = ()
    ) -> None:
        self._plan = plan
        self._make_tasks = make_tasks
        self._callbacks = callbacks
        self._epochs: Epochs | None = None
        plan.create()
        with ExitStack() as held:
            held.enter_context(keeping())
            held.enter_context(locked(plan.folder.path))
            if plan.starts_over:
                plan.store_record()
            self._checkpoint = plan.folder.resume_point()
            self.progress = self._checkpoint.progress if self._checkpoint else Progress()
            check_catch_up(plan.launch, self.progress.epochs_done)
            self._held = held.pop_all()

    def run(self, target_epochs: int, pause: Pause) -> Result:
        paused, record = None, self._plan.record
        if self.progress.epochs_done >= target_epochs:
            log.info("Epoch %d is already done.", target_epochs - 1)
        else:
            if self._epochs is None:
                self._announce(target_epochs)
            end_step = target_epochs * record.config.epoch_steps
            try:
                with (
                    noting_failures(self._plan.folder),
                    showing(self.progress, end_step, record) as display,
                ):
                    self.start(pause).run(target_epochs, pause, display)
            except Paused as request:
                paused = str(request)
            self.progress = self._plan.folder.checkpoints.progress()
        has_ended = self.progress.epochs_done >= record.config.total_reload
        if has_ended and self.progress.breach:
            self._warn_of_breach()
        elif has_ended and self.progress.is_below_rule:
            self._warn_of_loss()
        return Result(
            run_dir=self._plan.folder.path,
            step=self.progress.step,
            epochs_done=self.progress.epochs_done,
            score=self.progress.test_score,
            paused=paused,
            baseline=self.progress.baseline_score,
            below_rule=self.progress.is_below_rule,
            best_epoch=self.progress.best_epoch,
            breaks_limits=bool(self.progress.breach),
        )

    def start(self, pause: Pause) -> Epochs:
        """Builds or restores the engine, unless that is done."""
        if self._epochs is None:
            self._plan.store_record()
            self._plan.folder.clear_failure()
            engine = pause.wait_for(in_background(self._build_engine))
            self._held.callback(engine.close)
            callbacks = list(self._callbacks)
            if self._plan.record.config.wandb_project:
                mirror = WandbMirror(self._plan.folder, self._plan.record)
                callbacks.insert(0, self._held.enter_context(closing(mirror)))
            self._epochs = Epochs(self._plan, engine, self._checkpoint, pause.began, callbacks)
        return self._epochs

    def close(self) -> None:
        self._held.close()

    def _build_engine(self) -> Engine:
        tasks = self._make_tasks()
        from einet.training.engine import Engine

        devices.warn_of_unseen_gpus(self._plan.launch)
        config = self._plan.record.config
        log.info("Training on %s.", devices.describe(config.num_devices))
        if config.preset == "gpu" or devices.has_gpu():
            log.info("The run has the recipe --PRESET=%s.", config.preset)
        with compilation.explained_exhaustion():
            as_chief = self._plan.folder.checkpoints if devices.spans_processes() else None
            return Engine(*tasks, self._plan.record, self._checkpoint, as_chief)

    def _warn_of_breach(self) -> None:
        last = self.progress
        advice = (
            f"The weights of epoch {last.best_epoch} kept the limits. --WHICH=best, or "
            'which="best" in Python, gives them: check them with `compare` before you use them.'
        )
        if last.best_breach:
            advice = (
                "No policy that this run tested has kept the limits, so perhaps none can. If the "
                "curves under test/limit are level, loosen the limits; if not, train longer."
            )
        log.warning("The run ends outside its limits: %s. %s", last.breach, advice)

    def _warn_of_loss(self) -> None:
        last: Any = self.progress  # all of its scores are known
        advice = "Compare them with the rule on fresh episodes before you use them."
        if last.best_baseline is not None and last.best_score < last.best_baseline:
            advice = "They scored below the rule too, so keep the rule for now."
        log.warning(
            "The run ends below its rule, by %s on the same held-out episodes (95%% interval). It "
            'did best in %s, with %s. --WHICH=best, or which="best" in Python, gives those '
            "weights. %s",
            plus_minus(last.baseline_score - last.test_score, last.margin),
            "an earlier launch" if last.best_epoch is None else f"epoch {last.best_epoch}",
            self._plan.record.describe(last.best_score, last.best_baseline),
            advice,
        )

    def _announce(self, target_epochs: int) -> None:
        folder, step = self._plan.folder, self.progress.step
        first, last = self.progress.epochs_done, target_epochs - 1
        if step:
            log.info("Resuming %s at step %s, in epoch %d.", folder, f"{step:,}", first)
        else:
            log.info("Starting %s.", folder)
        if self._plan.launch.reload_ep is not None and first < last:
            missing = (
                f"Epoch {first} is" if first + 1 == last else f"Epochs {first} to {last - 1} are"
            )
            log.info("%s not done yet and will run first.", missing)


@contextmanager
def noting_failures(folder: RunFolder) -> Iterator[None]:
    """Writes the reason for a failure to the run folder, for `status` and for a chain."""
    try:
        yield
    except (Paused, WorkerLostError):
        raise
    except SystemExit as request:  # a batched task, a network or an agent called sys.exit
        folder.note_failure(message := f"Your code {describe_exit(request)}.")
        raise EinetError(message) from request
    except Exception as error:
        if users_failure(error) or not isinstance(error, OSError):
            folder.note_failure(users_failure(error) or str(error) or type(error).__name__)
            raise
        message = f"Could not read or write {error.filename or folder}: {error.strerror or error}."
        folder.note_failure(message)
        raise EinetError(f"{message} The last checkpoint is intact.") from error
