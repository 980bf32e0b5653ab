"""The groups of settings that several agents share. An agent lists the groups that it has.

Each field is also a flag, in upper case. A setting that only one agent has is declared in that
agent's folder instead.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from einet.config.settings import Settings, setting

SHARING_SCHEMES = ("PROGRESSIVE", "SHAREEINET", "DIFFEINET", "PROGRESSIVE_1_K", "PROGRESSIVE_ROOT")
# A file in the folder of encoders is a value of --LAYER. The plain MLP is chosen by --NETWORK.
_ENCODER_FILES = Path(__file__).parents[1].glob("networks/encoders/[a-z]*.py")
LAYERS = tuple(sorted({path.stem for path in _ENCODER_FILES} - {"base", "custom", "vanilla"}))

# These set the heading under which --help lists a setting.
_method = partial(setting, group="Method")
_network = partial(setting, group="Network")
_learner = partial(setting, group="Learner")
_switch = partial(setting, group="Switches", switch=True)
_detail = partial(setting, group="Switches")
_scale = partial(setting, group="Scaling out")
_length = partial(setting, int, group="Run", low=1)
_upkeep = partial(setting, group="Evaluation and checkpoints", fixed=False)


@dataclass(frozen=True, kw_only=True)
class Common(Settings):
    """What every run has, even that of a fixed rule."""

    preset: str = _method(
        str,
        "The recipe that sets every default. A new run on a GPU takes gpu, where that applies.",
        choices=("fast", "gpu", "paper", "rainbow"),
        default="fast",
    )
    agent: str = _method(str, "The agent.", default="dqn")  # `Config` adds the choices
    network: str = _method(
        str,
        "Which phases share a parameter set.",
        choices=(*SHARING_SCHEMES, "VANILLA", "NONE"),
        aliases={"SHARED": "SHAREEINET", "SEPARATE": "DIFFEINET"},
        default="PROGRESSIVE",
    )
    seed: int = _method(int, "Seed of every random draw.", default=0)
    num_envs: int = _learner(int, "Environments played side by side.", low=1)
    rollout_steps: int = _learner(int, "Steps of each environment an iteration.", low=1)
    num_workers: int = _scale(
        int, "Ray actors that play a Gymnasium task for the learner.", high=4096, fixed=False
    )
    ray_address: str = _scale(
        str, "A Ray cluster's host:port, or auto; by default local, a Ray of its own.", fixed=False
    )
    train_step: int = _length("Steps an episode.")
    train_episode: int = _length("Episodes a reload epoch, over all environments together.")
    total_reload: int = _length("Reload epochs a run; raise it to extend one.", default=10)
    save_period: int = _upkeep(int, "Steps between training summaries.", low=1)
    test_period: int = _upkeep(int, "Steps between evaluations; one also ends each epoch.", low=1)
    test_episode: int = _upkeep(int, "Episodes an evaluation.", low=1)
    max_to_keep: int = _upkeep(int, "Checkpoints to keep.", low=2, default=3)
    keep_every: int = _upkeep(int, "Also keep every nth epoch's weights; 0 for none.", default=0)
    checkpoint_minutes: float = _upkeep(
        float, "Minutes between checkpoints inside an epoch.", positive=True, default=5.0
    )
    wandb_project: str = _upkeep(str, "Mirror the run to this Weights & Biases project.")
    async_envs: bool = setting(
        bool, "Give each Gymnasium environment a process of its own.", "Run", fixed=False
    )


@dataclass(frozen=True, kw_only=True)
class Learning(Settings):
    """What every agent that learns has, with a network or without."""

    warm_start: str = _method(str, "A run folder whose weights this run begins with.", default="")
    gamma: float = _learner(float, "Discount per step, or with --ELAPSED per unit of time.", high=1)
    normalize: bool = _network(bool, "Scale features and Q-values by running statistics.")
    differences: bool = _switch(
        bool, "Show the network how features with the same bounds compare.", default=False
    )
    history_len: int = _switch(
        int, "Show the network so many earlier observations and actions.", high=64, default=0
    )
    token_width: int = _detail(int, "Tasks with tokens: width of an embedding.", low=1, high=4096)
    num_devices: int = _scale(
        int,
        "Replicas, on all nodes together, that share each update.",
        low=1,
        high=4096,
        default=1,
        switch=True,
    )


@dataclass(frozen=True, kw_only=True)
class Network(Settings):
    """The encoder and its sizes."""

    layer: str = _method(str, "What the network is made of.", choices=LAYERS, plugins=True)
    layers: int = _network(
        int,
        "mean, attention, VANILLA: layers, with input and output.",
        low=2,
        high=64,
        default=4,
    )
    nwrk_expand: int = _network(
        int, "mean: hidden width over input width.", low=1, high=1024, default=16
    )
    pair_width: int = _network(int, "relational: width of the pair networks.", low=1, high=4096)
    hidden_width: int = _network(int, "All but mean: width of hidden layers.", low=1, high=4096)
    summary_width: int = _network(int, "relational: width of the summary.", low=1, high=4096)
    item_pairs: bool = _network(
        bool, "relational: relate every item to every other, at a cost of N^2."
    )


@dataclass(frozen=True, kw_only=True)
class Optimizer(Settings):
    """How the gradient steps are taken."""

    optimizer: str = _learner(
        str,
        "Adam for all weights, or Muon for the matrices among them.",
        choices=("adam", "muon"),
        default="adam",
        switch=True,
    )
    learning_rate: float = _learner(float, "The first learning rate.", positive=True)
    final_rate_share: float = _learner(
        float, "The last learning rate as a share of the first.", positive=True, high=1
    )
    adam_ep: float = _learner(float, "Adam's epsilon.", positive=True)
    max_grad_norm: float = _learner(float, "Clip the gradient's norm to this; 0 for never.")
    batch_size: int = _learner(int, "Steps in a minibatch.", low=1)
    update_passes: int = _learner(int, "Passes over an iteration's data.", low=1)
    average_rate: float = _learner(
        float, "Rate of the weight average that is tested; 1 for none.", positive=True, high=1
    )


@dataclass(frozen=True, kw_only=True)
class Returns(Settings):
    """How rewards add up to the targets of values."""

    lambda_phase: float = _learner(float, "Lambda of the returns between phases.", high=1)
    lambda_step: float = _learner(float, "Lambda of the returns between steps.", high=1)
    center_rate: float = _learner(
        float, "Rate of the running mean taken off rewards; 0 for none.", high=1
    )


@dataclass(frozen=True, kw_only=True)
class Epsilon(Settings):
    """The schedule of the share of picks that are made at random."""

    init_eps: float = _learner(
        float, "First exploration rate; 0 under softq or NOISY, unless given.", high=1, default=1.0
    )
    final_eps: float = _learner(float, "Last exploration rate.", high=1)
    eps_decay: str = _learner(str, "How exploration falls.", choices=("linear", "exponential"))
    eps_share: float = _learner(
        float,
        "Share of the run in which it falls: all the way, or if exponential by a factor of e.",
        positive=True,
        high=1,
    )


@dataclass(frozen=True, kw_only=True)
class Replay(Settings):
    """Learning from steps that were played earlier."""

    learn_from_fresh: bool = _learner(bool, "Learn from new steps at once, besides replay.")
    replay_sequences: int = _learner(int, "Sequences replayed an iteration.", high=1_000_000)
    buffer_size: int = _learner(int, "Steps that replay holds.", low=1, default=50_000)
    warmup_steps: int = _learner(int, "First steps, played at random, that only fill replay.")
    overlap: bool = _learner(
        bool,
        "A simulator in Python plays on during each update, with the weights from before it.",
        default=False,
        switch=True,
    )


@dataclass(frozen=True, kw_only=True)
class Imitation(Settings):
    """Starting from a rule."""

    from_rule: bool = _method(
        bool, "Begin by imitating the task's rule; --RULE turns it on.", default=False, switch=True
    )
    imitation_share: float = _method(
        float, "FROM_RULE: share of the run in which imitation fades out.", positive=True
    )


@dataclass(frozen=True, kw_only=True)
class Recurrence(Settings):
    """An LSTM that sums up the episode so far."""

    memory: str = _switch(
        str, "A learnt summary of the episode.", choices=("none", "lstm"), default="none"
    )
    memory_width: int = _detail(int, "lstm: width of the summary.", low=1, high=4096)
    burn_in: int = _detail(int, "lstm: steps replayed only to refresh the summary.", high=1000)


@dataclass(frozen=True, kw_only=True)
class Pessimism(Settings):
    """Staying with the picks that were made, where others have hardly been tried."""

    conservative: float = _switch(
        float, "Weight of a penalty on the Q-values of picks that were not made.", default=0
    )


@dataclass(frozen=True, kw_only=True)
class QLearning(Settings):
    """Q-learning pick by pick, and the parts of Rainbow (Hessel et al., 2018)."""

    ratio_progressive: float = _method(
        float, "Share of the run after which no phases share.", positive=True, high=1, default=0.5
    )
    update_target: int = _learner(int, "Steps between copies to the target network; 0 for none.")
    double_q: bool = _switch(
        bool, "Let the online network choose what a target network values.", default=False
    )
    target_rate: float = _switch(
        float, "Move a target network this share of the way each iteration.", high=1, default=0
    )
    targets: str = _switch(
        str,
        "Bootstrap on the best pick, or from logs on the logged one.",
        choices=("max", "sarsa"),
        default="max",
    )
    dueling: bool = _switch(bool, "Split Q into a value and advantages.", default=False)
    n_step: int = _switch(int, "Steps of a return, in place of LAMBDA_STEP.", default=0)
    num_atoms: int = _switch(int, "Learn distributions on so many atoms.", high=1001, default=0)
    v_min: float = _detail(float, "NUM_ATOMS: the lowest return.", low=-math.inf)
    v_max: float = _detail(float, "NUM_ATOMS: the highest return.", low=-math.inf)
    huber: float = _switch(float, "The error beyond which the loss is linear.", default=0)
    prioritized: bool = _switch(bool, "Replay large errors more often.", default=False)
    priority_alpha: float = _detail(float, "PRIORITIZED: the exponent of errors.", high=1)
    priority_beta: float = _detail(
        float, "PRIORITIZED: the first exponent of importance weights; the last is 1.", high=1
    )
    noisy: bool = _switch(bool, "Explore by learnt noise on the weights.", default=False)
    exploration: str = _switch(
        str,
        "How to explore.",
        choices=("epsilon_greedy", "softq", "random", "parameter_noise"),
        default="epsilon_greedy",
    )
    temperature: float = _detail(float, "softq: what Q is divided by; by default 1.", positive=True)


@dataclass(frozen=True, kw_only=True)
class Shared(
    Pessimism,
    QLearning,
    Recurrence,
    Imitation,
    Replay,
    Epsilon,
    Returns,
    Optimizer,
    Network,
    Learning,
    Common,
):
    """All of the groups. A dataclass orders its fields from its last base to its first."""
