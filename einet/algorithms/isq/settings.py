"""The settings of ISQ, and of the baselines of Song et al. (2019)."""

from __future__ import annotations

from typing import Any

from einet.config.agent import AgentSettings
from einet.config.groups import SHARING_SCHEMES
from einet.core.errors import InputError
from einet.core.spec import Spec

_GPU_EPOCH_TICKS = 200  # the steps of each environment in an epoch


class ISQSettings(AgentSettings):
    """ISQ has all of the shared groups of settings."""

    names: tuple[str, ...] = "dqn", "isq"
    factory = "einet.algorithms.isq.algorithm:ISQ"
    networks: tuple[str, ...] = (*SHARING_SCHEMES, "VANILLA")
    weights = "dqn"
    takes_muon_recipe = True
    slow_with_many_picks = True
    adapts_to_stop = True
    overlaps = True
    takes_limits = takes_elapsed = True

    def defaults_on_logs(self, spec: Spec) -> dict[str, Any]:
        """With many picks, a step holds so many samples that more and smaller updates pay."""
        found: dict[str, Any] = {"conservative": 0.05} if "conservative" in self.declared else {}
        is_large = spec.n_items * spec.n_picks >= 500
        return found | ({"num_envs": 16, "batch_size": 32} if is_large else {})

    def defaults_on_gpu(self, spec: Spec) -> dict[str, Any]:
        """Each kernel serves many steps, and more steps make up for the fewer updates."""
        size = spec.n_items * (spec.n_picks + spec.n_context)
        n_envs = min(max(2**20 // size, 64), 1024)  # so that a large task still fits in memory
        return {
            "num_envs": n_envs,
            "rollout_steps": 8,
            "batch_size": n_envs,
            "update_passes": 1,
            "buffer_size": 200 * n_envs,
            "average_rate": 0.1,
            "train_episode": -(-_GPU_EPOCH_TICKS * n_envs // spec.episode_steps),
        }


class MyopicSettings(ISQSettings):
    names = "dqn_myopic", "mq"
    factory = "einet.algorithms.isq.variants:MQ"

    def required(self, config: Any) -> dict[str, Any]:
        return {"gamma": 0}


class IndividualSettings(ISQSettings):
    """An item's Q-value must not depend on the other free items."""

    names = "dqn_individual", "eq"
    factory = "einet.algorithms.isq.variants:EQ"
    networks = SHARING_SCHEMES  # a flat MLP cannot be kept from seeing other items
    weights = "dqn_individual"
    reads_links = False

    dueling = None  # its mean advantage is over all free items

    def required(self, config: Any) -> dict[str, Any]:
        return {"item_pairs": False}


class RandomSelectSettings(ISQSettings):
    names = "CENTRAL_GREEDY", "rsq"
    factory = "einet.algorithms.isq.variants:RSQ"
    exportable = False

    # It draws its items at random, and its targets are means over that draw.
    exploration = targets = conservative = None


class IndependentSettings(ISQSettings):
    names = "dqn_ind", "idqn"
    factory = "einet.algorithms.isq.variants:IDQN"
    networks = "SHAREEINET", "VANILLA"
    weights = "dqn_ind"

    # Each item has its own one-step target, and no value that it shares with the others.
    targets = conservative = n_step = dueling = ratio_progressive = None

    def check(self, config: Any, spec: Spec) -> None:
        if not spec.stable_order:
            raise InputError(
                f"--AGENT={config.agent} follows items from step to step, so they must keep their "
                "order (--SORTED=0)."
            )
