"""The tables of agents and encoders. No other code tests one of their names.

Entries name their code as `module:factory`, so that flags can be checked without TensorFlow.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from einet.core.spec import Spec

SHARING_SCHEMES = ("PROGRESSIVE", "SHAREEINET", "DIFFEINET", "PROGRESSIVE_1_K", "PROGRESSIVE_ROOT")


@dataclass(frozen=True)
class Agent:
    """An agent, and what it supports.

    Attributes:
        factory: Makes its `Algorithm` from the config, the spec and the task's `allowed_after`.
        aliases: Its other names.
        networks: The values of --NETWORK that it takes; the first is its default.
        defaults: Settings that it puts in the place of the preset's and the task's.
        own: The settings that only some agents take, with its defaults for them.
        requires: Settings that can have no other value.
        refuses: The settings that it cannot honour, each with the reason.
        weights: Agents with the same word here can use each other's weights.
        rule: For an agent that learns nothing, what it plays: "random", or the "task"'s rule.
        has_q_values: Whether it picks by Q-values, of which a softmax can be taken.
        has_logits: Whether it is a stochastic policy, whose softmax is of logits instead.
        plays: Whether it can learn from its own play.
        reads_logs: Whether it can learn from logs.
        exportable: Whether its best play needs no random draws.
        needs_clicks: Whether the task must have clicks, one command and no stop.
        reads_links: Whether an item's Q-value may depend on the items that it is linked to.
        follows_items: Whether an item's target is made of that same item's next value.
        takes_hook: Whether it honours a task's `allowed_after`.
        any_k: Whether its weights serve for any number of picks, and so with or without a stop.
        custom_layer: Whether it works with the user's own --LAYER.
    """

    factory: str
    aliases: tuple[str, ...] = ()
    networks: tuple[str, ...] = (*SHARING_SCHEMES, "VANILLA")
    defaults: Callable[[Spec], Mapping[str, Any]] = lambda spec: {}
    own: Mapping[str, Any] = field(default_factory=dict)
    requires: Mapping[str, Any] = field(default_factory=dict)
    refuses: Mapping[str, str] = field(default_factory=dict)
    weights: str = "dqn"
    rule: str = ""
    has_q_values: bool = True
    has_logits: bool = False
    plays: bool = True
    reads_logs: bool = True
    exportable: bool = True
    needs_clicks: bool = False
    reads_links: bool = True
    follows_items: bool = False
    takes_hook: bool = True
    any_k: bool = False
    custom_layer: bool = True

    @property
    def is_isq(self) -> bool:
        return self.factory.startswith(_ISQ)


_ISQ = "einet.algorithms.isq"
_ONE_SET = ("SHAREEINET", "VANILLA")  # for agents that have no phases to share weights between
_NO_DUELING = {"dueling": "lets no Q-value depend on which others are left"}
_OWN_TARGETS = dict.fromkeys(("targets", "conservative"), "has targets of its own")
_OWN_ITEMS = {"exploration": "does not pick its items by their Q-values"}


def _one_pass_defaults(spec: Spec) -> dict[str, Any]:
    """A step gives N samples, so a task with fewer items gets more steps, and more at a time."""
    size = spec.n_items * max(spec.n_context // 4, 1)  # a pair costs about a quarter of an item
    n_envs = spec.defaults.get("num_envs") or min(max(320 // size, 8), 64)
    n_steps = min(max(6_000_000 // size, 30_000), 300_000)
    return {
        "layer": "pooled",
        "gamma": spec.defaults.get("gamma", 0.97),
        "lambda_step": 0.0,  # longer returns carry the noise of exploring, and scored lower
        "learning_rate": 1e-2,
        "final_eps": 0.1,
        "eps_share": 0.2,
        "num_envs": n_envs,
        "rollout_steps": 8,
        "replay_sequences": 0,
        "batch_size": 2 * n_envs,
        "update_passes": 1,
        "train_episode": spec.defaults.get("train_episode")
        or -(-n_steps // (10 * spec.episode_steps)),
    }


def _ppo_defaults(spec: Spec) -> dict[str, Any]:
    n_envs = spec.defaults.get("num_envs", 32)
    return {
        "lambda_phase": 1.0,
        "lambda_step": 0.8,
        "num_envs": n_envs,
        "rollout_steps": max(512 // n_envs, 8),
        "batch_size": 128,
        "update_passes": 2,
    }


def _seq2slate_defaults(spec: Spec) -> dict[str, Any]:
    """REINFORCE uses each step once, so it plays few of them between updates."""
    found = {
        "layer": "attention",
        "lambda_phase": 1.0,
        "learning_rate": 1e-3,  # at the preset's, the policy is soon certain of a poor choice
        "batch_size": 128,
        "update_passes": 1,
    }
    if spec.episode_steps > 1:
        return found
    n_envs = spec.defaults.get("num_envs", 64)
    n_rows = 2 * max(64 // n_envs, 1)  # an episode's last observation takes a row too
    return found | {"gamma": 0.0, "num_envs": n_envs, "rollout_steps": n_rows, "test_episode": 256}


_NO_REPLAY = {
    "replay_sequences": 0,
    "learn_from_fresh": True,
    "warmup_steps": 0,
    "update_target": 0,
}
_Q_LEARNING = (
    *("double_q", "target_rate", "targets", "conservative", "n_step", "huber"),
    *("dueling", "num_atoms", "prioritized"),
)
_policy = partial(
    Agent,
    networks=_ONE_SET,
    requires={**_NO_REPLAY, "init_eps": 0, "final_eps": 0},
    refuses={
        **dict.fromkeys(_Q_LEARNING, "learns no Q-values"),
        **dict.fromkeys(("noisy", "exploration"), "draws its picks from its own policy"),
        "from_rule": "starts from a rule by --WARM_START, after bc on the rule's logs",
    },
    weights="policy",
    has_q_values=False,
    has_logits=True,
    custom_layer=False,
)
_bandit = partial(
    Agent,
    networks=("NONE",),
    defaults=lambda spec: {"init_eps": 0.0, "final_eps": 0.0},
    own={"confidence": 1.0, "ridge": 1.0},
    requires={**_NO_REPLAY, "gamma": 0, "center_rate": 0, "normalize": True},
    refuses={
        **dict.fromkeys((*_Q_LEARNING, "memory", "from_rule"), "is a linear fit to the reward"),
        **dict.fromkeys(("noisy", "exploration"), "explores by that fit's uncertainty"),
    },
    weights="linear",
    reads_links=False,
)
_POLICIES = "einet.algorithms.policy_gradient"

AGENTS = {
    "dqn": Agent(f"{_ISQ}.algorithm:ISQ", ("isq",)),
    "dqn_myopic": Agent(f"{_ISQ}.algorithm:ISQ", ("mq",), requires={"gamma": 0}),
    "dqn_individual": Agent(
        f"{_ISQ}.variants:individual",
        ("eq",),
        networks=SHARING_SCHEMES,  # a flat MLP cannot be kept from seeing other items
        requires={"item_pairs": False},
        refuses=_NO_DUELING,
        weights="dqn_individual",
        reads_links=False,
        custom_layer=False,
    ),
    "CENTRAL_GREEDY": Agent(
        f"{_ISQ}.variants:random_select",
        ("rsq",),
        refuses=_OWN_TARGETS | _OWN_ITEMS,
        exportable=False,
    ),
    "dqn_ind": Agent(
        f"{_ISQ}.variants:independent",
        ("idqn",),
        networks=_ONE_SET,
        refuses=_NO_DUELING | _OWN_TARGETS | {"n_step": "follows each item for one step"},
        weights="dqn_ind",
        follows_items=True,
    ),
    "slateq": Agent(
        "einet.algorithms.slateq.slateq:SlateQ",
        networks=_ONE_SET,
        own={"slateq_strategy": "QL"},
        refuses={
            **_NO_DUELING,
            **_OWN_TARGETS,
            **_OWN_ITEMS,
            "from_rule": "has no Q-values of picks to imitate with",
            **dict.fromkeys(("double_q", "num_atoms"), "weighs one number an item into a slate's"),
        },
        weights="slateq",
        has_q_values=False,
        needs_clicks=True,
        takes_hook=False,
    ),
    "one_pass": Agent(
        "einet.algorithms.one_pass.algorithm:OnePass",
        networks=("SHAREEINET",),
        defaults=_one_pass_defaults,
        requires={"normalize": True, "center_rate": 0, "update_target": 0, "lambda_phase": 0},
        refuses={
            **dict.fromkeys(
                ("double_q", "target_rate", "targets", "conservative", "n_step", "huber"),
                "has targets and a loss of its own",
            ),
            **dict.fromkeys(("dueling", "num_atoms"), "learns a value and gains for each item"),
            **dict.fromkeys(("noisy", "exploration"), "explores item by item"),
            "prioritized": "has an error for each item, not one for a step",
            "memory": "does not learn from whole sequences (--HISTORY_LEN works)",
        },
        weights="one_pass",
        takes_hook=False,
        any_k=True,
        custom_layer=False,
    ),
    "ppo": _policy(
        f"{_POLICIES}.ppo:PPO",
        defaults=_ppo_defaults,
        own={"clip_range": 0.2, "entropy_weight": 0.01},
        reads_logs=False,
    ),
    "seq2slate": _policy(
        f"{_POLICIES}.seq2slate:Seq2Slate",
        defaults=_seq2slate_defaults,
        own={"shared_baseline": 0, "importance_clip": 10.0, "entropy_weight": 0.03},
    ),
    "bc": _policy(f"{_POLICIES}.cloning:BehaviourCloning", plays=False),
    "marwil": _policy(f"{_POLICIES}.cloning:Marwil", own={"advantage_beta": 1.0}, plays=False),
    "linucb": _bandit("einet.algorithms.bandits.algorithm:LinUCB"),
    "lints": _bandit("einet.algorithms.bandits.algorithm:LinTS"),
    "dummy": Agent(
        "einet.algorithms.rules:Uniform", ("random",), ("NONE",), rule="random", has_q_values=False
    ),
    "greedy": Agent(
        "einet.algorithms.rules:Rule", ("greedy_good",), ("NONE",), rule="task", has_q_values=False
    ),
}
RULE_AGENTS = {agent.rule: name for name, agent in AGENTS.items() if agent.rule}


def agent_named(name: str) -> Agent:
    """A name that is not in the table is the user's own `module:factory`."""
    return AGENTS.get(name) or Agent(name, networks=("SHAREEINET", *SHARING_SCHEMES), weights=name)


def aliases_of(*names: str) -> dict[str, str]:
    return {alias: name for name in names for alias in AGENTS[name].aliases}


class EncoderEntry(NamedTuple):
    factory: str
    settings: tuple[str, ...]  # those that shape it, which it gets by keyword
    is_layer: bool = True  # whether its name is a value of --LAYER
    reads_edges: bool = False  # whether it reads pairs and links
    points: bool = True  # whether a pointer head can stand on it
    any_size: bool = True  # whether its weights serve for any N and U
    hidden_width: int = 32  # its default, if it has that setting
    gains_stop: bool = False  # whether `with_marker_row` can add a stop to it, or drop one
    attends: bool = False  # whether each layer relates all items, once a step


_ENCODERS = "einet.networks.encoders"
ENCODERS = {
    "relational": EncoderEntry(
        f"{_ENCODERS}.relational:RelationalEncoder",
        ("pair_width", "hidden_width", "summary_width", "item_pairs"),
        reads_edges=True,
        gains_stop=True,
    ),
    "mean": EncoderEntry(f"{_ENCODERS}.mean:MeanEncoder", ("layers", "nwrk_expand")),
    "pooled": EncoderEntry(
        f"{_ENCODERS}.pooled:PooledEncoder",
        ("pair_width", "hidden_width"),
        reads_edges=True,
        gains_stop=True,
    ),
    "attention": EncoderEntry(
        f"{_ENCODERS}.attention:AttentionEncoder",
        ("layers", "hidden_width"),
        reads_edges=True,
        gains_stop=True,
        attends=True,
    ),
    "custom": EncoderEntry(
        f"{_ENCODERS}.custom:CustomEncoder",
        ("layer",),
        is_layer=False,
        reads_edges=True,
        points=False,
    ),
    "VANILLA": EncoderEntry(
        f"{_ENCODERS}.vanilla:VanillaEncoder",
        ("layers", "hidden_width"),
        is_layer=False,
        points=False,
        any_size=False,
        hidden_width=256,
    ),
}
LAYERS = tuple(name for name, entry in ENCODERS.items() if entry.is_layer)
