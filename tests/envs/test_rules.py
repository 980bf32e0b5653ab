"""Single steps, against outputs measured in the environments published by Song et al."""

import numpy as np
import pytest
import tensorflow as tf

import envs
from einet import Action, Seed
from envs.circles import harvest
from envs.task import Scene

STAY, LEFT, UP, RIGHT, DOWN = range(5)


def batch(rows, width, dtype=tf.float32):
    return tf.constant(np.reshape(rows, (1, len(rows), width)), dtype)


def advance(name, items, context, picks, commands, draws=0.5, **settings):
    """One step in which every uniform draw is `draws`."""
    sizes = {"n_equivariant": len(items), "n_invariant": len(context), "n_choose": len(picks)}
    env = envs.make(name, **sizes, **settings)
    dtype = tf.int32 if name == "predator_prey_discrete" else tf.float32
    scene = Scene(*(batch(rows, env.spec.item_bounds.size, dtype) for rows in (items, context)))
    fixed = Scene(
        tf.fill([1, len(items), env.item_draws], draws),
        tf.fill([1, len(context), env.context_draws], draws),
    )
    return env.advance(scene, Action(tf.constant([picks]), tf.constant([commands])), fixed)


@pytest.mark.parametrize(
    ("picked", "unselectable", "area", "hit"),
    [
        # Single.
        ([[0, 0, 0.2]], [], 0.1256637, []),
        # Two apart.
        ([[-0.3, 0, 0.1], [0.3, 0, 0.2]], [], 0.1570796, []),
        # Two overlap.
        ([[0, 0, 0.2], [0.3, 0, 0.2]], [], 0.0, []),
        # Exact tangency is no collision.
        ([[-0.25, 0, 0.25], [0.25, 0, 0.25]], [], 0.3926991, []),
        # Containment is a collision.
        ([[0, 0, 0.4], [0.1, 0, 0.05]], [], 0.0, []),
        # Unselected circles are ignored.
        ([[0, 0, 0.3]], [], 0.2827433, []),
        # Pair overlaps, third free.
        ([[-0.4, -0.4, 0.1], [-0.3, -0.4, 0.1], [0.3, 0.3, 0.3]], [], 0.2827433, []),
        # Hits unselectable.
        ([[0, 0, 0.2]], [[0.25, 0, 0.1]], -0.1256637, [0]),
        # Hits two unselectable, charged once.
        ([[0, 0, 0.2]], [[0.25, 0, 0.1], [-0.25, 0, 0.1], [0.5, 0.5, 0.1]], -0.1256637, [0, 1]),
        # Two selected hit one unselectable.
        ([[-0.25, 0, 0.2], [0.25, 0, 0.1]], [[0, 0, 0.2]], -0.1570796, [0]),
        # Overlap with a penalised selected circle is still paid.
        ([[0, 0, 0.2], [0.35, 0, 0.3]], [[-0.25, 0, 0.1]], 0.1570796, [0]),
        # Area outside the square and r>0.45 count in full.
        ([[0.6, 0.5, 0.46]], [[-0.4, -0.4, 0.1]], 0.664761, []),
    ],
)
def test_circle_rewards(picked, unselectable, area, hit):
    pay, was_hit = harvest(batch(picked, 3), batch(unselectable, 3))
    assert np.sum(pay) == pytest.approx(area, abs=1e-6)
    assert np.flatnonzero(was_hit).tolist() == hit


CIRCLES = [[0, 0, 0.2], [0.3, 0, 0.05], [-0.4, 0.4, 0.44], [0.5, -0.5, 0.1]] + [
    [-0.5, -0.5, 0.1]
] * 6


@pytest.mark.parametrize(
    ("name", "picks", "commands", "area", "radii"),
    [
        ("circle_env", [0, 1], [STAY, STAY], 0.1638278, [0.00225, 0.00225, 0.45, 0.118, 0.118]),
        ("circle_env", [2, 3], [STAY, STAY], 0.7027366, [0.218, 0.068, 0.00225, 0.00225, 0.118]),
        ("circle_env_good", [0, 1], [STAY, STAY], 0.0, [0.00225, 0.00225, 0.01, 0.136, 0.136]),
        (
            "circle_env_good",
            [0, 1],
            [LEFT, RIGHT],
            0.1982094,
            [0.00225, 0.00225, 0.01, 0.136, 0.136],
        ),
        ("circle_env_good", [2, 3], [UP, DOWN], 0.0584211, [0.236, 0.086, 0.00225, 0.00225, 0.136]),
    ],
)
def test_circle_steps(name, picks, commands, area, radii):
    events = advance(name, CIRCLES, [[0.5, 0.5, 0.1]], picks, commands)
    expected = np.array(CIRCLES)
    expected[picks, :2], expected[:, 2] = 0, radii + radii[-1:] * 5
    assert float(events.score[0]) == pytest.approx(area, abs=1e-6)
    np.testing.assert_allclose(events.following.items[0], expected, atol=1e-6)
    np.testing.assert_allclose(events.following.context[0], [[0.5, 0.5, 0.15]], atol=1e-6)


def test_only_the_unselectable_circle_that_was_hit_respawns():
    events = advance("circle_env", [[0, 0, 0.1]], [[0.2, 0, 0.1], [0.5, 0.5, 0]], [0], [STAY])
    expected = [[0, 0, 0.00225], [0.5, 0.5, 0.05]]
    np.testing.assert_allclose(events.following.context[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("predators", "prey", "picks", "commands", "caught", "after"),
    [
        # Two orthogonal neighbours.
        ([[4, 5], [6, 5]], [[5, 5]], [0, 1], [STAY, STAY], [0], None),
        # Two diagonal neighbours.
        ([[4, 4], [6, 6]], [[5, 5]], [0, 1], [STAY, STAY], [0], None),
        # One neighbour, one at distance 2.
        ([[4, 5], [7, 5]], [[5, 5]], [0, 1], [STAY, STAY], [], None),
        # Three neighbours count once.
        ([[4, 5], [6, 5], [5, 6]], [[5, 5]], [0, 1, 2], [STAY, STAY, STAY], [0], None),
        # Unselected neighbour does not count.
        ([[4, 5], [6, 5], [0, 0]], [[5, 5]], [0, 2], [STAY, STAY], [], None),
        # One pair catches two prey.
        ([[4, 5], [6, 5]], [[5, 5], [5, 6]], [0, 1], [STAY, STAY], [0, 1], None),
        # Move into range.
        ([[3, 5], [5, 7]], [[5, 5]], [0, 1], [RIGHT, DOWN], [0], [[4, 5], [5, 6]]),
        # Move out of range.
        ([[4, 5], [5, 6]], [[5, 5]], [0, 1], [STAY, UP], [], [[4, 5], [5, 7]]),
        # Blocked by prey.
        ([[4, 5], [6, 5]], [[5, 5]], [0, 1], [RIGHT, LEFT], [0], None),
        # Blocked by walls.
        ([[0, 0], [9, 9]], [[5, 5]], [0, 1], [LEFT, UP], [], None),
        # Blocked by unselected predator.
        ([[3, 5], [6, 5], [4, 5]], [[5, 5]], [0, 1], [RIGHT, STAY], [], None),
        # Contested cell: first mover wins.
        ([[2, 2], [4, 2]], [[8, 8]], [0, 1], [RIGHT, LEFT], [], [[3, 2], [4, 2]]),
        # Corner capture.
        ([[0, 1], [1, 1]], [[0, 0], [9, 9]], [0, 1], [STAY, STAY], [0], None),
        # Shared start cell counts.
        ([[5, 5], [5, 5]], [[5, 5]], [0, 1], [STAY, STAY], [0], None),
    ],
)
def test_grid_steps(predators, prey, picks, commands, caught, after):
    events = advance("predator_prey_discrete", predators, prey, picks, commands)
    assert np.flatnonzero(events.hit).tolist() == caught
    assert (events.score, events.shaping) == (len(caught), 0)
    assert events.following.items[0].numpy().tolist() == (after or predators)


def test_caught_prey_respawn_on_each_free_cell_equally():
    predators, prey = [[0, 0], [0, 0], [0, 1]], [[1, 1], [2, 2]]
    found = [
        advance(
            "predator_prey_discrete",
            predators,
            prey,
            [0, 2],
            [STAY] * 2,
            draw,
            grid_size=3,
            prey_stay=1,
        )
        .following.context[0]
        .numpy()
        .tolist()
        for draw in (0.1, 0.3, 0.5, 0.7, 0.9)
    ]
    assert found == [[cell, [2, 2]] for cell in ([0, 2], [1, 0], [1, 2], [2, 0], [2, 1])]


@pytest.mark.parametrize(
    ("predators", "prey", "picks", "moves", "reward", "removed", "after"),
    [
        # Two in range.
        ([[0.1, 0], [-0.1, 0]], [[0, 0]], [0, 1], [STAY, STAY], 0.995, [0], None),
        # One in range: removed, no reward.
        ([[0.1, 0], [0.5, 0]], [[0, 0]], [0, 1], [STAY, STAY], -0.005, [0], None),
        # Three in range: removed, no reward.
        (
            [[0.1, 0], [-0.1, 0], [0, 0.1]],
            [[0, 0]],
            [0, 1, 2],
            [STAY, STAY, STAY],
            -0.005,
            [0],
            None,
        ),
        # None in range.
        ([[0.2, 0], [-0.2, 0]], [[0, 0]], [0, 1], [STAY, STAY], -0.005, [], None),
        # Exactly 0.15 is out of range.
        ([[0.15, 0], [-0.15, 0]], [[0, 0]], [0, 1], [STAY, STAY], -0.005, [], None),
        # Unselected do not count.
        (
            [[0.1, 0], [-0.1, 0], [0.5, 0.5], [0.6, 0.6]],
            [[0, 0]],
            [2, 3],
            [STAY, STAY],
            -0.005,
            [],
            None,
        ),
        # Move into range.
        (
            [[0.25, 0], [0, -0.25]],
            [[0, 0]],
            [0, 1],
            [LEFT, UP],
            0.995,
            [0],
            [[0.1, 0.0], [0.0, -0.1]],
        ),
        # Move out of range.
        (
            [[0.1, 0], [0, -0.1]],
            [[0, 0]],
            [0, 1],
            [RIGHT, DOWN],
            -0.005,
            [],
            [[0.25, 0.0], [0.0, -0.25]],
        ),
        # One pair two prey.
        ([[0.1, 0], [-0.1, 0]], [[0, 0], [0, 0.05]], [0, 1], [STAY, STAY], 1.995, [0, 1], None),
        # Wall penalty.
        (
            [[0.95, 0], [0, 0.5]],
            [[-0.5, -0.5]],
            [0, 1],
            [RIGHT, STAY],
            -0.025,
            [],
            [[1.0, 0.0], [0.0, 0.5]],
        ),
        # Corner penalised twice.
        ([[1, 1], [0, 0.5]], [[-0.5, -0.5]], [0, 1], [STAY, STAY], -0.045, [], None),
        # Capture at wall.
        (
            [[0.95, 0], [0.9, 0.1]],
            [[0.95, 0.05]],
            [0, 1],
            [RIGHT, STAY],
            0.975,
            [0],
            [[1.0, 0.0], [0.9, 0.1]],
        ),
    ],
)
def test_plane_steps(predators, prey, picks, moves, reward, removed, after):
    # The measured cases use all five moves; the task's command c is move c + 1.
    # Without noise, draws of 0.6 keep the prey still and tell a respawn from the origin.
    commands = [move - 1 for move in moves]
    events = advance("predator_prey", predators, prey, picks, commands, draws=0.6, noise=0)
    assert float((events.score + events.shaping)[0]) == pytest.approx(reward, abs=1e-6)
    assert events.score == round(reward)
    np.testing.assert_allclose(events.following.items[0], after or predators, atol=1e-6)
    gone = np.any(events.following.context[0] != events.moved.context[0], -1)
    assert np.flatnonzero(gone).tolist() == removed


NAMES = ["circle_env", "circle_env_good", "predator_prey", "predator_prey_discrete"]


def observations(name, order):
    """The items and context at reset, and after a step."""
    env = envs.make(name, n_invariant=5, sorted=order)
    state, first = env.reset(Seed(0, 0, 16))
    _, outcome = env.step(state, env.rule(first), Seed(0, 1, 16))
    return [x.numpy() for seen in (first, outcome.observation) for x in seen[:2]]


@pytest.mark.parametrize("name", NAMES)
def test_orders(name):
    fixed, ordered, shuffled = (observations(name, order) for order in range(3))
    key = (lambda row: row[2]) if "circle" in name else tuple
    for elements in ordered:
        for rows in elements.tolist():
            assert rows == sorted(rows, key=key, reverse=True)
    for part in (0, 1):
        assert not np.array_equal(fixed[part], shuffled[part])
        for other in (ordered, shuffled):
            assert list(map(sorted, other[part].tolist())) == list(
                map(sorted, fixed[part].tolist())
            )
    bounds = envs.make(name).spec.item_bounds
    assert all(((x >= bounds.low) & (x <= np.add(bounds.high, 1e-6))).all() for x in fixed)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("n", "k", "u"), [(1, 1, 0), (5, 5, 1), (6, 3, 4)])
def test_odd_sizes_step_and_the_rule_picks_distinct_items(name, n, k, u):
    env = envs.make(name, n_equivariant=n, n_choose=k, n_invariant=u, sorted=1)
    state, observation = env.reset(Seed(0, 0, 8))
    action = env.rule(observation)
    assert all(len(set(picks) & set(range(n))) == k for picks in action.picks.numpy())
    assert np.isin(action.commands, range(env.spec.n_commands)).all()
    assert np.isfinite(env.step(state, action, Seed(0, 1, 8))[1].reward).all()
