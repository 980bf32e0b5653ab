"""Chooses the network that a config asks for."""

from __future__ import annotations

from dataclasses import replace

from einet.config.config import Config
from einet.networks.base import Network, OnePass
from einet.networks.mean import MeanNetwork
from einet.networks.relational import RelationalNetwork
from einet.networks.vanilla import VanillaNetwork
from einet.problem.spec import Spec


def build_network(config: Config, spec: Spec) -> Network:
    if config.agent == "dqn_ind":
        return OnePass(_phased(config, replace(spec, n_picks=1)), spec)
    return _phased(config, spec)


def _phased(config: Config, spec: Spec) -> Network:
    sees_free_items = config.agent != "dqn_individual"
    if config.network == "VANILLA":
        return VanillaNetwork(spec, config.layers, config.hidden_width)
    if config.layer == "mean":
        return MeanNetwork(spec, config.layers, config.nwrk_expand, sees_free_items)
    widths = config.pair_width, config.hidden_width, config.summary_width
    return RelationalNetwork(spec, *widths, config.item_pairs, sees_free_items)
