"""The code that measures: its count of arithmetic, and that its scripts can be found."""

import importlib
import pkgutil
import subprocess
import sys

import pytest
import tensorflow as tf

from einet.core import plugins
from einet_benchmarks import speed, studies
from einet_benchmarks.speed.anatomy import count_flops
from einet_benchmarks.speed.release import _Checkout
from tests.helpers import ROOT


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


def test_against_runs_each_checkouts_own_probe(tmp_path):
    for rate, module in enumerate(["run/benchmarks/probe.py", "einet_benchmarks/speed/probe.py"]):
        (path := tmp_path / str(rate) / module).parent.mkdir(parents=True)
        for package in list(path.parents)[:2]:
            (package / "__init__.py").touch()
        path.write_text(f"print('{{\"steps_per_second\": {rate}}}')")
        assert _Checkout(tmp_path / str(rate), tmp_path).paper_rate("--ENVIRONMENT=any") == rate


@pytest.mark.parametrize("package", [speed, studies])
def test_every_script_imports(package):
    names = [found.name for found in pkgutil.iter_modules(package.__path__)]
    for name in names:
        assert importlib.import_module(f"{package.__name__}.{name}").__doc__


def test_the_earlier_names_of_the_studies_still_work():
    command = [sys.executable, "-m", "results.remake", "--help"]
    assert "MISSING" in subprocess.check_output(command, cwd=ROOT, text=True)
    assert plugins.load(f"{ROOT}/results/restless.py:patients", "")().episode_steps == 100
