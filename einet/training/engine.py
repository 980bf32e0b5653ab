"""Builds and drives the training loop, and turns its tensors into plain numbers."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from einet.adapters.simulator import Simulator
from einet.algorithms.base import Algorithm, PopulationAlgorithm
from einet.algorithms.registry import build_actor
from einet.algorithms.rules import Rule, Uniform
from einet.algorithms.schedules import Schedules
from einet.config.config import MOST_TEST_ENVS, Config
from einet.core import ranges
from einet.core.errors import EinetError, log
from einet.core.ranges import Ranges
from einet.core.seeds import Seed, Stream
from einet.core.tensors import has_item_rewards
from einet.core.xla import Program
from einet.distributed import workers
from einet.distributed.ray_actors import RayCollector
from einet.distributed.ray_generations import RayGenerations
from einet.distributed.replicas import ReplicatedLoop
from einet.loop import Devices, Loop
from einet.offline.collector import LogCollector, Logged
from einet.offline.estimation.held_out import HeldOut
from einet.offline.logs import survey
from einet.rollout.collector import Collector, Shape
from einet.rollout.evaluation import Evaluator, make_collector
from einet.rollout.generations import Generations, sample_of_play
from einet.rollout.info_sums import info_metrics
from einet.runtime import compilation, devices
from einet.runtime.stored_program import round_count_up
from einet.storage.checkpoints import POLICY, Checkpoint, Checkpoints
from einet.storage.files import Arrays
from einet.storage.record import Record
from einet.storage.run_folder import RunFolder
from einet.trained.comparison.limits import Reading
from einet.trained.reports.intervals import Interval
from einet.training import traces
from einet.training.callbacks import Episode
from einet.training.plan import Plan

_SECONDS_A_CALL = 0.5  # long enough to hide the call's cost, short enough to answer a signal
_MANY_PICKS = 16
_FEW_COPIES = 4


class Engine:
    def __init__(
        self,
        env: Any,
        test_env: Any,
        record: Record,
        checkpoint: Checkpoint | None,
        as_chief: Checkpoints | None = None,
    ) -> None:
        """Begins the run, or restores it. The chief of several processes gives its checkpoints."""
        self._env = env
        self._test_env = test_env
        self._record = record
        self._config = config = record.scheduled
        if (hint := advice(env, record)) and not checkpoint:
            log.info("%s", hint)
        make_loop = functools.partial(_make_loop, env, record)
        self.loop: Loop | ReplicatedLoop
        if config.num_devices == 1:
            self.loop = make_loop(config.seed)
            self.loop.trace_stem = traces.stem(record)
        else:
            replicas = make_loop, config.seed, devices.replica_group(config.num_devices)
            self.loop = (
                workers.ChiefLoop(*replicas, as_chief, checkpoint)
                if as_chief
                else ReplicatedLoop(*replicas)
            )
        # TensorFlow names a traced function by a count of all that it has made so far, and the
        # name is part of the compilation cache's key. So trace before a resumed run differs.
        self.programs = self.loop.programs
        self._actor = self.loop.actor
        self._evaluator: Evaluator | HeldOut | None = None
        self._rule_evaluator: Evaluator | None = None
        self._iterations_a_call = 1
        self._warned = False
        self.state = self.loop.restore(checkpoint.arrays) if checkpoint else self.loop.first
        self._ranges = ranges.from_arrays(checkpoint.arrays(POLICY) if checkpoint else {})
        if isinstance(env, Logged):
            self._note_ranges(ranges.of(survey.features_in(env.logs.sample())))
        if config.warm_start and not checkpoint:
            weights = RunFolder(config.warm_start).weights()
            self._note_ranges(ranges.from_arrays(weights))
            learner = self._actor.warm_start(self.state.learner, weights)
            self.state = self.state._replace(learner=learner)
        if isinstance(self._actor, PopulationAlgorithm) and not checkpoint:
            self.state = self.state._replace(learner=self._first_of_population(self._actor))

    @property
    def step(self) -> int:
        return int(self.state.step)

    @property
    def evaluator(self) -> Evaluator | HeldOut:
        """It is traced on first use, so that a resumed run takes its first step sooner."""
        config, env = self._config, self._test_env
        if self._evaluator is None and isinstance(env, Logged):
            self._evaluator = HeldOut(env.logs, self._actor, config.gamma)
        elif self._evaluator is None:
            round_count_up()
            actor = self._actor if env is self._env else build_actor(config, env, self._record.spec)
            n_steps, processes = self._record.episode_steps_on(env.spec), bool(config.async_envs)
            sizes = config.test_episode, n_steps, processes, _most_test_copies(env, config)
            self._evaluator = Evaluator(env, actor, *sizes)
            if config.from_rule or self._record.tests_rule:
                self._rule_evaluator = Evaluator(env, Rule(env), *sizes)
        return self._evaluator

    def evaluation_programs(self) -> list[Program[Any]]:
        evaluators = self.evaluator, self._rule_evaluator
        return [program for each in evaluators if each for program in each.programs]

    def close(self) -> None:
        self.loop.close()
        for evaluator in (self._evaluator, self._rule_evaluator):
            if evaluator:
                evaluator.close()

    def begin_epoch(self, epoch: int) -> None:
        self.state = self.loop.begin_epoch(self.state, epoch)

    def advance(self, until: int, one_iteration: bool = False) -> None:
        """Trains for a moment, but not past the first iteration that reaches the step `until`.

        If the user's code raises, `state` is that of the last whole iteration. It still fits
        replay, since the next iteration writes over any rows that the broken one has stored.
        """
        began, first_tick = time.monotonic(), int(self.state.tick)
        most = 1 if one_iteration else self._iterations_a_call
        if self.loop.collector.compiles_whole and not tf.config.functions_run_eagerly():
            self.state = self.loop.advance(self.state, until, most)
        elif isinstance(self.loop, Loop) and self.loop.overlaps:
            self.loop.overlap(self.state, until, most, functools.partial(setattr, self, "state"))
        else:
            for _ in range(most):
                step, self.state = self.step, self.loop.advance(self.state, until, 1)
                if not step < self.step < until:
                    break
        iterations = (int(self.state.tick) - first_tick) // self.loop.collector.shape.n_steps
        pace = iterations / (time.monotonic() - began)
        self._iterations_a_call = max(1, min(int(pace * _SECONDS_A_CALL), 4 * iterations))
        if spoilage := self.spoilage():
            raise EinetError(spoilage)

    def spoilage(self) -> str | None:
        """Returns why the state must not be saved if it holds a NaN, and otherwise None."""
        sums = self.state.sums
        if not np.isfinite(sums.reward):
            return f"The environment gave a NaN or infinite reward by step {self.step}."
        learnt = tf.nest.flatten((sums.loss, self._actor.snapshot(self.state.learner)))
        if not all(np.isfinite(x).all() for x in learnt):
            return (
                f"The loss became NaN or infinite by step {self.step}: check the observations "
                "and the size of the rewards, or lower --LEARNING_RATE."
            )
        return None

    def ended_episodes(self) -> Iterator[Episode]:
        """Yields the episodes that ended in the latest iteration."""
        ended, *numbers = map(np.asarray, self.state.episodes)
        for length, score, label in zip(*(part[ended].tolist() for part in numbers), strict=True):
            yield Episode(self.step, length, score, self.loop.collector.labels[label])

    def summarize(self) -> dict[str, float]:
        """Returns the `train/` metrics since the last summary."""
        actor, sums, learner = self._actor, self.state.sums, self.state.learner
        plays, learns = self._record.logs is None, isinstance(actor, Algorithm)
        metrics = {"reward": sums.mean_reward} if plays else {}
        if learns:
            metrics |= sums.value_metrics(actor.has_phases)
        if plays and self.state.envs:
            self._note_ranges(
                ranges.of(tf.nest.map_structure(np.asarray, self.state.envs.observation))
            )
        totals, n_steps = self.loop.collector.info.take_totals()
        if self._env.spec.can_terminate:
            metrics |= sums.episode_metrics()
        metrics |= info_metrics(totals, n_steps)
        if learns and plays:
            metrics["epsilon"] = float(Schedules(self._config).epsilon(self.step))
        if learns:
            metrics |= actor.metrics(learner, self.step)
            if sums.losses:  # there has been an update since the last summary
                metrics |= {name: float(value) for name, value in self.state.metrics.items()}
            if not self._warned and (warning := next(actor.warnings(learner, metrics), None)):
                self._warned = True
                log.warning("%s", warning)
        self.state = self.state._replace(sums=self.loop.first.sums)
        return {f"train/{name}": value for name, value in metrics.items()}

    def evaluate(self, between: Callable[[], None]) -> dict[str, float]:
        """Returns the `test/` metrics of the deployed weights and any rule, on fresh episodes."""
        if self._record.logs and not (self.step or self._config.warm_start):
            return {}  # no log says what random weights earn
        seed = Seed(self._config.seed).fold(Stream.TEST).fold(self.state.step)
        snapshot = self._actor.snapshot(self.state.learner, deployed=True)
        how = seed, between, self._env.spec.can_terminate
        metrics = self.evaluator.metrics(snapshot, *how)
        if not (self._record.logs or np.isfinite(metrics["reward"])):
            raise EinetError(
                f"The environment gave a NaN or infinite reward in the test at step {self.step}."
            )
        if self._rule_evaluator:
            metrics |= {f"rule_{x}": y for x, y in self._rule_evaluator.metrics((), *how).items()}
        for evaluator in (self._evaluator, self._rule_evaluator):
            if isinstance(evaluator, Evaluator) and self._has_same_features(evaluator):
                self._note_ranges(evaluator.latest_ranges)
        return {f"test/{name}": value for name, value in metrics.items()}

    def margin(self) -> float | None:
        """Returns the 95% margin of the latest evaluation's paired difference from the rule."""
        ours, rules = self._evaluator, self._rule_evaluator
        if not (isinstance(ours, Evaluator) and rules and self._config.test_episode > 1):
            return None
        if _breach(rules):  # It is no loss to score below a rule that breaks a limit.
            return None
        return Interval.of(ours.latest_scores - rules.latest_scores).margin

    def breach(self) -> str:
        """Says which limits the latest evaluation broke, or returns "" if it broke none."""
        return _breach(self._evaluator) if isinstance(self._evaluator, Evaluator) else ""

    def policy(self) -> dict[str, np.ndarray]:
        """Returns the deployed weights, their step and the features' ranges. A rule has none."""
        arrays = self._actor.to_arrays(self.state.learner)
        return arrays and {**arrays, **ranges.to_arrays(self._ranges), "step": np.array(self.step)}

    def parts(self) -> Mapping[str, Arrays | Path]:
        """The files from which the constructor restores all of this."""
        return self.loop.parts(self.state)

    def _note_ranges(self, found: Ranges) -> None:
        self._ranges = ranges.merged(self._ranges, found)

    def _has_same_features(self, evaluator: Evaluator) -> bool:
        """A rule plays with the task's own order of a `Dict`'s keys, which may have changed."""
        return evaluator is self._evaluator or self._test_env.spec.keys == self._actor.spec.keys

    def _first_of_population(self, algorithm: PopulationAlgorithm) -> Any:
        """Shows the algorithm a sample of play, and returns the state that it then begins with."""
        config, seed = self._config, Seed(self._config.seed).fold(Stream.START)
        player = (Rule if config.from_rule else Uniform)(self._env)
        player.spec = algorithm.spec
        seen = sample_of_play(self._env, player, config.train_step, seed.fold(0))
        learner = algorithm.begin(self.state.learner, seen, seed.fold(1))
        return self.loop.of_chief(learner) if isinstance(self.loop, ReplicatedLoop) else learner


def follow(env: Any, plan: Plan) -> None:
    """Follows the chief's orders, in each other process of a run that spans several."""
    group = devices.replica_group(plan.record.config.num_devices)
    checkpoint = workers.chiefs_checkpoint(group, plan.folder.checkpoints)
    with contextlib.closing(Engine(env, env, plan.record, checkpoint)) as engine:
        compilation.compile(engine.programs)
        workers.obey(group, engine.loop, engine.state, plan.folder.checkpoints)


def advice(env: Any, record: Record) -> str | None:
    """Names another agent to a user of ISQ, where docs/how-to/agents.md says that it is better."""
    config, spec = record.config, record.spec
    if not config.traits.slow_with_many_picks or record.constrained:
        return None
    if spec.n_picks == 1 < spec.n_items and spec.in_python and not record.logs:
        return "This simulator makes one pick a step, at which --AGENT=search usually does better."
    if spec.n_picks >= _MANY_PICKS:
        reason = f"makes {spec.n_picks} picks a step"
    elif spec.n_items > 1 and has_item_rewards(env):
        reason = "has a reward for each item"
    else:
        return None
    return f"This task {reason}: unless its picks interact, --AGENT=one_pass learns it much sooner."


def _most_test_copies(env: Any, config: Config) -> int:
    """A user who asks for few copies of a simulator gets no more in evaluations."""
    if config.async_envs or config.num_envs < _FEW_COPIES:
        return config.num_envs
    return _FEW_COPIES if isinstance(env, Simulator) and env.stock.exclusive else MOST_TEST_ENVS


def _breach(evaluator: Evaluator) -> str:
    readings = (Reading.of(limit, evaluator.latest_totals) for limit in evaluator.objective.limits)
    return "; ".join(str(reading) for reading in readings if reading.excess > 0)


def _make_loop(env: Any, record: Record, seed: int, on: Devices | None = None) -> Loop:
    config = record.scheduled
    actor = build_actor(config, env, record.spec)
    copies = config.shared_baseline or 1
    shape = Shape(config.num_envs, config.rollout_steps, config.train_step, copies)
    collector: Collector
    if isinstance(env, Logged):
        collector = LogCollector(env, actor, shape, seed)
    elif isinstance(actor, PopulationAlgorithm) and config.num_workers:
        collector = RayGenerations(env, actor, shape, config)
    elif isinstance(actor, PopulationAlgorithm):
        collector = Generations(env, actor, shape, config)
    elif config.num_workers:
        collector = RayCollector(env, actor, shape, config)
    else:
        start = Seed(seed).fold(Stream.START)
        collector = make_collector(env, actor, shape, start, True, bool(config.async_envs))
    return Loop(collector, Schedules(config), seed, on)
