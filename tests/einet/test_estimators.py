import numpy as np
import pytest

from einet import InputError, estimators


def test_the_worked_case():
    rho, reward, model, target = [0, 1 / 0.5, 0], [4, 5, 7], [2, 4, 6], [1, 4, 5]
    assert estimators.dm(target) == pytest.approx(10 / 3)
    assert estimators.ips(rho, reward) == pytest.approx(10 / 3)
    assert estimators.dr(rho, reward, model, target) == pytest.approx(4)
    assert estimators.snips(rho, reward) == 5
    assert estimators.effective_sample_size([1, 3]) == 1.6
    assert np.isnan(estimators.snips([0], [1]))


def test_per_slot_by_hand():
    ratios, rewards = [[2, 3], [0, 4]], [[1, 10], [5, 5]]
    assert estimators.independent_ips(ratios, rewards) == (2 + 30 + 20) / 2
    assert estimators.cascade_ips(ratios, rewards) == (2 + 60) / 2


# The second episode ends after one step.
EPISODES = [[2, 3], [4, 1]], [[1, 2], [3, 0]], [[0.5, 1], [1, 0]], [[2, 4], [6, 0]]


def test_sequential_dr_by_hand():
    later = 4 + 3 * (2 - 1)
    expected = (2 + 2 * (1 + 0.5 * later - 0.5) + 6 + 4 * (3 - 1)) / 2
    assert estimators.sequential_dr(*EPISODES, 0.5) == pytest.approx(expected)
    assert estimators.fqe([2, 6]) == 4


def test_weighted_dr_by_hand_where_a_finished_episode_keeps_its_weight():
    first = (2 * 0.5 + 4 * 2) / 6 + (2 + 6) / 2
    second = 6 / (6 + 4) * (2 - 1) + 2 / 6 * 4
    assert estimators.weighted_dr(*EPISODES, 0.5) == pytest.approx(first + 0.5 * second)
    each = [
        estimators.weighted_dr.terms(*(np.array(x)[[i], : 2 - i] for x in EPISODES), 0.5)
        for i in (0, 1)
    ]
    terms = np.concatenate([each[0], np.pad(each[1], [(0, 0), (0, 1), (0, 0)])])
    assert estimators.weighted_dr.finish(terms, np.ones((1, 2))) == pytest.approx(
        first + 0.5 * second
    )


@pytest.mark.parametrize(("model_error", "follows"), [(0, "model"), (5, "weights")])
def test_magic_follows_the_model_only_where_the_weights_do_not_contradict_it(model_error, follows):
    rng = np.random.default_rng(0)
    rho, reward = rng.choice([0.2, 1.8], (2000, 3)), rng.normal(1, 1, (2000, 3))
    value = np.tile([3.0, 2, 1], (2000, 1)) + model_error
    found = {
        "model": 3 + model_error,
        "weights": estimators.weighted_dr(rho, reward, value, value, 1),
    }
    blend = estimators.magic(rho, reward, value, value, 1)
    assert blend == pytest.approx(3, abs=0.3)
    assert min(found, key=lambda name: abs(found[name] - blend)) == follows


def test_magic_by_hand():
    """One step. The model gives 0 and 2, and the corrections turn these into 2 and 1."""
    blend = estimators.magic([[1], [1]], [[2], [1]], [[0], [2]], [[0], [2]], 1)
    # Neither mean lies outside the interval, and 1/3 of the one and 2/3 of the other never varies.
    assert blend == pytest.approx(1 / 3 * 1 + 2 / 3 * 1.5)


def test_arrays_that_do_not_match_are_refused():
    with pytest.raises(InputError, match=r"\[2\], \[2, 1\]"):
        estimators.ips([1, 2], [[1], [2]])
