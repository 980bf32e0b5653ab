"""A trained policy, for use outside training."""

from __future__ import annotations

import itertools
import os
import warnings
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from einet.errors import InputError
from einet.export import targets
from einet.learning.players import build_agent
from einet.learning.snapshots import Snapshot
from einet.networks.weights import Parameters
from einet.problem.seeds import Seed
from einet.problem.types import NO_PICK, Action, AllowedAfter, Observation
from einet.storage.files import Arrays, user_path
from einet.storage.record import Record
from einet.storage.run_folder import RunFolder


def load_policy(
    run_dir: str | os.PathLike[str],
    which: str | int = "latest",
    *,
    allowed_after: AllowedAfter | None = None,
) -> Policy:
    """Loads a run's averaged weights.

    Args:
        run_dir: The run folder.
        which: "latest", "best" for the best tested, or an epoch that `keep_every` kept.
        allowed_after: The environment's hook, if it had one: a run folder holds no code.
    """
    folder = RunFolder(run_dir)
    return Policy(folder.record(), folder.policy(which), allowed_after)


class Policy:
    """Picks for one observation or a batch, in the environment's units. Made by `load_policy`.

    Every network but VANILLA takes any number of items and of context elements. Both methods
    take these parts of an observation, each with or without a leading batch axis:

        items         [N, F]
        context       [U, G]
        mask          [N]     false is padding, which the network does not see
        context_mask  [U]     likewise
        allowed       [N, C]  false is seen but cannot be chosen

    Attributes:
        spec: The task that it was trained on.
        config: The settings that it was trained with.
    """

    def __init__(self, record: Record, arrays: Arrays, hook: AllowedAfter | None = None) -> None:
        if record.constrained and hook is None:
            raise InputError("This policy learnt under a hook: pass it as allowed_after.")
        self.spec = spec = record.spec
        self.config = record.config
        self._agent = build_agent(record.config, spec, hook)
        snapshot = Snapshot.from_arrays(self._agent.network, arrays)
        parameters = snapshot.parameters(self._agent.network.layout)
        self._arrays = tf.nest.map_structure(np.asarray, parameters)
        self._q_offset = snapshot.q_offset(record.config.gamma)
        self._calls = itertools.count()
        # Plain graphs with open sizes: XLA would compile again for each new N or batch.
        self._signature = observation = Observation(
            items=tf.TensorSpec([None, None, spec.item_bounds.size], name="items"),
            context=tf.TensorSpec([None, None, spec.context_bounds.size], name="context"),
            mask=tf.TensorSpec([None, None], tf.bool, "mask"),
            context_mask=tf.TensorSpec([None, None], tf.bool, "context_mask"),
            allowed=tf.TensorSpec([None, None, spec.n_commands], tf.bool, "allowed"),
        )
        earlier = Action(*[tf.TensorSpec([None, None], tf.int32)] * 2)
        tick = tf.TensorSpec([], tf.int64)
        self._act = tf.function(self._decide, [observation, tick], autograph=False)
        self._q = tf.function(self._next_q, [observation, earlier], autograph=False)

    def act(
        self,
        items: ArrayLike,
        context: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        *,
        context_mask: ArrayLike | None = None,
        allowed: ArrayLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the picks [K] and their commands [K]. Spare picks are -1."""
        observation, batch = self._observation(items, context, mask, context_mask, allowed)
        picks, commands = self._act(observation, np.int64(next(self._calls)))
        shape = (*batch, self.spec.n_picks)
        return picks.numpy().reshape(shape), commands.numpy().reshape(shape)

    def q_values(
        self,
        items: ArrayLike,
        context: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        picks: ArrayLike = (),
        commands: ArrayLike = (),
        *,
        context_mask: ArrayLike | None = None,
        allowed: ArrayLike | None = None,
    ) -> np.ndarray:
        """Returns Q [N, C] for the pick after `picks` and `commands`; -inf where not allowed.

        Where a step can stop early there is one more row, so that q[-1, 0] is the stop's value.
        """
        observation, batch = self._observation(items, context, mask, context_mask, allowed)
        q = self._q(observation, self._earlier(picks, commands, observation)).numpy()
        return q.reshape(*batch, *q.shape[1:])

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes `act` as an ONNX file if the name ends in `.onnx`, and otherwise a SavedModel."""
        if self.config.agent == "CENTRAL_GREEDY":
            raise InputError("CENTRAL_GREEDY picks its items at random, which an export cannot.")
        targets.write(self._decide, self._signature, self.spec, user_path(path))

    @property
    def _parameters(self) -> Parameters:
        """Constants of the graph that is being traced, so that an export holds them."""
        return tf.nest.map_structure(tf.constant, self._arrays)

    def _decide(self, observation: Observation, tick: tf.Tensor | int = 0) -> Action:
        seed = Seed(self.config.seed, tick, tf.shape(observation.items)[0])
        choose = self._agent.chooser(observation, seed)
        return self._agent.decide(self._parameters, observation, choose).action

    def _next_q(self, observation: Observation, earlier: Action) -> tf.Tensor:
        return self._agent.options_after(self._parameters, observation, earlier).q + self._q_offset

    def _observation(
        self, items: Any, context: Any, mask: Any, context_mask: Any, allowed: Any
    ) -> tuple[Observation, tuple[int, ...]]:
        """Checks and completes an observation as a batch. Also returns the batch shape given."""
        spec, n_context_features = self.spec, self.spec.context_bounds.size
        items = _array("items", items, np.float32)
        if items.ndim not in (2, 3) or items.shape[-1] != spec.item_bounds.size or not items.size:
            sizes = f"N, {spec.item_bounds.size}"
            raise InputError(f"items must be [{sizes}] or [B, {sizes}], not {list(items.shape)}.")
        batch, n = items.shape[:-2], items.shape[-2]
        if spec.n_items == 1 < n:
            warnings.warn(
                "This policy was trained on one item; a batch is [B, 1, F].", stacklevel=3
            )
        if context is None and spec.n_context:
            warnings.warn("This policy was trained with context but got none.", stacklevel=3)
        context = _array("context", () if context is None else context, np.float32)
        if context.size == 0:
            context = np.zeros((*batch, 0, n_context_features), np.float32)
        u = context.shape[-2] if context.ndim > 1 else 1
        if self.config.network == "VANILLA" and (n, u) != (spec.n_items, spec.n_context):
            raise InputError(
                f"A VANILLA policy needs N={spec.n_items} and U={spec.n_context}, not {n} and {u}."
            )

        def part(name: str, value: Any, dtype: type, *sizes: int) -> np.ndarray:
            shape = (*batch, *sizes)
            array = np.ones(shape, dtype) if value is None else _array(name, value, dtype)
            if array.shape != shape:
                raise InputError(f"{name} must be {list(shape)}, not {list(array.shape)}.")
            return array if batch else array[None]

        mask = part("mask", mask, bool, n)
        observation = Observation(
            items=part("items", items, np.float32, n, spec.item_bounds.size),
            context=part("context", context, np.float32, u, n_context_features),
            mask=mask,
            context_mask=part("context_mask", context_mask, bool, u),
            allowed=part("allowed", allowed, bool, n, spec.n_commands) & mask[..., None],
        )
        for name, seen in (("items", mask), ("context", observation.context_mask)):
            if not np.isfinite(getattr(observation, name)[seen]).all():
                raise InputError(f"{name} holds NaN or infinity outside its padding.")
        return observation, batch

    def _earlier(self, picks: Any, commands: Any, observation: Observation) -> Action:
        batch, n = observation.mask.shape
        picks, commands = _array("picks", picks, float), _array("commands", commands, float)
        if self.spec.n_commands == 1 and not commands.size:
            commands = np.zeros_like(picks)
        fits = picks.ndim == 1 or (picks.ndim == 2 and len(picks) == batch)
        if not fits or picks.shape != commands.shape or picks.shape[-1] >= self.spec.n_picks:
            raise InputError(
                f"picks and commands must both be [k] or [B, k] with k below {self.spec.n_picks}, "
                f"not {list(picks.shape)} and {list(commands.shape)}."
            )
        picks, commands = (np.broadcast_to(x, (batch, x.shape[-1])) for x in (picks, commands))
        ordered = np.sort(picks)
        repeated = (np.diff(ordered) == 0) & (ordered[:, 1:] != NO_PICK)
        if not np.isin(picks, np.arange(NO_PICK, n)).all() or repeated.any():
            raise InputError(f"picks must be distinct items from 0 to {n - 1}, or -1 for none.")
        if not np.isin(commands, np.arange(self.spec.n_commands)).all():
            raise InputError(f"commands must be from 0 to {self.spec.n_commands - 1}.")
        return Action(picks.astype(np.int32), commands.astype(np.int32))


def _array(name: str, value: Any, dtype: type) -> np.ndarray:
    try:
        return np.asarray(value, dtype)
    except (TypeError, ValueError) as problem:
        raise InputError(f"{name} must be an array of numbers: {problem}") from None
