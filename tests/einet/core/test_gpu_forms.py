"""The forms that are traced for a GPU compute what those for a CPU do, with no host waiting."""

import numpy as np
import pytest
import tensorflow as tf

from einet import Seed
from einet.algorithms import muon
from einet.core import matching, xla
from einet.core.tensors import complete
from einet.networks.weights import Layout, Parameters, Weights
from einet.replay.uniform import UniformReplay
from einet.training.engine import Engine
from run import flags, tasks
from run.planning import TRAINING, plan_from
from tests.helpers import SMALL_RUN
from tests.pieces import idle_row
from tests.tasks import Sides


@pytest.fixture
def both(monkeypatch):
    """Calls a function as on a CPU and as on a GPU, and returns both results."""

    def call(function):
        results = []
        for is_gpu in (False, True):
            monkeypatch.setattr(xla, "on_gpu", lambda is_gpu=is_gpu: is_gpu)
            results.append(function())
        return results

    return call


def test_padded_matrices_are_orthogonalized_as_they_are_alone(both):
    common = [np.zeros(shape) for shape in [(20, 8), (3,), (300, 9)]]
    layout = Layout(Parameters(common, [np.zeros((9, 16)), np.zeros((12, 12))]), 3)
    like = layout.pack(layout.example)
    momentum, otherwise = (
        Weights(*(tf.random.stateless_normal(x.shape, [seed, 0]) for x in like)) for seed in (0, 1)
    )
    alone, together = both(lambda: muon.direction(momentum, otherwise, layout))
    for one, other in zip(alone, together, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)
    assert np.sqrt(np.mean(alone.phase**2)) == pytest.approx(0.2, rel=0.2)


def test_a_matching_that_needs_every_round(both):
    chain = np.add.outer(np.arange(6), np.arange(5))[None].astype(np.float32)
    for found in both(lambda: matching.greedy(tf.constant(chain))):
        assert found.numpy().tolist() == [[-1, 0, 1, 2, 3, 4]]


def small_replay():
    """Returns a replay of 11 ticks in two environments, and four ticks of rows to store."""
    blank = idle_row(complete(Sides().reset(Seed(0, 0, 2))[1], Sides.spec), Sides.spec)
    return UniformReplay(blank, n_steps=20), tf.nest.map_structure(
        lambda x: tf.stack([x] * 4), blank
    )


def test_slices_wrap_around_as_a_scatter_does(both):
    def fill():
        replay, rows = small_replay()
        store, saved = tf.function(replay.store, jit_compile=True), []
        for tick in range(0, 36, 3):
            labels = 10 * np.arange(tick, tick + 4, dtype=np.float32)[:, None] + np.float32([1, 2])
            store(rows._replace(reward=tf.constant(labels)), tf.constant(tick))
            saved.append(replay.to_arrays(99))
        return saved

    np.testing.assert_equal(*both(fill))


def test_one_compiled_program_stores_at_every_tick(both):
    """XLA compiles anew for each value of an argument that it needs as a constant."""

    def takes_the_tick():
        replay, rows = small_replay()
        compiled = tf.function(replay.store, jit_compile=True).experimental_get_compiler_ir
        return "s32[]" in compiled(rows, tf.constant(3))("hlo").split("->")[0]

    assert both(takes_the_tick) == [True, True]


def engine_for(words, folder):
    plan = plan_from(flags.parse(words, "", *TRAINING), folder)
    return Engine(*tasks.make_both(plan.record.task), plan.record, None)


def waits_in(program):
    """Counts branches, loops whose length is not a constant, and scatters into variables."""
    library = program.traced.graph.as_graph_def().library.function
    nodes = [node for function in library for node in function.node_def]
    conditions = [f for f in library if "while_cond" in f.signature.name]
    is_open = [{n.op for n in f.node_def} - {"Const", "Less", "Identity"} for f in conditions]
    n_branches = sum(node.op in ("If", "StatelessIf") for node in nodes)
    return n_branches + sum(map(bool, is_open)), sum("ResourceScatter" in n.op for n in nodes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "n_scatters"),
    [
        ([*SMALL_RUN, "--PRESET=rainbow", "--OPTIMIZER=muon"], 1),  # the sampled steps' priorities
        (["--ENVIRONMENT=rides", "--AGENT=one_pass", "--N_INVARIANT=4", "--TRAIN_STEP=9"], 0),
    ],
)
def test_whole_iterations_agree_and_wait_only_for_the_outer_loop(both, tmp_path, words, n_scatters):
    def run():
        engine = engine_for(words, tmp_path)
        return waits_in(engine.programs[0]), engine.loop.advance(engine.state, 10**6, 4).to_arrays()

    (cpu_waits, on_cpu), (gpu_waits, on_gpu) = both(run)
    assert gpu_waits == (1, n_scatters)
    assert cpu_waits[0] > 2
    for name, expected in on_cpu.items():
        np.testing.assert_allclose(on_gpu[name], expected, rtol=0.02, atol=2e-3, err_msg=name)
