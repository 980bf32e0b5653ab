from dataclasses import replace

import numpy as np
import pytest

import envs
from einet import Config, InputError
from einet.config.presets import resolve
from einet.config.task import TaskConfig

PREY = envs.spec_of(TaskConfig())
CIRCLES = envs.spec_of(TaskConfig(environment="circle_env_good"))


def test_values_take_their_canonical_form():
    config = Config(network="shared", agent="RSQ", seed=np.int64(3), buffer_size="1e4", gamma=1)
    assert (config.network, config.agent) == ("SHAREEINET", "CENTRAL_GREEDY")
    assert [repr(x) for x in (config.seed, config.buffer_size, config.gamma)] == [
        "3",
        "10000",
        "1.0",
    ]


@pytest.mark.parametrize("value", [1.5, True, "many", float("inf"), -1, [1], 2**40])
def test_a_bad_whole_number_is_refused(value):
    with pytest.raises(InputError, match="--BATCH_SIZE must be"):
        Config(batch_size=value)


def test_the_user_beats_the_task_which_beats_the_fast_preset():
    assert resolve(Config(), replace(PREY, defaults={}, muon_defaults={})).gamma == 0.99
    assert resolve(Config(), PREY).gamma == 0.9
    assert resolve(Config(gamma=0.5), PREY).gamma == 0.5
    assert resolve(Config(update_target=0, preset="paper"), PREY).update_target == 0


def test_a_recipe_for_muon_holds_as_a_whole_or_not_at_all():
    spec = replace(PREY, muon_defaults={"update_passes": 7})
    for given in ({}, {"agent": "eq"}, {"from_rule": True, "optimizer": "muon"}):
        config = resolve(Config(**given), spec)
        assert (config.optimizer, config.update_passes) == ("muon", 7)
    others = [{"agent": name} for name in ("ppo", "one_pass", "random")]
    others += [{"network": "VANILLA"}, {"layer": "mean"}]
    for given in (*others, {"optimizer": "adam"}, {"from_rule": True}, {"preset": "rainbow"}):
        config = resolve(Config(**given), spec)
        assert config == resolve(Config(**given), replace(spec, muon_defaults={}))
        assert config.optimizer == "adam"


def test_the_paper_preset_is_the_papers_whatever_the_task():
    config = resolve(Config(preset="paper"), PREY)
    assert (config.layer, config.layers, config.nwrk_expand) == ("mean", 4, 16)
    assert (config.num_envs, config.rollout_steps, config.replay_sequences) == (1, 1, 64)
    assert (config.gamma, config.update_target, config.warmup_steps) == (0.99, 1000, 50_000)
    assert (config.learning_rate, config.adam_ep, config.learn_from_fresh) == (1e-3, 0.01, False)


@pytest.mark.parametrize("spec", [PREY, CIRCLES])
def test_a_default_run_stays_under_half_a_million_steps(spec):
    config = resolve(Config(), spec)
    assert 450_000 < config.total_steps <= 500_000 - config.num_envs * config.rollout_steps


def test_defaults_that_follow_from_the_task():
    assert resolve(Config(), replace(CIRCLES, n_items=32)).item_pairs
    assert not resolve(Config(), CIRCLES).item_pairs
    assert resolve(Config(), PREY).center_rate > 0
    assert resolve(Config(), replace(PREY, can_terminate=True)).center_rate == 0


def test_defaults_that_follow_from_the_agent():
    assert resolve(Config(agent="mq"), PREY).gamma == 0
    assert resolve(Config(agent="random"), PREY).network == "NONE"
    assert not resolve(Config(agent="eq"), replace(CIRCLES, n_items=32)).item_pairs


def test_settings_that_the_network_does_not_use_make_no_other_run():
    plain = resolve(Config(network="vanilla"), PREY)
    assert resolve(Config(network="vanilla", layer="mean", pair_width=3), PREY) == plain


def test_centring_is_refused_where_episodes_terminate():
    with pytest.raises(InputError, match="--CENTER_RATE must be 0"):
        resolve(Config(center_rate=0.1), replace(PREY, can_terminate=True))
