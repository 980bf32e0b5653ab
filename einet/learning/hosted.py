"""Training and evaluation on a simulator that runs in Python. Acting and learning stay compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from einet.config.config import Config
from einet.hosts.batch import Batch, Played
from einet.hosts.simulator import Simulator
from einet.learning import schedules
from einet.learning.acting import Decision
from einet.learning.episodes import Episodes, Row
from einet.learning.evaluation import Evaluation, Evaluator
from einet.learning.loop import Loop, LoopState, Stream
from einet.learning.players import Player
from einet.learning.rollout import Ends, Rollout
from einet.learning.snapshots import Snapshot
from einet.loops import Program
from einet.problem.seeds import Seed
from einet.problem.types import Action, Memory, Observation

_MOST_TEST_ENVS = 64
_FOREVER = 2**31 - 1

# Takes the row's number within the rollout, the observation and the memory.
_Act = Callable[[int, Observation, Memory], Decision]


class HostedLoop(Loop):
    """A checkpoint cannot hold a simulator, so a restored state begins new episodes."""

    def __init__(self, env: Simulator, player: Player, config: Config) -> None:
        self._batch = env.open(config.num_envs, config.train_step, bool(config.async_envs))
        self._tick = 0  # that the environments stand at
        super().__init__(env, player, config)

    @property
    def labels(self) -> list[str]:
        return self._batch.labels

    def advance(self, state: LoopState, until: int, max_iterations: int) -> LoopState:
        for _ in range(max_iterations):
            if state.step >= until:
                break
            state = self._absorb(state, *self._play(state), tf.constant(True))
        return state

    def close(self) -> None:
        self._batch.close()

    def _start(self) -> Episodes:
        return _begin(self._batch, Seed(self._config.seed).fold(Stream.START))

    def _trace(self) -> tuple[Program[Any], ...]:
        config, first = self._config, self.first

        def act(
            online: Snapshot,
            step: tf.Tensor,
            seed: tf.Tensor,
            tick: tf.Tensor,
            seen: Observation,
            memory: Memory,
        ) -> Decision:
            actor = self._player.actor(online, schedules.epsilon(config, step))
            return actor(seen, Seed(seed, tick, config.num_envs).fold(Stream.PLAY), memory)

        def absorb(
            state: LoopState, following: Episodes, rollout: Rollout, really: tf.Tensor
        ) -> LoopState:
            def digested() -> LoopState:
                return self.digest(self.count(state, following, rollout), rollout)

            return tf.cond(really, digested, lambda: state)  # compiling must not write to replay

        example = first.knowledge.online, first.step, first.seed, first.tick
        self._act = Program(act, *example, first.episodes.observation, first.episodes.memory)
        blank = _blank_rollout(first.episodes, self._act, config.rollout_steps)
        self._absorb = Program(absorb, first, first.episodes, blank, tf.constant(False))
        return self._act, self._absorb

    def _play(self, state: LoopState) -> tuple[Episodes, Rollout]:
        tick, n_steps = int(state.tick), self._config.rollout_steps
        if restored := tick != self._tick:
            self._batch.reset(_whole_number(Seed(state.seed, tick).fold(Stream.START)))
        self._tick = tick + n_steps
        decide = self._act.given(state.knowledge.online, state.step, state.seed)

        def act(row: int, observation: Observation, memory: Memory) -> Decision:
            return decide(np.int32(tick + row), observation, memory)

        following, rollout = _roll_out(
            self._batch, act, state.episodes, n_steps, _FOREVER, restored
        )
        self._env.spec.check_termination(np.any(rollout.rows.terminated))
        return following, rollout


class HostedEvaluator(Evaluator):
    """Plays the episodes in rounds, if there are more of them than environments."""

    def __init__(self, env: Simulator, player: Player, config: Config, n_episodes: int) -> None:
        processes = bool(config.async_envs)
        size = min(n_episodes, config.num_envs if processes else _MOST_TEST_ENVS)
        self._batch = env.open(size, config.train_step, processes)
        self._wanted = n_episodes
        super().__init__(env, player, config, self._batch.size)

    @property
    def labels(self) -> list[str]:
        return self._batch.labels

    def run(
        self, snapshot: Snapshot, seed: Seed, between: Callable[[], None] = lambda: None
    ) -> Evaluation:
        rounds = []
        for first in range(0, self._wanted, self._batch.size):
            rounds.append(super().run(snapshot, seed.fold(first), between))
        ends = (np.concatenate(part) for part in zip(*(each.ends for each in rounds), strict=True))
        tally = tf.nest.map_structure(lambda *sums: sum(sums), *(each.tally for each in rounds))
        return Evaluation(rounds[-1].episodes, Ends(*(x[: self._wanted] for x in ends)), tally)

    def close(self) -> None:
        self._batch.close()

    def _start(self, seed: Seed) -> Episodes:
        return _begin(self._batch, seed)

    def _trace(self, snapshot: Snapshot, first: Evaluation) -> tuple[Program[Any], ...]:
        def act(
            snapshot: Snapshot,
            stream: tf.Tensor,
            tick: tf.Tensor,
            seen: Observation,
            memory: Memory,
        ) -> Decision:
            return self._player.actor(snapshot)(seen, Seed(stream, tick, self._batch.size), memory)

        seed = Seed(0).fold(0).stream, tf.constant(0)
        self._act = Program(act, snapshot, *seed, first.episodes.observation, first.episodes.memory)
        blank = _blank_rollout(first.episodes, self._act, self._stretch)
        self._counted = Program(self._count, snapshot, first, first.episodes, blank)
        return self._act, self._counted

    def _play(self, snapshot: Snapshot, so_far: Evaluation, seed: Seed) -> Evaluation:
        decide = self._act.given(snapshot, seed.stream)

        def act(row: int, observation: Observation, memory: Memory) -> Decision:
            return decide(np.int32(seed.tick + row), observation, memory)

        limit = self._config.train_step
        played = _roll_out(self._batch, act, so_far.episodes, self._stretch, limit)
        return self._counted(snapshot, so_far, *played)


def _roll_out(
    batch: Batch, act: _Act, episodes: Episodes, n_steps: int, limit: int, restored: bool = False
) -> tuple[Episodes, Rollout]:
    """Like `rollout.roll_out`. Episodes count as ended from the age `limit` on.

    If `restored`, the first row closes the episodes that the checkpoint was playing: replay's
    last steps must still bootstrap on the observations that really followed them.
    """
    _, observation, age, ended, score, memory = tf.nest.map_structure(np.asarray, episodes)
    steps = []
    for row in range(n_steps):
        action, q, value, longer = act(row, observation, memory)
        if restored and row == 0:
            played, ended = Played(*_nothing(batch.size)), np.ones_like(ended)
        else:
            ended, played = batch.ended, batch.step(action)
        age = np.where(ended, 0, age + played.acted).astype(np.int32)
        score = np.where(ended, 0, score + played.reward).astype(np.float32)
        ends = Ends(batch.ended | (played.acted & (age >= limit)), age, score, batch.label.copy())
        steps.append(Rollout(Row(observation, action, *played, memory=memory), q, value, ends))
        observation = batch.observation
        memory = Memory(
            *(_carried(*both, played.acted, ended) for both in zip(memory, longer, strict=True))
        )
    last = Row(observation, Action(*map(np.zeros_like, action)), *_nothing(batch.size), (), memory)
    rows = _stack([*(step.rows for step in steps), last])
    rollout = Rollout(rows, *_stack([step[1:] for step in steps]))
    following = Episodes((), observation, age, batch.ended, score, memory)
    return tf.nest.map_structure(tf.constant, (following, rollout))


def _carried(before: Any, after: Any, acted: np.ndarray, ended: np.ndarray) -> Any:
    """A part of the memory for the next row. It stands still while an environment sits one out."""
    if isinstance(before, tuple):
        return before
    return np.where(ended, 0, np.where(acted, after.T, before.T)).T


def _begin(batch: Batch, seed: Seed) -> Episodes:
    batch.reset(_whole_number(seed))
    ended, age, score, _ = Ends.blank(batch.size)
    return Episodes((), Observation(*map(tf.constant, batch.observation)), age, ended, score)


def _blank_rollout(episodes: Episodes, act: Program[Decision], n_steps: int) -> Rollout:
    def zeros(like: Any, length: int) -> Any:
        return tf.nest.map_structure(lambda x: tf.zeros([length, *x.shape], x.dtype), like)

    action, q, value, _ = act.traced.structured_outputs
    rows = Row(episodes.observation, action, *_nothing(len(episodes.age)), (), episodes.memory)
    ends = Ends.blank(n_steps, len(episodes.age))
    return Rollout(zeros(rows, n_steps + 1), zeros(q, n_steps), zeros(value, n_steps), ends)


def _nothing(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The reward, `terminated` and `acted` of a row in which nothing is played."""
    return np.zeros(size, np.float32), np.zeros(size, bool), np.zeros(size, bool)


def _stack(nests: list[Any]) -> Any:
    return tf.nest.map_structure(lambda *leaves: np.stack(leaves), *nests)


def _whole_number(seed: Seed) -> int:
    return int(seed.key[0])
