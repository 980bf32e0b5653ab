"""Plays a batched environment, which compiles into one program with the actor."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from einet.adapters.advice import check_room
from einet.adapters.rule_state import UserRule
from einet.adapters.rules import BatchedRule
from einet.algorithms.base import Actor
from einet.core.objective import EPISODE, STEP
from einet.core.seeds import Seed
from einet.core.tensors import complete, has_item_rewards, in_float32
from einet.core.transitions import EpisodeStats, Rollout, Transition
from einet.core.types import Action, Memory
from einet.core.xla import Program, compiled, either, scan
from einet.networks.layers import where_rows
from einet.rollout.collector import Collector, EnvState, Shape


class CompiledCollector(Collector):
    """`roll_out` can be traced into a larger program; `collect` runs it as one of its own."""

    def __init__(
        self,
        env: Any,
        actor: Actor,
        shape: Shape,
        seed: Seed,
        explores: bool = False,
        advised: bool = False,
    ) -> None:
        super().__init__(actor, shape, actor.uses_item_rewards and has_item_rewards(env))
        self._env = env
        self._spec = replace(env.spec, float64_parts=actor.spec.float64_parts)
        self._explores = explores
        rule = env.rule if advised or actor.uses_advice(explores) else None
        self._rule = BatchedRule(rule, env.spec) if isinstance(rule, UserRule) else rule
        # A rule in TensorFlow that plays under a budget or capacities is checked between rollouts.
        has_room = env.spec.n_resources or (
            env.spec.has_capacities and env.spec.target_capacity != 1
        )
        self._checks_advice = bool(has_room and rule and rule is self._rule and not explores)
        in_python = actor.calls_python or isinstance(self._rule, BatchedRule) or self._checks_advice
        self.compiles_whole = not in_python
        self.labels = getattr(env, "labels", self.labels)
        self.first = self.reset(seed)

    @functools.cached_property
    def programs(self) -> tuple[Program[Any], ...]:
        def play(snapshot: Any, now: EnvState, stream: Any, tick: Any, epsilon: Any) -> Any:
            return self.roll_out(
                snapshot, now, Seed(stream, tick), epsilon if self._explores else None
            )

        snapshot, stream = self.actor.snapshot(self.actor.init(0)), Seed(0).fold(0).stream
        example = snapshot, self.first, stream, tf.constant(0), tf.constant(0.0)
        return (Program(play, *example, calls_python=not self.compiles_whole),)

    def collect(
        self, snapshot: Any, now: EnvState, seed: Seed, epsilon: tf.Tensor | None = None
    ) -> tuple[EnvState, Rollout]:
        rate = tf.constant(0.0) if epsilon is None else epsilon
        if now is self.first and isinstance(self._rule, BatchedRule):
            # Compiling has played these episodes once, so a rule that remembers must start again.
            now = self._advised(now)
        played = self.programs[0](snapshot, now, seed.stream, tf.convert_to_tensor(seed.tick), rate)
        self._raise_rule_failure()
        if self._checks_advice:
            rows = tf.nest.map_structure(np.asarray, played[1].transitions)
            seen = tf.nest.map_structure(lambda x: x[rows.acted], rows.observation)
            check_room(seen.advice, seen, self._spec)
        return played

    def reset(self, seed: Seed) -> EnvState:
        first = self._advised(self._start(seed.batch(self.shape.n_envs)))
        self._raise_rule_failure()
        return first._replace(memory=self.actor.initial_memory(first.observation))

    def roll_out(
        self, snapshot: Any, now: EnvState, seed: Seed, epsilon: tf.Tensor | None = None
    ) -> tuple[EnvState, Rollout]:
        snapshot, label_of = self.actor.unpack(snapshot), getattr(self._env, "label", None)

        def one_row(now: EnvState, t: tf.Tensor) -> tuple[EnvState, Rollout]:
            draws = replace(seed, tick=seed.tick + t, batch_size=self.shape.n_envs)
            decision = self.actor.act(snapshot, now.observation, now.memory, draws.fold(0), epsilon)
            following, row = self.step(now, decision.action, draws)
            memory = tf.nest.map_structure(lambda x: where_rows(row.acted, x), decision.memory)
            label = label_of(following.state) if label_of else tf.zeros_like(now.age)
            stats = EpisodeStats(
                following.ended, following.age, following.score, tf.cast(label, tf.int32)
            )
            rollout = Rollout(row, decision.q, decision.extras, stats)
            return following._replace(memory=memory), rollout

        def advised_row(now: EnvState, t: tf.Tensor) -> tuple[EnvState, Rollout]:
            play = functools.partial(one_row, now, t)
            inline = self.compiles_whole or self.actor.calls_python
            following, row = play() if inline else compiled(play)
            return self._advised(following), row

        now, rollout = scan(advised_row, now, self.shape.n_steps, self.blank_row(now))
        transitions = tf.nest.map_structure(
            lambda played, last: tf.concat([played, last[None]], 0),
            rollout.transitions,
            self.idle_row(now),
        )
        return now, rollout._replace(transitions=transitions)

    def step(self, now: EnvState, action: Action, seed: Seed) -> tuple[EnvState, Transition]:
        """Steps the episodes that go on, and resets those that ended. The caller adds memory."""
        state, outcome = self._env.step(now.state, action, self.env_seed(seed))
        acted = ~now.ended
        terminated, truncated = (
            tf.zeros_like(acted) if flag is None else tf.cast(flag, tf.bool)
            for flag in (outcome.terminated, outcome.truncated)
        )
        reward = tf.cast(outcome.reward, tf.float32)
        score = tf.cast(outcome.reward if outcome.score is None else outcome.score, now.score.dtype)
        stepped = EnvState(
            state=state,
            observation=complete(outcome.observation, self._spec),
            age=now.age + 1,
            ended=self.shape.episode_over(now.age + 1, terminated, truncated),
            score=now.score + score,
        )
        where_acted, info = functools.partial(where_rows, acted), tuple[Any]()
        if columns := self.objective.columns:
            named = {**(outcome.info or {}), STEP: acted, EPISODE: stepped.ended}
            info = where_acted(tf.stack([tf.cast(named[x], tf.float32) for x in columns], -1))
            stepped = stepped._replace(totals=now.totals + info)
        following = either(
            tf.reduce_all(acted),
            lambda: stepped,
            lambda: tf.nest.map_structure(where_acted, stepped, self._start(seed.fold(1).fold(1))),
        )
        clicks, itemized = self.actor.spec.click_feature is not None, self._with_item_rewards
        return following, Transition(
            observation=now.observation,
            action=action,
            reward=where_acted(reward),
            terminated=terminated & acted,
            acted=acted,
            click=tf.cast(outcome.click, tf.int32) if clicks else (),
            memory=now.memory,
            item_rewards=where_acted(tf.cast(outcome.item_rewards, tf.float32)) if itemized else (),
            info=info,
            totals=stepped.totals,
        )

    @staticmethod
    def env_seed(seed: Seed) -> Seed:
        """Returns the seed that the environment's `step` gets, from the seed of the row."""
        return seed.fold(1).fold(0)

    def _advised(self, now: EnvState) -> EnvState:
        if self._rule is None:
            return now
        seen = now.observation._replace(advice=None)
        shape = [self.shape.n_envs, self.actor.spec.n_picks]
        if isinstance(self._rule, BatchedRule):
            advice = self._rule(seen, now.ended, now.age)
        else:
            advice = self._rule(in_float32(seen))
        advice = Action(*(tf.ensure_shape(tf.cast(x, tf.int32), shape) for x in advice))
        return now._replace(observation=seen._replace(advice=advice))

    def _raise_rule_failure(self) -> None:
        if isinstance(self._rule, BatchedRule):
            self._rule.raise_failure()

    def _start(self, seed: Seed) -> EnvState:
        n_envs, copies = self.shape.n_envs, self.shape.copies
        state, observation = self._env.reset(seed.batch(n_envs // copies) if copies > 1 else seed)
        observation = complete(observation, self._spec)
        first = self.started(state, observation, Memory())
        if copies == 1:
            return first
        return tf.nest.map_structure(lambda x: tf.gather(x, tf.range(n_envs) // copies), first)
