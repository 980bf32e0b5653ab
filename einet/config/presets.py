"""Turns what the user gave into a complete, consistent `Config`."""

from __future__ import annotations

import dataclasses
from typing import Any

from einet.config import encoders, switches
from einet.config.agent import AgentSettings
from einet.config.config import Config, Launch
from einet.config.groups import LAYERS, SHARING_SCHEMES, Network, Shared
from einet.config.registry import AGENTS
from einet.config.settings import LARGEST_INT, flag, refusal, require
from einet.core.errors import InputError
from einet.core.spec import Spec

_DEFAULT_EPOCH_STEPS = 49_900  # ten epochs, rounded up to whole iterations, stay under 500,000
_TEST_STEPS_PER_TRAIN_STEP = 0.32  # a test step costs about a third of a training step

_PRESETS: dict[str, dict[str, Any]] = {
    "fast": {
        "layer": "relational",
        "normalize": True,
        "gamma": 0.99,
        "lambda_phase": 0.9,
        "lambda_step": 0.8,
        "learning_rate": 3e-3,
        "final_rate_share": 0.02,
        "adam_ep": 1e-8,
        "max_grad_norm": 1.0,
        "final_eps": 0.05,
        "eps_decay": "linear",
        "eps_share": 0.1,
        "num_envs": 32,
        "rollout_steps": 16,
        "learn_from_fresh": True,
        "batch_size": 128,
        "update_passes": 2,
        "update_target": 0,
        "center_rate": 0.2,
        "average_rate": 0.02,
    },
    "paper": {
        "layer": "mean",
        "normalize": False,
        "gamma": 0.99,
        "lambda_phase": 0.0,
        "lambda_step": 0.0,
        "learning_rate": 1e-3,
        "final_rate_share": 1.0,
        "adam_ep": 0.01,
        "max_grad_norm": 0.0,
        "final_eps": 0.1,
        "eps_decay": "exponential",
        "eps_share": 0.125,
        "num_envs": 1,
        "rollout_steps": 1,
        "learn_from_fresh": False,
        "batch_size": 64,
        "update_passes": 1,
        "update_target": 1000,
        "center_rate": 0.0,
        "average_rate": 1.0,
    },
}
_PRESETS["gpu"] = _PRESETS["fast"]  # and what the agent's `defaults_on_gpu` returns
_PRESETS["rainbow"] = _PRESETS["fast"] | switches.RAINBOW
_GPU_RATES = {"muon": 0.012, "adam": 0.006}  # larger batches allow larger steps
# Whoever gives one of these has sized the run, and would not expect the other sizes to change.
_SIZES = {"num_envs", "rollout_steps", "batch_size", "train_episode", "train_step"}
_SIZES |= {"replay_sequences", "buffer_size", "warmup_steps", "update_target"}


def suits_gpu(given: Config, spec: Spec) -> bool:
    """Whether a run on a GPU takes the preset gpu without being asked to.

    Runs from a rule, from a warm start or under limits need the many small updates of fast.
    """
    is_usual = not (given.preset or given.from_rule or given.warm_start or spec.limits)
    is_sized = bool(_SIZES & given.given().keys())
    return (
        is_usual and not (is_sized or spec.in_python) and bool(given.traits.defaults_on_gpu(spec))
    )


def resolve(given: Config, spec: Spec, agent: AgentSettings | None = None) -> Config:
    """Fills in every setting from the agent, the task and the preset, and checks the whole.

    Network sizes that the chosen network does not use come back as None. `agent` stands in for
    what the agent of `given` declares.
    """
    agent = agent or given.traits
    refuse_foreign(given, agent)
    if taken := agent.own.keys() & Launch.declared().keys():
        raise InputError(f"An agent cannot declare {flag(min(taken))}, which is a flag already.")
    if agent not in AGENTS.values():
        given = Config.with_fields(agent.own)(**given.given())
    of_agent = agent.own_defaults | agent.defaults(spec)
    if unknown := of_agent.keys() - given.declared().keys():
        raise InputError(f"--AGENT={given.agent} has a default for the unknown {min(unknown)}.")
    wanted = given.over(of_agent)
    base = wanted.with_defaults()
    has_python_items = spec.in_python and bool(spec.muon_defaults)  # which only those tasks have
    defaults = {  # each line wins over those above it
        **_PRESETS[base.preset],
        **(spec.defaults if base.preset != "paper" else {}),
        **(_muon_defaults(wanted, spec) if agent.takes_muon_recipe else {}),
        "network": agent.networks[0],
        "train_step": spec.episode_steps,
        "overlap": agent.overlaps and has_python_items and base.preset != "paper",
        **of_agent,
    }
    if base.preset == "gpu":
        defaults |= _gpu_defaults(given.over(defaults).with_defaults(), spec, agent)
    defaults |= agent.required(base)
    if given.train_step and "train_episode" in defaults:  # an epoch keeps its number of steps
        steps = defaults["train_episode"] * spec.episode_steps
        defaults["train_episode"] = max(1, steps // given.train_step)
    if spec.can_terminate:
        defaults["center_rate"] = 0.0
    if spec.elapsed:  # A default discount is meant for a step of mean length.
        defaults["gamma"] **= 1 / spec.mean_elapsed
    defaults |= switches.consequences(given.over(defaults).with_defaults(), given)
    config = given.over(defaults).with_defaults()
    config = config.over(switches.details(config, spec))
    config = _with_encoder_settings(config, spec, agent).over(_replay_defaults(config))
    config = config.over({"train_episode": max(1, _DEFAULT_EPOCH_STEPS // config.train_step)})
    config = config.over(_report_defaults(config, spec))
    _check_agent(config, spec, agent)
    _check_encoder(config, spec)
    _check_learner(config, spec)
    switches.check(config, spec)
    unused = Network.declared().keys() - network_settings(config)
    return dataclasses.replace(config, **dict.fromkeys(unused))  # type: ignore[arg-type]


def architecture(config: Config) -> str:
    """Names the kind of network: a built-in layer, custom, VANILLA or NONE."""
    if config.network not in SHARING_SCHEMES:
        return config.network
    return config.layer if config.layer in LAYERS else "custom"


def takes_any_size(config: Config) -> bool:
    """Whether the weights serve for any number of items and of context elements."""
    return config.encoder.serves_any_size


def network_settings(config: Config) -> tuple[str, ...]:
    """Returns the names of the settings that shape this config's network."""
    sizes = (name for name, item in config.encoder.declared.items() if item.fixed)
    return ("layer", *sizes) if config.network in SHARING_SCHEMES else (*sizes,)


def ignored(given: Config) -> list[str]:
    """Returns the names of the given settings that `resolve` accepts but the agent does not have.

    These are the shared numbers, such as the size of a replay that the agent does not keep.
    """
    agent = given.traits
    known = {*agent.declared, *agent.required(given), *Shared.switched_off()}
    known |= encoders.settings_of(given.layer).own.keys()
    return [name for name in given.given() if name not in known]


def refuse_foreign(given: Config, agent: AgentSettings) -> None:
    """Refuses a setting that belongs to another agent, or to another encoder."""
    known = Shared.declared() | agent.own | encoders.settings_of(given.layer).own
    if foreign := given.given().keys() - known.keys():
        raise _not_its_setting(given, min(foreign))


def _not_its_setting(config: Config, name: str) -> InputError:
    return refusal(config, name, f"--AGENT={config.agent or 'dqn'} has no such setting")


def _gpu_defaults(config: Config, spec: Spec, agent: AgentSettings) -> dict[str, Any]:
    if spec.in_python:
        raise refusal(config, "preset", "a simulator in Python plays no faster on a GPU")
    if not (found := agent.defaults_on_gpu(spec)):
        raise refusal(config, "preset", f"--AGENT={config.agent} has no recipe for a GPU")
    return {"learning_rate": _GPU_RATES[config.optimizer], **found}


def _muon_defaults(given: Config, spec: Spec) -> dict[str, Any]:
    """Returns the task's recipe for Muon, which is used whole or not at all.

    Unless the user asks for Muon, the recipe is used only for the kind of run it was tuned on.
    """
    base = given.with_defaults().over({"layer": "relational"})
    applies = spec.muon_defaults and base.preset in ("fast", "gpu")
    # On a simulator, Muon's large steps make the prices of limits swing, so a run may break them.
    is_usual = not spec.limits if spec.in_python else not base.from_rule
    as_tuned = architecture(base) == "relational" and is_usual
    wanted = given.optimizer == "muon" if given.optimizer else as_tuned
    return {"optimizer": "muon", **spec.muon_defaults} if applies and wanted else {}


def _with_encoder_settings(config: Config, spec: Spec, agent: AgentSettings) -> Config:
    encoder = config.encoder
    if taken := encoder.own.keys() & {*agent.own, *Launch.declared()}:
        raise InputError(f"An encoder cannot declare {flag(min(taken))}, which is a flag already.")
    return config.with_fields(encoder.own)(**encoder.defaults(config, spec) | config.given())


def _replay_defaults(config: Config) -> dict[str, Any]:
    """Replays as much as is played, or one minibatch if the agent learns only from replay."""
    source, per_sequence = "num_envs", 1
    if not config.learn_from_fresh:
        source, per_sequence = "batch_size", config.rollout_steps
    most = int(Config.declared()["replay_sequences"].high) * per_sequence
    fits = config.replay_sequences is not None or getattr(config, source) <= most
    require(fits, config, source, f"at most {most}")
    return {
        "replay_sequences": -(-getattr(config, source) // per_sequence),
        "warmup_steps": config.buffer_size if config.preset == "paper" else 0,
    }


def _report_defaults(config: Config, spec: Spec) -> dict[str, Any]:
    """Evaluates up to four times an epoch, as long as that takes about a tenth of the time."""
    episodes = config.test_episode or min(max(4000 // config.train_step, 3), 20)
    affordable = _TEST_STEPS_PER_TRAIN_STEP * config.train_episode / episodes
    if spec.in_python:  # A test step costs nearly as much as one in training, and a rule plays too.
        affordable /= 3 * (1 + bool(config.from_rule))
    tests_an_epoch = min(max(int(affordable), 1), 4)
    if config.preset == "gpu":  # There a test takes its time by its length, not by its episodes.
        episodes, tests_an_epoch = config.test_episode or 20, 1
    periods = {
        "test_period": -(-config.epoch_steps // tests_an_epoch),
        "save_period": -(-config.epoch_steps // 10),
    }
    if any(x > LARGEST_INT and not getattr(config, name) for name, x in periods.items()):
        raise InputError(
            f"--TRAIN_EPISODE times --TRAIN_STEP must be at most {LARGEST_INT * tests_an_epoch}, "
            f"not {config.epoch_steps}: more epochs make a longer run."
        )
    return {"test_episode": episodes, **periods}


def _check_agent(config: Config, spec: Spec, agent: AgentSettings) -> None:
    for name, off in Shared.switched_off().items():
        value = getattr(config, name)
        # Random exploration is an epsilon of 1, so any agent with an epsilon can do it.
        at_random = value == "random" and "final_eps" in agent.declared
        if value != off and name not in agent.declared and not at_random:
            raise _not_its_setting(config, name)
    who = f"--AGENT={config.agent}"
    networks = " or ".join(dict.fromkeys(agent.networks))
    require(config.network in agent.networks, config, "network", f"{networks} for {who}")
    for name, value in agent.required(config).items():
        require(getattr(config, name) == value, config, name, f"{str(value).lower()} for {who}")
    if spec.link_bounds.size and not agent.reads_links:
        raise InputError(f"{who} sees no other item, so it would not read this task's links.")
    if spec.limits and not agent.takes_limits:
        raise InputError(f"{who} cannot learn under --LIMITS; search, one_pass and isq can.")
    if spec.elapsed and not agent.takes_elapsed:
        raise InputError(f"{who} does not declare `takes_elapsed`, so it cannot use --ELAPSED.")
    agent.check(config, spec)


def _check_encoder(config: Config, spec: Spec) -> None:
    name = "layer" if config.network in SHARING_SCHEMES else "network"
    if (spec.pair_bounds.size or spec.link_bounds.size) and not config.encoder.reads_edges:
        raise refusal(config, name, "it would not read this task's pairs or links")
    if spec.has_targets and not config.encoder.serves_any_size:
        raise refusal(config, name, "it cannot point at this task's targets")


def _check_learner(config: Config, spec: Spec) -> None:
    if spec.can_terminate:
        require(config.center_rate == 0, config, "center_rate", "0 where episodes can terminate")
    else:
        require(config.gamma < 1, config, "gamma", "below 1 where episodes never terminate")
    at_most_first = f"at most --INIT_EPS={config.init_eps}"
    require(config.final_eps <= config.init_eps, config, "final_eps", at_most_first)
    if not config.learn_from_fresh:
        some = "at least 1 unless --LEARN_FROM_FRESH is on"
        require(config.replay_sequences > 0, config, "replay_sequences", some)
    if config.replay_sequences:
        iteration = config.num_envs * config.rollout_steps
        one_iteration = f"at least --NUM_ENVS times --ROLLOUT_STEPS, which is {iteration}"
        require(config.buffer_size >= iteration, config, "buffer_size", one_iteration)
