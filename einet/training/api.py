"""Training for Python callers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from einet.adapters.env_checker import check_env
from einet.adapters.objectives import as_text, with_objective
from einet.adapters.rules import rule_function, with_rule
from einet.adapters.simulator import adopt
from einet.adapters.sources import NamedRule
from einet.adapters.stock import keeping
from einet.config.config import Config, Launch
from einet.config.task import IN_PYTHON, TaskConfig
from einet.core.errors import InputError
from einet.networks.describe import describe
from einet.runtime import devices
from einet.runtime.pause import Pause
from einet.storage.run_folder import RunFolder
from einet.storage.tuned import rule_named_by
from einet.trained.policy import Policy
from einet.training.callbacks import Callback
from einet.training.plan import Plan, plan_run
from einet.training.session import Result, Session, Tasks
from einet.training.validation import TaskFacts


@keeping()
def train(
    env: Any,
    config: Config | None = None,
    run_dir: str | Path | None = None,
    *,
    test_env: Any = None,
    rule: Callable[[Any], Any] | str | None = None,
    callbacks: Sequence[Callback] = (),
    reload_ep: int | None = None,
    max_minutes: float | None = None,
    limits: str | Iterable[str] | None = None,
    elapsed: str | None = None,
) -> Result:
    """Trains a policy, resuming the run in `run_dir` if there is one.

    Ctrl-C, SIGTERM, SIGUSR1 and SIGUSR2 save the run and return with `paused` set.

    Args:
        env: The task: a Gymnasium environment or a vector of them, a PettingZoo parallel one, a
            batched `Environment`, or a function that makes any of these.
        config: How to learn; on resume, what is left out comes from the run.
        run_dir: The run folder. Built-in tasks have a default, named after the settings.
        test_env: The task to evaluate on, if it is another; N and U may differ.
        rule: What to start from and to beat: a function from one observation to an action, or
            anything that --RULE takes, such as "own" for the environment's method `rule`.
        callbacks: Objects that are told of episodes, evaluations and checkpoints.
        reload_ep: Stop at the end of this epoch, counting from 0.
        max_minutes: Save and pause after this long.
        limits: Bounds on numbers in `info`, as in "short/departures<=0.02,overtime<=5".
        elapsed: The number in `info` that says how long a step took.
    """
    launch = Launch(reload_ep=reload_ep, max_minutes=max_minutes)  # type: ignore[arg-type]
    with Pause.on_signals() as pause:
        pause.after(max_minutes)
        plan, tasks = _plan(env, test_env, rule, config, launch, run_dir, limits, elapsed)
        with closing(Session(plan, lambda: tasks, callbacks)) as session:
            return session.run(plan.target_epochs, pause)


class Trainer:
    """Trains an epoch at a time, compiling once. It takes the arguments of `train`.

    It holds the run folder until it is closed, or fails, so use it in a `with` statement.

    Attributes:
        config: The settings, with every default filled in.
    """

    @keeping()
    def __init__(
        self,
        env: Any,
        config: Config | None = None,
        run_dir: str | Path | None = None,
        *,
        test_env: Any = None,
        rule: Callable[[Any], Any] | str | None = None,
        callbacks: Sequence[Callback] = (),
        limits: str | Iterable[str] | None = None,
        elapsed: str | None = None,
    ) -> None:
        planned = _plan(env, test_env, rule, config, Launch(), run_dir, limits, elapsed)
        self._plan, self._tasks = planned
        self._session = Session(self._plan, lambda: self._tasks, callbacks)
        self._closed = False
        self.config = self._plan.record.config

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def done(self) -> bool:
        """Whether all of the run's `total_reload` epochs have been trained."""
        return self._session.progress.epochs_done >= self._plan.target_epochs

    def run_epoch(self) -> Result:
        """Trains to the end of the epoch. A signal or a callback stops it, and sets `paused`."""
        target = min(self._open().progress.epochs_done + 1, self._plan.target_epochs)
        try:
            with Pause.on_signals() as pause:
                result = self._session.run(target, pause)
        except BaseException:
            self.close()  # what is in memory may be spoilt; the last checkpoint is not
            raise
        # A callback may have asked to stop at the epoch's last evaluation, so tell the caller.
        return result if self.done else replace(result, paused=pause.reason)

    def weights(self) -> dict[str, np.ndarray]:
        """Returns copies of the averaged weights. Those named `phase...` have a first axis of K."""
        arrays = self._arrays()
        return {name: x for name, x in arrays.items() if name.startswith(("common", "phase"))}

    def summary(self) -> str:
        """Returns a table of the network's arrays."""
        return describe(self.config, self.weights(), len(set(self._arrays().get("leaders", [0]))))

    def policy(self) -> Policy:
        """Returns the policy with the weights that it has now."""
        hook = getattr(self._tasks.train, "allowed_after", None)
        return Policy(self._plan.record, self._arrays(), hook)

    def close(self) -> None:
        self._closed = True
        self._session.close()

    def _open(self) -> Session:
        if self._closed:
            raise InputError("This Trainer is closed; a new one resumes the run.")
        return self._session

    def _arrays(self) -> dict[str, np.ndarray]:
        if not self.config.learns:
            raise InputError(f"The agent {self.config.agent} has no weights.")
        return self._open().start(Pause()).engine.policy()


def _plan(
    env: Any,
    test_env: Any,
    rule: Any,
    config: Config | None,
    launch: Launch,
    run_dir: str | Path | None,
    limits: str | Iterable[str] | None = None,
    elapsed: str | None = None,
) -> tuple[Plan, Tasks]:
    config = config or Config()
    stored = RunFolder(run_dir).read() if run_dir else None
    devices.split_cpu(config.num_devices or (stored.record.config.num_devices if stored else 1))
    source, env = env, adopt(env)
    tasks = Tasks(env, env if test_env is None else adopt(test_env))
    task = getattr(env, "config", None)
    if not isinstance(task, TaskConfig):
        task = TaskConfig()
        check_env(env)
    if test_env is not None:
        check_env(tasks.test)
    task = replace(task, limits=as_text(limits), elapsed=elapsed)  # type: ignore[arg-type]
    if stored and not stored.is_blank:
        task = task.over(
            {name: getattr(stored.record.task, name) for name in ("limits", "elapsed")}
        )
    env = with_objective(env, task.limits, task.elapsed)
    tasks = Tasks(
        env, env if test_env is None else with_objective(tasks.test, task.limits, task.elapsed)
    )
    gives_rule = rule is not None
    objects = {} if task.environment else {"task": source}
    if not gives_rule and task.rule_is_plugin:
        rule = task.rule
    if rule is not None and (function := rule_function(rule_named_by(rule), source)):
        if isinstance(function, NamedRule):
            name = function.name
        else:
            name = f"{IN_PYTHON}:{getattr(function, '__name__', type(function).__name__)}"
            objects["rule"] = function
        task, env = replace(task, rule=name), with_rule(env, function)
        tasks = Tasks(env, env if test_env is None else with_rule(tasks.test, function))
    facts = TaskFacts.of(*tasks)
    plan = plan_run(
        task,
        facts,
        config,
        launch,
        run_dir,
        gives_rule=gives_rule,
        objects=objects,
        stored=stored,
        has_gpu=devices.has_gpu(),
    )
    return plan, tasks
