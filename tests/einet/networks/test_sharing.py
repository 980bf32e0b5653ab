import itertools
import math

import pytest

from einet.networks.sharing import boundaries, split


def stages(network, k, n_epochs=100):
    schedule = (boundaries(network, k, epoch, n_epochs, 0.5) for epoch in range(n_epochs))
    return [edges for edges, _ in itertools.groupby(schedule)]


def test_progressive_worked_cases():
    assert stages("PROGRESSIVE", 6) == [[0, 6], [0, 3, 6], [0, 2, 3, 5, 6], [*range(7)]]
    assert stages("PROGRESSIVE", 10) == [
        [0, 10],
        [0, 5, 10],
        [0, 3, 5, 8, 10],
        [0, 2, 3, 4, 5, 7, 8, 9, 10],
        [*range(11)],
    ]


@pytest.mark.parametrize(
    ("network", "sets"),
    [
        ("PROGRESSIVE", [1, 1, 2, 2, 4, 7, 7]),
        ("PROGRESSIVE_1_K", [1, 1, 1, 7, 7, 7, 7]),
        ("PROGRESSIVE_ROOT", [1, 1, 1, 2, 2, 7, 7]),
        ("SHAREEINET", [1] * 7),
        ("DIFFEINET", [7] * 7),
        ("VANILLA", [7] * 7),
    ],
)
def test_when_the_splits_come(network, sets):
    assert [len(boundaries(network, 7, epoch, 10, 0.5)) - 1 for epoch in range(7)] == sets


@pytest.mark.parametrize("network", ["PROGRESSIVE", "PROGRESSIVE_1_K", "PROGRESSIVE_ROOT"])
def test_every_k_goes_from_one_set_to_k_and_never_merges(network):
    for k in range(1, 65):
        found = stages(network, k)
        assert (found[0], found[-1]) == ([0, k], [*range(k + 1)])
        assert all(edges == sorted(set(edges)) for edges in found)
        assert all(set(before) < set(after) for before, after in itertools.pairwise(found))
        assert boundaries(network, k, 50, 100, 0.5) == found[-1]
        if network == "PROGRESSIVE":
            assert len(found) == math.ceil(math.log2(k)) + 1
        if network == "PROGRESSIVE_ROOT" and k > 2:
            assert found[1] == [0, math.floor(math.sqrt(k)), k]


def test_rounding_does_not_delay_a_split():
    assert 0.28 * 25 > 7
    assert boundaries("PROGRESSIVE", 2, 7, 25, 0.28) == [0, 1, 2]


def test_split_keeps_earlier_cuts():
    assert split([0] * 5, [0, 3, 5]) == [0, 0, 0, 3, 3]
    assert split([0, 1, 1, 1, 1], [0, 3, 5]) == [0, 1, 1, 3, 3]
