import numpy as np
import pytest
import tensorflow as tf

from einet.algorithms.muon import orthogonalized
from einet.algorithms.optimizer import Adam
from einet.networks.weights import Layout, Parameters, Weights


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
@pytest.mark.parametrize("size", [1e-8, 1e3])
def test_directions_stay_and_their_lengths_even_out(shape, size):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    matrix = size * left * np.geomspace(1, 0.01, 8) @ right
    found = left.T @ orthogonalized(tf.constant(matrix, tf.float32)).numpy() @ right.T
    assert np.diag(found) == pytest.approx(0.95, abs=0.28)
    np.testing.assert_allclose(found - np.diag(np.diag(found)), 0, atol=1e-3)


def test_no_gradient_moves_nothing():
    assert not orthogonalized(tf.zeros([2, 8, 8])).numpy().any()


def test_only_wide_matrices_leave_adam_and_tied_phases_stay_equal():
    shapes = {"bias": (9,), "narrow": (2, 9), "wide": (9, 16)}
    example = Parameters((), {name: np.zeros(shape) for name, shape in shapes.items()})
    layout = Layout(example, 3)
    start = Adam.initial(layout.pack(example))
    gradient = Weights(tf.zeros([0]), tf.random.stateless_normal(start.weights.phase.shape, [0, 1]))
    adam, muon = (
        layout.to_arrays(start.tied_step(gradient, tf.constant([0, 0, 2]), 0, 0.1, 1e-8, x).weights)
        for x in (None, layout)
    )
    for name in ("phase.bias", "phase.narrow"):
        np.testing.assert_array_equal(muon[name], adam[name])
    first, second, third = muon["phase.wide"]
    np.testing.assert_array_equal(first, second)
    assert not np.allclose(first, third)
    assert np.linalg.svdvals(third) == pytest.approx(0.1 * 0.2 * 16**0.5, rel=0.35)
    assert np.sum(third * adam["phase.wide"][2]) > 0  # downhill
