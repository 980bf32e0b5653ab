"""The half of ISQ that plays."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from einet.acting.action_selection import Selector
from einet.acting.exploration import Exploration, Rate
from einet.acting.phases import Keep
from einet.algorithms.isq import parameter_noise
from einet.algorithms.isq.select import IterativeSelect
from einet.algorithms.network_learner import NetworkLearner
from einet.algorithms.state import LearnerState, Snapshot
from einet.config.config import Config
from einet.core.seeds import Seed
from einet.core.transitions import Decision
from einet.core.types import Action, Memory, Observation
from einet.core.xla import either


class ISQActor(NetworkLearner):
    """Picks by Q-values. The extras of a decision are the phases' values V, for learning."""

    has_phases = True
    needs_extras = False

    def __init__(self, config: Config, select: IterativeSelect) -> None:
        super().__init__(config, select.encoder, select.hook)
        self.select = select
        self.exploration = Exploration(self.spec, self.hook, random_items=select.random_items)
        self._in_training = replace(self.exploration, temperature=config.temperature or 0)
        self._disturbs_weights = config.exploration == "parameter_noise"

    def init(self, seed: int) -> LearnerState:
        state = super().init(seed)
        if not self._disturbs_weights:
            return state
        scale = tf.constant(parameter_noise.FIRST_SCALE)
        return state.restarted(state.online._replace(noise_scale=scale))

    def initial_memory(self, observation: Observation) -> Memory:
        keys = tf.zeros(observation.items.shape[:1], tf.int32) if self._disturbs_weights else ()
        return super().initial_memory(observation)._replace(noise_key=keys)

    def act(
        self,
        snapshot: Snapshot,
        observation: Observation,
        memory: Memory,
        seed: Seed,
        epsilon: tf.Tensor | None = None,
    ) -> Decision:
        if epsilon is not None:
            if not (self._in_training.temperature or self._disturbs_weights):
                epsilon = self.with_probes(epsilon, observation, rank=2)
            return self.explore(snapshot, observation, memory, seed, epsilon, with_probs=False)
        best = self.exploration.selector(observation, seed, None)
        return self.pick_by_pick(snapshot, observation, memory, best)

    def blank_decision(self, observation: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        phase = self.select.phases.example(observation, self.select.state_value)
        q, values = (tf.zeros([x.shape[0], self.spec.n_picks, *x.shape[1:]]) for x in phase[1:3])
        return q, values

    def pick_by_pick(
        self,
        snapshot: Snapshot,
        observation: Observation,
        memory: Memory,
        select: Selector,
        keep: Keep | None = None,
    ) -> Decision:
        parameters = self.parameters(snapshot).given(memory)
        decision = self.select.decide(parameters, observation, select, keep)
        return self.remembered(parameters, observation, decision)

    def q_values(
        self, snapshot: Snapshot, observation: Observation, memory: Memory, earlier: Action
    ) -> tf.Tensor:
        masked = self.select.q_after(self.parameters(snapshot).given(memory), observation, earlier)
        return masked.q + self.q_offset(snapshot)

    def explore(
        self,
        snapshot: Snapshot,
        observation: Observation,
        memory: Memory,
        seed: Seed,
        epsilon: Rate,
        with_probs: bool = True,
    ) -> Decision:
        """If the weights are noisy, the probabilities are those under the noise that was drawn."""
        parameters = self.parameters(snapshot).given(memory)
        prob = partial(self._in_training.prob, epsilon=epsilon) if with_probs else None

        def by_draws() -> Decision:
            noisy = self.encoder.with_noise(parameters, seed.fold(2))
            select = self._in_training.selector(observation, seed, epsilon)
            made = self.select.decide(noisy, observation, select, prob)
            return made._replace(memory=memory)

        def by_weights() -> Decision:
            scale: Any = snapshot.noise_scale
            made = parameter_noise.decide(self.select, parameters, observation, seed, scale)
            return made._replace(extras=tf.ones_like(made.q)) if with_probs else made

        if self._disturbs_weights and self.config.warmup_steps:  # warm-up is played at random
            decision = either(tf.less(epsilon, 1.0), by_weights, by_draws)
        else:
            decision = by_weights() if self._disturbs_weights else by_draws()
        return self.remembered(parameters.given(decision.memory), observation, decision)
