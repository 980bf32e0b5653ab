import numpy as np
import tensorflow as tf

from einet import Bounds
from einet.networks.scales import Moments


def test_moments_in_parts_are_those_of_the_whole_without_padding():
    rng = np.random.default_rng(0)
    values = np.float32(rng.normal((1e5, 0, -3), (10, 1e-4, 1), (6, 50, 3)))
    mask = rng.random((6, 50)) < 0.7
    mask[[0, 3]] = False
    values[~mask] = np.nan
    moments = Moments.initial(3)
    for part, keep in zip(values, mask, strict=True):
        moments = moments.add(tf.constant(part), tf.constant(keep))
    np.testing.assert_allclose(moments.mean, values[mask].mean(0, float), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, values[mask].var(0, float), rtol=1e-2)


def test_only_features_that_need_it_are_standardized_and_outliers_are_clipped():
    seen = tf.constant([[0.0, 10, 7, 0], [1, 30, 7, 0]])
    moments = Moments.initial(4).add(seen, tf.constant([True, True]))
    bounds = Bounds((0, 0, 0, -np.inf), (1, 100, 9, np.inf))
    scaled = moments.standardize(tf.constant([[1.0, 40, 7, 0], [0, 1e9, 14, 2]]), bounds)
    assert scaled.numpy().tolist() == [[1, 2, 0, 0], [0, 10, 1, 2]]
