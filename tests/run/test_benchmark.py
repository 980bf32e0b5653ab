"""The benchmark's count of arithmetic."""

import pytest
import tensorflow as tf

from run.benchmarks.anatomy import count_flops


@pytest.mark.parametrize(
    "product",
    [
        lambda x, w: tf.einsum("bni,io->bno", x, w),
        lambda x, w: x @ w,
        lambda x, w: tf.reshape(x, [-1, 5]) @ w,
        lambda x, w: tf.matmul(tf.linalg.matrix_transpose(x), w, transpose_a=True),
        lambda x, w: tf.matmul(tf.transpose(tf.reshape(x, [-1, 5])), w, transpose_a=True),
    ],
)
def test_a_product_counts_the_same_however_it_is_written(product):
    flops = count_flops(lambda: product(tf.ones([2, 3, 5]), tf.ones([5, 7])))
    assert flops == 2 * (2 * 3 * 5 * 7)
