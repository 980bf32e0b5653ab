"""The built-in algorithms, and what is needed to write a variant of one, or an encoder.

A subclass has the settings, defaults and abilities of the algorithm that it extends. It can add to
them in a nested `class Settings(AgentSettings)`. See docs/how-to/algorithms.md.
"""

# ruff: noqa: E402
from einet.core.quiet import quieten

quieten()  # before the imports below load TensorFlow

from einet.acting.action_selection import at_choice
from einet.algorithms.bandits.algorithm import LinTS, LinUCB
from einet.algorithms.base import PopulationAlgorithm
from einet.algorithms.isq.algorithm import ISQ
from einet.algorithms.isq.select import IterativeSelect
from einet.algorithms.isq.variants import EQ, IDQN, MQ, RSQ
from einet.algorithms.one_pass.algorithm import OnePass
from einet.algorithms.policy_gradient.cloning import BehaviourCloning, Marwil
from einet.algorithms.policy_gradient.ppo import PPO
from einet.algorithms.policy_gradient.seq2slate import Seq2Slate
from einet.algorithms.search.algorithm import Search
from einet.algorithms.slateq.slateq import SlateQ
from einet.config import groups
from einet.config.agent import AgentSettings
from einet.config.encoders import EncoderSettings, Needs
from einet.config.settings import Setting
from einet.networks.encoders.base import Encoder, WholeStateEncoder
from einet.networks.weights import Parameters

__all__ = [
    "EQ",
    "IDQN",
    "ISQ",
    "MQ",
    "PPO",
    "RSQ",
    "AgentSettings",
    "BehaviourCloning",
    "Encoder",
    "EncoderSettings",
    "IterativeSelect",
    "LinTS",
    "LinUCB",
    "Marwil",
    "Needs",
    "OnePass",
    "Parameters",
    "PopulationAlgorithm",
    "Search",
    "Seq2Slate",
    "Setting",
    "SlateQ",
    "WholeStateEncoder",
    "at_choice",
    "groups",
]
