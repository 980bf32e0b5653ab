"""The training loop: the only code that knows the order of an iteration.

    collect, store, statistics, prepare, (gradients, reduce, apply)..., after_update

A `Collector` supplies `collect`, the `Algorithm` the learning, and `Devices` the `reduce`. With a
batched environment on one device, many whole iterations are one call of one XLA program.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from einet.algorithms.base import Algorithm, Gradients, QActor
from einet.algorithms.schedules import Schedules
from einet.core import nests
from einet.core.eager_mode import is_eager
from einet.core.errors import InputError
from einet.core.seeds import Seed, Stream
from einet.core.transitions import EpisodeStats, Rollout
from einet.core.xla import Program, Writer, repeat
from einet.rollout.collector import Collector, EnvState
from einet.rollout.compiled import CompiledCollector
from einet.rollout.metric_sums import MetricSums
from einet.rollout.simulated import SimulatorCollector
from einet.runtime.stored_program import StoredProgram
from einet.storage.checkpoints import REPLAY, STATE
from einet.storage.files import Arrays

# The names under which checkpoints hold the fields of `LoopState`.
_KEYS = "seed", "tick", "step", "episodes", "knowledge", "tally", "ends", "latest"


class LoopState(NamedTuple):
    """Holds all that the next iteration depends on, apart from replay."""

    seed: tf.Tensor  # data rather than a constant, so that all seeds share one compiled program
    tick: tf.Tensor  # rows played by each environment
    step: tf.Tensor  # joint actions in all of them together
    envs: EnvState
    learner: Any  # the algorithm's state
    sums: MetricSums  # since the last summary
    episodes: EpisodeStats  # of the latest iteration, for callbacks
    metrics: dict[str, tf.Tensor]  # of the latest update

    def to_arrays(self) -> Arrays:
        return nests.to_arrays(dict(zip(_KEYS, self, strict=True)))

    def restored(self, arrays: Arrays) -> LoopState:
        """Returns a state with this one's structure and the values that `to_arrays` stored."""
        # Earlier releases kept a stochastic policy's entropy in the algorithm's own state.
        arrays = {"latest.entropy": arrays.get("knowledge.own", np.zeros((), np.float32)), **arrays}
        found = nests.from_arrays(dict(zip(_KEYS, self, strict=True)), arrays)
        return LoopState(*map(found.get, _KEYS))


class Devices:
    """Runs the stages of an iteration on one device, where they trace into one program.

    For replicas, a subclass compiles each stage on its own, and lets them meet in between.
    """

    def run(self, stage: Callable[..., Any], *arguments: Any, writes: bool = False) -> Any:
        """Runs a stage. One that `writes` to replay must return its first argument anew."""
        return stage(*arguments)

    def sum(self, count: tf.Tensor) -> tf.Tensor:
        """Adds up a tensor over the replicas."""
        return count

    def mean(self, values: Any, weight: tf.Tensor | float = 1.0) -> Any:
        """Takes the weighted mean of a nest over the replicas."""
        return values

    def when(self, condition: tf.Tensor, then: Callable[[Any], Any], state: Any) -> Any:
        return tf.cond(condition, lambda: then(state), lambda: state)

    def repeat(
        self, update: Callable[[Any, tf.Tensor], Any], state: Any, n: int
    ) -> tuple[Any, ...]:
        """Runs `state, loss = update(state, i)`. Returns the state, a loss sum and its count."""

        def body(carry: tuple[Any, tf.Tensor], i: tf.Tensor) -> tuple[Any, tf.Tensor]:
            state, loss = update(carry[0], i)
            return state, carry[1] + loss

        state, total = repeat(body, (state, tf.constant(0.0)), n)
        return state, total / n, 1


class Loop:
    """Trains the collector's actor, or only plays it if it is no `Algorithm`.

    Attributes:
        first: The state before any step.
        trace_stem: Where to keep the trace of whole iterations, if anywhere; see `StoredProgram`.
    """

    trace_stem: Path | None = None

    def __init__(
        self, collector: Collector, schedules: Schedules, seed: int, devices: Devices | None = None
    ) -> None:
        self.collector = collector
        self.actor: Any = collector.actor
        self._schedules = schedules
        self._devices = devices or Devices()
        if isinstance(self.actor, Algorithm):
            self.actor.allocate(collector.idle_row(collector.first))
        self._replay = getattr(self.actor, "replay", None)
        self._lagging: Any = None  # the snapshot that `overlap` plays next
        shape = collector.shape
        self.first = LoopState(
            seed=tf.constant(seed),
            tick=tf.constant(0),
            step=tf.constant(0, tf.int64),
            envs=collector.first,
            learner=self.actor.init(seed),
            sums=MetricSums.zeros(self.actor.spec.n_picks, bool(self.actor.spec.elapsed)),
            episodes=EpisodeStats.zeros(shape.n_steps, shape.n_envs, score_type=shape.score_type),
            metrics={name: tf.constant(0.0) for name in getattr(self.actor, "update_metrics", ())},
        )

    def learn(self, before: LoopState, envs: EnvState, rollout: Rollout) -> LoopState:
        """Runs all of an iteration that follows `collect`."""
        devices = self._devices

        def update(state: LoopState) -> LoopState:
            def one_update(carry: tuple[Any, Any], i: tf.Tensor) -> tuple[Any, tf.Tensor]:
                learner = carry[0]
                own: Gradients = devices.run(self._gradients, learner, batch, i, *clock)
                loss, gradients, metrics = devices.mean((*own[:2], own.metrics), own.weight)
                for name, term in (own.sums or {}).items():
                    learner = learner._replace(**{name: getattr(learner, name) + devices.sum(term)})
                learner = devices.run(self.actor.apply, learner, gradients, state.step)
                return (learner, metrics), loss

            learner, clock = state.learner, (state.seed, state.tick)
            played = rollout.transitions or rollout  # a generation has no transitions
            found = devices.run(self.actor.statistics, learner, played, state.step)
            learner = nests.replaced(learner, devices.mean(found))
            batch = devices.run(self._prepare, learner, rollout, state.step, *clock)
            carry, n_updates = (learner, state.metrics), self.actor.n_updates(batch)
            (learner, metrics), *loss = devices.repeat(one_update, carry, n_updates)
            learner = devices.run(self.actor.after_update, learner, batch, state.step, writes=True)
            return state._replace(learner=learner, sums=state.sums.add_loss(*loss), metrics=metrics)

        state = devices.run(self._store, before, envs, rollout, writes=True)
        state = state._replace(step=before.step + devices.sum(state.step - before.step))
        if not isinstance(self.actor, Algorithm):
            return state
        if warmup_steps := self._schedules.config.warmup_steps:
            return devices.when(state.step > warmup_steps, update, state)
        return update(state)

    def collect(self, state: LoopState) -> tuple[EnvState, Rollout] | None:
        """Plays the next rollout, when an iteration is not compiled as a whole."""
        snapshot = self.actor.snapshot(state.learner)
        return self._collect(snapshot, state.envs, state.seed, state.tick, state.step)

    @property
    def collect_programs(self) -> tuple[Program[Any], ...]:
        return self._exploring, *self.collector.programs

    @property
    def programs(self) -> tuple[Program[Any], ...]:
        """The compiled programs that `advance` runs."""
        if self.collector.compiles_whole:
            return (self._whole,)
        return *self.collect_programs, self._learn.program

    def advance(self, state: LoopState, until: int, max_iterations: int) -> LoopState:
        """Iterates until the step reaches `until`, but at most `max_iterations` times."""
        if self.collector.compiles_whole:
            return self._whole(state, tf.constant(until, tf.int64), tf.constant(max_iterations))
        state = state._replace(episodes=self.first.episodes)
        for _ in range(max_iterations):
            if state.step >= until or not (collected := self.collect(state)):
                break
            state = self._learn(state, *collected)
        return state

    @property
    def overlaps(self) -> bool:
        """Whether it should be driven by `overlap`, and not by `advance`."""
        return bool(self._schedules.config.overlap) and type(self.collector) is SimulatorCollector

    def overlap(
        self, state: LoopState, until: int, max_iterations: int, keep: Callable[[LoopState], None]
    ) -> None:
        """Is like `advance`, but plays each rollout while a thread learns from the one before.

        So a rollout is played with weights that lack one iteration. That also holds for a call's
        first rollout, since how the iterations are cut into calls must not change a run.

        Args:
            keep: It is given the state after each iteration, even if the next rollout fails.
        """

        def learn(*collected: Any) -> None:
            nonlocal state
            keep(state := self._learn(state, *collected))

        envs, tick, step = state.envs, int(state.tick), int(state.step)
        learning: Future[None] = Future()
        learning.set_result(None)
        if self._lagging is None:
            self._lagging = self.actor.snapshot(state.learner)
        with ThreadPoolExecutor(1) as thread:
            for _ in range(max_iterations):
                if step >= until:
                    break
                envs, rollout = self._collect(self._lagging, envs, state.seed, tick, step)
                learning.result()
                self._lagging = self.actor.snapshot(state.learner)
                if is_eager():  # so that a debugger stops in the main thread
                    learn(envs, rollout)
                else:
                    learning = thread.submit(learn, envs, rollout)
                tick += self.collector.shape.n_steps
                step += int(np.sum(np.asarray(rollout.transitions.acted)))
        learning.result()

    def begin_epoch(self, state: LoopState, epoch: int) -> LoopState:
        if not isinstance(self.actor, Algorithm):
            return state
        return state._replace(learner=self.actor.begin_epoch(state.learner, epoch))

    def parts(self, state: LoopState) -> dict[str, Any]:
        """Returns the files of a checkpoint, from which `restore` gives the state back."""
        if not isinstance(self.actor, Algorithm):
            return {STATE: state.to_arrays()}
        replay = self._replay.to_arrays(int(state.tick)) if self._replay else {}
        return {STATE: state.to_arrays(), REPLAY: replay}

    def restore(self, read: Callable[[str], Arrays]) -> LoopState:
        state = self.first.restored(read(STATE))
        if self._replay:
            self._replay.restore(read(REPLAY))
        if state.tick:
            self.collector.resume(Seed(self.first.seed, int(state.tick)).fold(Stream.START))
        return state

    def close(self) -> None:
        self.collector.close()

    def _collect(self, snapshot: Any, envs: EnvState, seed: Any, tick: Any, step: Any) -> Any:
        stream, epsilon = self._exploring(seed, step)
        if isinstance(self.actor, Algorithm) and int(step) >= self.actor.advised_steps:
            self.collector.stop_advising()
        return self.collector.collect(snapshot, envs, Seed(stream, tick), epsilon)

    def _store(self, state: LoopState, envs: EnvState, rollout: Rollout) -> LoopState:
        """Writes a rollout to replay, and moves the clocks and the running sums past it."""
        tick, (n_envs, n_steps, *_) = state.tick + self.collector.tick_gap, self.collector.shape
        if self._replay:
            self._replay.store(rollout.transitions, tick)
        state = state._replace(tick=tick + n_steps, envs=envs)
        if not rollout.episodes:  # from logs, where a step is a row read
            return state._replace(step=state.step + n_envs * n_steps)
        if not rollout.transitions:  # a generation, which holds only its episodes' totals
            return state._replace(
                step=state.step + tf.reduce_sum(tf.cast(rollout.episodes.age, tf.int64)),
                sums=state.sums.add_episodes(rollout),
                episodes=rollout.episodes,
            )
        acted, snapshot = rollout.transitions.acted[:-1], self.actor.snapshot(state.learner)
        q_offset = self.actor.q_offset(snapshot) if isinstance(self.actor, QActor) else 0.0
        return state._replace(
            step=state.step + tf.reduce_sum(tf.cast(acted, tf.int64)),
            sums=state.sums.add_play(rollout, acted, q_offset),
            episodes=rollout.episodes,
        )

    def _prepare(self, learner: Any, rollout: Rollout, step: tf.Tensor, *clock: Any) -> Any:
        return self.actor.prepare(learner, rollout, step, Seed(*clock).fold(Stream.LEARN))

    def _gradients(self, learner: Any, batch: Any, i: tf.Tensor, *clock: Any) -> Gradients:
        found = self.actor.gradients(learner, batch, i, Seed(*clock).fold(Stream.LEARN))
        metrics = {name: tf.cast(x, tf.float32) for name, x in (found.metrics or {}).items()}
        shapes = {name: x.shape.as_list() for name, x in metrics.items()}
        if shapes != {name: [] for name in self.actor.update_metrics}:
            raise InputError(
                "Gradients.metrics must hold one number for each name in update_metrics, "
                f"{self.actor.update_metrics}, but has the shapes {shapes}."
            )
        return found._replace(metrics=metrics)

    def _stream_and_epsilon(self, seed: tf.Tensor, step: tf.Tensor) -> tuple[Any, tf.Tensor]:
        return Seed(seed).fold(Stream.PLAY).stream, self._schedules.epsilon(step)

    @functools.cached_property
    def _exploring(self) -> Program[Any]:
        return Program(self._stream_and_epsilon, self.first.seed, self.first.step)

    @functools.cached_property
    def _learn(self) -> Writer[LoopState]:
        return Writer(self.learn, self.first, self.first.envs, self.collector.blank_rollout())

    @functools.cached_property
    def _whole(self) -> Program[LoopState]:
        def iterate(i: tf.Tensor, state: LoopState) -> tuple[tf.Tensor, LoopState]:
            assert isinstance(self.collector, CompiledCollector)
            stream, epsilon = self._stream_and_epsilon(state.seed, state.step)
            now = self.actor.snapshot(state.learner), state.envs, Seed(stream, state.tick)
            return i + 1, self.learn(state, *self.collector.roll_out(*now, epsilon))

        def advance(state: LoopState, until: tf.Tensor, most: tf.Tensor) -> LoopState:
            def goes_on(i: tf.Tensor, state: LoopState) -> tf.Tensor:
                return (i < most) & (state.step < until)

            return tf.while_loop(goes_on, iterate, (tf.constant(0), state))[1]

        example = self.first, tf.constant(0, tf.int64), tf.constant(0)
        if self.trace_stem is None:
            return Program(advance, *example)
        variables = list(self._replay.variables().values()) if self._replay else []
        return StoredProgram(self.trace_stem, variables, advance, *example)
