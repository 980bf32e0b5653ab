import numpy as np
import pytest
import tensorflow as tf

from einet.learning.returns import phase_returns

NOTHING = None  # the value of a phase that has nothing to pick


def returns(rewards, values, discounts=0.5, acted=True, lambda_phase=0.5, lambda_step=0.25):
    """For one environment; a return that is not known comes back as None."""
    column = np.ones((len(rewards), 1))
    values = np.array(values, np.float32)[:, None]
    value, known = phase_returns(
        *(tf.constant(column * np.reshape(x, (-1, 1)), tf.float32) for x in (rewards, discounts)),
        tf.constant(column * np.reshape(acted, (-1, 1)) > 0),
        tf.constant(np.nan_to_num(values)),
        tf.constant(~np.isnan(values)),
        lambda_phase,
        lambda_step,
    )
    return np.where(known, value.numpy().astype(object), None)[:, 0].tolist()


def test_worked_case():
    # Step 1: G = 2 + 0.5 * 8 = 6, and before it 4 + 0.5 * (6 - 4) = 5.
    # Step 0: G = 1 + 0.5 * [3 + 0.25 * (5 - 3)] = 2.75, and before it 2 + 0.5 * (2.75 - 2).
    assert returns([1, 2], [[9, 2], [3, 4], [8, 99]]) == [[2.375, 2.75], [5, 6]]


def test_lambda_0_is_the_one_step_target():
    found = returns([1, 2], [[9, 2], [3, 4], [8, 99]], lambda_phase=0.0, lambda_step=0.0)
    assert found == [[2, 1 + 0.5 * 3], [4, 2 + 0.5 * 8]]


def test_lambda_1_is_the_discounted_sum():
    found = returns([1, 2], [[9, 2], [3, 4], [8, 99]], lambda_phase=1.0, lambda_step=1.0)
    assert found == [[1 + 0.5 * 2 + 0.25 * 8] * 2, [2 + 0.5 * 8] * 2]


def test_one_phase_is_dqn():
    rewards, values = np.random.default_rng(0).random((2, 6))
    found = returns(rewards[:5], values[:, None], 0.9, lambda_step=0.0)
    assert np.ravel(found) == pytest.approx(rewards[:5] + 0.9 * values[1:])


def test_truncation_bootstraps_on_the_last_observation_and_cuts_lambda():
    found = returns([1, 0, 100], [[0], [4], [50], [60]], acted=[1, 0, 1], lambda_step=1.0)
    assert found == [[1 + 0.5 * 4], [None], [130]]


def test_termination_does_not_bootstrap():
    found = returns([1, 0, 100], [[0], [4], [50], [60]], [0, 0.5, 0.5], acted=[1, 0, 1])
    assert found == [[1], [None], [130]]


def test_a_phase_with_nothing_to_pick_passes_the_return_through():
    assert returns([1], [[9, NOTHING, NOTHING], [8, 0, 0]])[0][0] == 1 + 0.5 * 8


def test_a_step_with_nothing_to_pick_still_pays_and_discounts():
    assert returns([1, 2], [[9], [NOTHING], [8]])[0] == [1 + 0.5 * (2 + 0.5 * 8)]


def test_without_any_later_value_there_is_no_target_unless_the_episode_terminated():
    assert returns([1, 2], [[9], [4], [NOTHING]]) == [[1 + 0.5 * 4], [None]]
    assert returns([2], [[4], [NOTHING]], discounts=0) == [[2]]
