"""Chooses the network that a config asks for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from einet.config.config import ONE_PASS_AGENTS, Config
from einet.networks.base import Network
from einet.networks.custom import CustomNetwork
from einet.networks.mean import MeanNetwork
from einet.networks.relational import RelationalNetwork
from einet.networks.vanilla import VanillaNetwork
from einet.networks.wrappers import Normalized, OnePass, WithNothing
from einet.problem.spec import Spec


def build_network(config: Config, spec: Spec) -> Network:
    build: Callable[[Spec], Network] = partial(_core, config)
    if spec.can_stop or config.agent == "slateq":
        build = partial(WithNothing, build)
    if config.agent in ONE_PASS_AGENTS:
        build = partial(OnePass, build)
    if config.normalize:
        build = partial(Normalized, build)
    return build(spec)


def _core(config: Config, spec: Spec) -> Network:
    sees_free_items = config.agent != "dqn_individual"
    if config.network == "VANILLA":
        return VanillaNetwork(spec, config.layers, config.hidden_width)
    if config.layer == "mean":
        return MeanNetwork(spec, config.layers, config.nwrk_expand, sees_free_items)
    if config.layer == "relational":
        widths = config.pair_width, config.hidden_width, config.summary_width
        return RelationalNetwork(spec, *widths, config.item_pairs, sees_free_items)
    return CustomNetwork(spec, config.layer)
